"""What a hub or an endpoint is told about its caller, and writes that the hub deduplicates by their key."""

import asyncio
from hashlib import sha256

import pytest
from aiohttp import web

from agentlog.catalog.fields import derived_id
from tests.hubs.support import DROP, desk, look, outcomes, refund, text
from tests.support.servers import offering
from tests.support.waiting import until

CALL, KEY = "answer/turn/1/tool/1", "agentlog/idempotencyKey"
SAFE = [{"hub": "pos", "name": "refund", "retry_safe": True}]


def status(code):
    return lambda params: web.Response(status=code)


async def refunded(server, model):
    model.script += [refund(), "Done."]
    result = await (await server.partner()).call("bot")
    return result.get("errorCode") or result["answer"], outcomes(await server.record(result["runId"]))[CALL]


async def test_a_call_names_its_run_app_company_and_key_and_a_fork_has_its_own(hub, model, serve):
    server = await serve(desk(model, hub.url))
    model.script += [refund(), "Done.", "Done again."]
    run_id = (await (await server.partner()).call("bot"))["runId"]
    status, _, errors = await server.command("fork", run_id, "--at", CALL, "--allow-writes")
    assert status == 0, errors
    first, forked = hub.metas
    assert first == {
        "agentlog/runId": run_id,
        "agentlog/appId": "acme-server",
        "agentlog/companyId": "acme",
        KEY: sha256(f"{run_id}/{CALL}".encode()).hexdigest()[:32],
    }
    assert {name for name in first if first[name] != forked[name]} == {"agentlog/runId", KEY}


async def test_an_http_agent_gets_the_same_facts_as_headers(serve, aiohttp_server):
    seen = []

    async def answer(request):
        seen.append(request.headers)
        return web.Response(text="Hello.")

    app = web.Application()
    app.router.add_post("/", answer)
    server = await serve(
        offering({"name": "bot", "kind": "http", "url": str((await aiohttp_server(app)).make_url("/"))})
    )
    result = await (await server.partner()).call("bot")
    facts = [seen[0][f"Agentlog-{name}-Id"] for name in ("Run", "Conversation", "App", "Company")]
    assert facts == [result["runId"], result["conversationId"], "acme-server", "acme"]
    assert seen[0]["Idempotency-Key"] == sha256(f"{result['runId']}/answer".encode()).hexdigest()[:32]


async def test_killed_in_flight_it_takes_effect_once_and_the_run_completes_and_replays(hub, model, spawn, serve):
    config, effects = desk(model, hub.url, tools=SAFE), set()

    def once(params):
        is_repeat = params["_meta"][KEY] in effects
        effects.add(params["_meta"][KEY])
        return text("refunded") if is_repeat else asyncio.Event()

    hub.script += [once, once]
    model.script += [refund(), "Refunded."]
    doomed = await spawn(config)
    async with (await doomed.partner()).start("bot", request_id="r1"):
        await until(lambda: effects)
        await doomed.stop()
    server = await serve(config)
    result = await (await server.partner()).call("bot", request_id="r1")
    assert (result["answer"], len(hub.calls), len(effects)) == ("Refunded.", 2, 1)
    assert outcomes(await server.record(result["runId"]))[CALL] == ["lost", "ok"]
    assert (await server.command("replay", result["runId"]))[0] == 0


@pytest.mark.parametrize(
    ("script", "ending", "attempts"),
    [
        ([DROP], "Done.", ["lost", "ok"]),
        ([status(502), status(429)], "Done.", ["lost", "retry", "ok"]),
        ([DROP, text("no such order", isError=True)], "Done.", ["lost", "ok"]),
        ([status(403)], "Done.", ["error"]),
        ([DROP, status(403)], "OUTCOME_UNKNOWN", ["lost", "unknown"]),
        ([DROP, {"error": {"code": -32602, "message": "no"}}], "OUTCOME_UNKNOWN", ["lost", "unknown"]),
        ([DROP, status(429), status(429)], "OUTCOME_UNKNOWN", ["lost", "retry", "unknown"]),
        ([DROP, DROP, DROP], "OUTCOME_UNKNOWN", ["lost", "lost", "unknown"]),
    ],
)
async def test_once_an_answer_is_lost_only_the_tools_own_result_settles_it(hub, model, serve, script, ending, attempts):
    hub.script += script
    assert await refunded(await serve(desk(model, hub.url, tools=SAFE)), model) == (ending, attempts)
    assert len({meta[KEY] for meta in hub.metas}) == 1


@pytest.mark.parametrize("change", ["cancel", "disable", "unmark"])
async def test_what_prevents_the_repeat_does_not_hide_the_lost_answer(hub, model, serve, change):
    server = await serve(desk(model, hub.url, tools=SAFE))

    async def change_and_drop(params):
        if change == "cancel":
            await server.engine.cancel(params["_meta"]["agentlog/runId"], "enough")
        elif change == "disable":
            await server.change("agents", derived_id("bot"), enabled=False)
        else:
            await server.change("skills", "desk", tools=[{"hub": "pos", "name": "refund"}])
            await server.engine.catalog.change("admin:test", lambda draft: draft.publish("desk"))
        return DROP

    hub.script.append(change_and_drop)
    assert (await refunded(server, model))[0] == "OUTCOME_UNKNOWN"
    assert len(hub.calls) == 1


async def test_taking_a_skill_from_an_agent_stops_its_tools_before_their_next_call(hub, model, serve):
    server = await serve(desk(model, hub.url, model.agent(skills=["desk", "basic"])))
    hub.script.append(lambda params: server.change("agents", derived_id("bot"), skills=["basic"]))
    model.script += [look(), refund(), "Told."]
    assert (await (await server.partner()).call("bot"))["answer"] == "Told."
    assert hub.called("refund") == []
    assert "no longer allowed" in model.requests[-1]["messages"][-1]["content"]
