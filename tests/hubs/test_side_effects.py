"""Every failed run says whether it made a write, since a new requestId would make it again."""

import pytest
from aiohttp import web

from tests.audit.support import WITH_TOKENS, cli
from tests.hubs.support import DROP, desk, look, refund, text
from tests.support.servers import free_port, offering
from tests.team.support import Api, refusing


@pytest.mark.parametrize(
    ("call", "outcome", "code", "effects"),
    [
        (look, None, "BUDGET_EXCEEDED", "none"),
        (refund, None, "BUDGET_EXCEEDED", "made"),
        (refund, None, "EXECUTION_FAILED", "made"),
        (refund, lambda params: web.Response(status=400), "EXECUTION_FAILED", "none"),
        (refund, text("half done", isError=True), "EXECUTION_FAILED", "possible"),
        (refund, DROP, "OUTCOME_UNKNOWN", "possible"),
    ],
)
async def test_the_partner_is_told(serve, model, hub, call, outcome, code, effects):
    budget = {"max_calls": 1} if code == "BUDGET_EXCEEDED" else {}
    server = await serve(desk(model, hub.url, coordinator={"budget": budget}))
    model.default = lambda body: call() if len(body["messages"]) == 1 else refusing(body)
    hub.script = [outcome]
    result = await (await server.partner()).call("bot")
    assert (result["errorCode"], result["sideEffects"]) == (code, effects)
    assert len(hub.calls) == 1


@pytest.mark.parametrize(("order", "effects"), [(["echo", "program"], "none"), (["program", "echo"], "made")])
async def test_the_team_api_is_told(serve, order, effects):
    program = {"name": "program", "kind": "cli", "command": "echo"}
    server = await serve(offering(program, {"name": "echo", "kind": "echo"}), **WITH_TOKENS)
    answer = await Api(server, "admin-token").attempt(strategy="sequential", order=order, budget={"max_calls": 1})
    assert (answer.body["code"], answer.body["side_effects"]) == ("BUDGET_EXCEEDED", effects)


async def test_an_erased_result_still_says_so(serve, model, hub):
    server = await serve(desk(model, hub.url), **WITH_TOKENS)
    partner, model.script = await server.partner(), [refund(), "Done."]
    result = await partner.call("bot", request_id="one")
    assert "sideEffects" not in result
    await cli(server, "erase", result["runId"], "--yes", "--token", "admin-token")
    result = await partner.call("bot", request_id="one")
    assert (result["errorCode"], result["sideEffects"]) == ("RESULT_ERASED", "made")


@pytest.mark.parametrize(("retry_safe", "effects"), [(False, "possible"), (True, "none")])
async def test_an_endpoint_that_fails_may_have_acted(serve, retry_safe, effects):
    agent = {"name": "bot", "kind": "http", "url": f"http://127.0.0.1:{free_port()}", "retry_safe": retry_safe}
    result = await (await (await serve(offering(agent))).partner()).call("bot")
    assert (result["errorCode"], result["sideEffects"]) == ("EXECUTION_FAILED", effects)
