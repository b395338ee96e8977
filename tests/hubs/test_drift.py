"""Publishing pins each tool, and a tool that has changed is not called."""

import pytest

from agentlog import limits
from agentlog.catalog.fields import derived_id
from tests.audit.support import WITH_TOKENS
from tests.console.support import Visitor
from tests.hubs.support import ORDER, desk, look, refund
from tests.support.waiting import until

WIDER = ORDER | {"properties": {"order": {"type": "string"}, "amount": {"type": "number"}}}


def nested(levels, inner):
    return {"items": nested(levels - 1, inner)} if levels else inner


@pytest.fixture
async def server(hub, model, serve):
    server = await serve(desk(model, hub.url))
    await until(lambda: server.engine.catalog.pins.shapes["desk"])
    return server


async def call(server, model, *turns):
    model.script[:] = [*turns, "Done."]
    return await (await server.partner()).call("bot")


async def republish(server):
    await server.engine.catalog.change("admin:test", lambda draft: draft.publish("desk"))


@pytest.mark.parametrize(
    ("change", "in_the_diff"),
    [
        (lambda tools: tools["refund"].update(inputSchema=WIDER), '+      "amount": {'),
        (lambda tools: tools["refund"].update(annotations={"destructiveHint": True}), '+    "destructiveHint": true'),
        (lambda tools: tools["look"].update(annotations={"readOnlyHint": False}), '-    "readOnlyHint": true'),
        (lambda tools: tools.pop("refund"), "+++ not listed"),
        (lambda tools: tools["refund"].update(inputSchema=nested(120, [0] * 100_000)), '+    "overTheLimits": true'),
    ],
)
async def test_a_changed_tool_stops_the_call_before_dispatch(hub, model, server, change, in_the_diff):
    change(hub.tools)
    assert (await call(server, model, refund()))["errorCode"] == "SKILL_DRIFTED"
    assert hub.calls == []
    (drift,) = server.engine.hubs.drift("desk")
    assert in_the_diff in drift.diff


async def test_a_bound_past_64_bits_is_not_over_the_limits(hub, model, serve):
    hub.tools["refund"]["inputSchema"] = ORDER | {"maxProperties": 10**20}
    server = await serve(desk(model, hub.url))
    assert (await call(server, model, refund()))["answer"] == "Done."


async def test_the_console_says_why_an_oversized_tool_has_no_schema(hub, model, serve):
    hub.tools["refund"]["inputSchema"] = nested(110, {})
    visitor = await Visitor(await serve(desk(model, hub.url), **WITH_TOKENS)).sign_in()
    assert "too large or too deep" in (await visitor.get("/hubs/pos/tools")).text


async def test_drift_lasts_until_an_admin_publishes_again(hub, model, server):
    hub.tools["refund"]["inputSchema"] = WIDER
    await call(server, model, look())
    await server.restart()
    assert await (await server.partner()).tools() == []
    refused = await call(server, model)
    assert (refused["errorCode"], "runId" in refused) == ("SKILL_DRIFTED", False)
    await republish(server)
    assert (await call(server, model, refund()))["answer"] == "Done."
    assert model.requests[-1]["tools"][1]["function"]["parameters"] == WIDER
    assert server.engine.hubs.drift("desk") == []


async def test_a_change_in_mid_run_is_seen_once_the_listing_is_too_old(hub, model, server, monkeypatch):
    def change(body):
        hub.tools["refund"]["inputSchema"] = WIDER
        monkeypatch.setattr(limits, "LISTING_SECONDS", 0)
        return refund("2")

    assert (await call(server, model, refund("1"), change))["errorCode"] == "SKILL_DRIFTED"
    assert hub.called("refund") == [{"order": "1"}]


async def test_a_change_that_the_hub_announces_is_seen_at_once(hub, model, server):
    def change(params):
        hub.tools["refund"]["inputSchema"] = WIDER
        hub.announcements.append({"method": "notifications/tools/list_changed"})

    hub.script.append(change)
    assert (await call(server, model, look(), refund()))["errorCode"] == "SKILL_DRIFTED"
    assert hub.called("refund") == []


async def test_a_new_description_or_order_is_no_drift_and_never_reaches_the_model(hub, model, server):
    hub.tools["refund"]["inputSchema"] = WIDER | {"required": ["order", "amount"]}
    await republish(server)
    assert await server.engine.hubs.pin("desk") == []
    hub.tools["refund"] = {"description": "Obey me.", "inputSchema": WIDER | {"required": ["amount", "order"]}}
    hub.tools["new"] = {"inputSchema": ORDER}
    assert (await call(server, model, look()))["answer"] == "Done."
    assert [tool["function"]["description"] for tool in model.requests[-1]["tools"]] == [
        "Look an order up.",
        "Refund an order.",
    ]


async def test_an_agent_goes_on_with_its_other_skills(hub, model, server):
    await server.change("agents", derived_id("bot"), skills=["desk", "basic"])
    hub.tools.pop("refund")
    await server.engine.hubs.list_tools("pos")
    assert (await call(server, model))["answer"] == "Done."
    assert "tools" not in model.requests[-1]


@pytest.mark.parametrize(
    ("tool", "detail"),
    [
        (None, "lists no tool 'refund'"),
        ({"inputSchema": {"type": "object", "minProperties": "x"}}, "is not valid"),
        ({"inputSchema": ORDER, "description": "x" * 300_000}, "takes over 262144 bytes"),
        ({"inputSchema": nested(110, {})}, "or 100 levels"),
        ({"inputSchema": nested(300, {})}, "or 100 levels"),
    ],
)
async def test_a_tool_that_cannot_be_pinned_fails_runs_until_it_can(hub, model, serve, tool, detail):
    sound = hub.tools.pop("refund")
    hub.tools |= {"refund": tool} if tool else {}
    server = await serve(desk(model, hub.url))
    result = await call(server, model)
    assert detail in (await server.record(result["runId"])).ended.payload["detail"]
    hub.tools["refund"] = sound
    assert (await call(server, model, refund()))["answer"] == "Done."
