"""A write is never sent twice, whatever happens to the server, the hub or the connection. Reads are retried."""

import asyncio

import pytest
from aiohttp import web

from agentlog import limits
from tests.hubs.support import DROP, calls, desk, look, outcomes, refund, text
from tests.support.servers import free_port
from tests.support.waiting import until

CALL = "answer/turn/1/tool/1"


def rubbish(body, content_type="application/json", status=200):
    return lambda params: web.Response(body=body, content_type=content_type, status=status)


@pytest.fixture
async def killed_when(hub, model, spawn, serve):
    """Starts a call, kills the server at that moment, and gets the call's result from the next one."""
    config = desk(model, hub.url)
    doomed = await spawn(config)

    async def pinned():
        return "tools.pinned" in [event.type for event in await doomed.events("catalog")]

    async def kill(moment, meanwhile=lambda: None):
        async with (await doomed.partner()).start("bot", request_id="r1"):
            await until(moment)
            await doomed.stop()
        meanwhile()
        server = await serve(config)
        result = await (await server.partner()).call("bot", request_id="r1")
        return result, outcomes(await server.record(result["runId"]))

    await until(pinned)
    return kill


async def test_killed_before_a_write_the_server_sends_it_once(hub, model, killed_when):
    def stall_the_hub(body):
        hub.methods.clear()
        hub.before["tools/list"] = asyncio.Event()
        return refund()

    model.script += [stall_the_hub, "Refunded."]
    result, steps = await killed_when(lambda: hub.before and "tools/list" in hub.methods, hub.before.clear)
    assert result["answer"] == "Refunded."
    assert (steps[f"{CALL}/check"], steps[CALL], len(hub.calls)) == (["crash", "ok"], ["ok"], 1)


async def test_killed_during_a_write_the_server_never_repeats_it(hub, model, killed_when):
    hub.script.append(asyncio.Event())
    model.script.append(refund())
    result, steps = await killed_when(lambda: hub.calls)
    assert result["errorCode"] == "OUTCOME_UNKNOWN"
    assert (steps[CALL], len(hub.calls), len(model.requests)) == (["unknown"], 1, 1)


async def test_killed_after_a_write_and_during_a_read_the_server_repeats_only_the_read(hub, model, killed_when):
    hub.script += [None, asyncio.Event()]
    model.script += [refund(), look(), "Refunded."]
    result, steps = await killed_when(lambda: hub.called("look"))
    assert result["answer"] == "Refunded."
    assert [name for name, _ in hub.calls] == ["refund", "look", "look"]
    assert (steps[CALL], steps["answer/turn/2/tool/1"]) == (["ok"], ["crash", "ok"])


async def one_call(server, model, call):
    model.script += [call, "Told."]
    result = await (await server.partner()).call("bot")
    return result, (await server.record(result["runId"])).steps[CALL]


@pytest.mark.parametrize(
    ("reply", "detail"),
    [
        (DROP, "the connection failed"),
        (lambda params: asyncio.Event(), "did not answer in 1 s"),
        (rubbish(b"Bad Gateway", "text/plain", 502), "answered HTTP 502"),
        (rubbish(b"<html>", "text/html"), "Unexpected content type"),
        (rubbish(b'{"jsonrpc": '), "not MCP"),
        (rubbish(b"data: \xff\n\n", "text/event-stream"), "not MCP"),
        (rubbish(b": nothing\n\n", "text/event-stream"), "ended without a response"),
        ({"content": 5}, "not MCP"),
        ({"error": {"code": -32603, "message": "half done"}}, "half done"),
        ({"error": {"code": -32001, "message": "Request timed out"}}, "Request timed out"),
        (text("x" * 70_000), "larger than 65536 bytes"),
    ],
)
async def test_a_write_without_a_clear_answer_has_an_unknown_outcome(hub, model, serve, monkeypatch, reply, detail):
    monkeypatch.setattr(limits, "HUB_RESPONSE_BYTES", 65536)
    server = await serve(desk(model, hub.url))
    if "did not answer" in detail:
        await server.engine.hubs.pin("desk")  # so that loading the SDK does not count
        await server.change("hubs", "pos", timeout=1)
    hub.script.append(reply)
    result, (attempt,) = await one_call(server, model, refund())
    assert result["errorCode"] == "OUTCOME_UNKNOWN"
    assert detail in attempt.failed.payload["detail"]
    assert (len(hub.calls), len(model.requests)) == (1, 1)


@pytest.mark.parametrize(
    ("reply", "detail"),
    [
        (rubbish(b"", status=429), "answered HTTP 429"),
        (rubbish(b"", status=401), "answered HTTP 401"),
        ({"error": {"code": -32602, "message": "no such order"}}, "error -32602: no such order"),
    ],
)
async def test_a_write_that_is_refused_is_told_to_the_model_and_not_retried(hub, model, serve, reply, detail):
    hub.script.append(reply)
    result, _ = await one_call(await serve(desk(model, hub.url)), model, refund())
    assert result["answer"] == "Told."
    assert detail in model.requests[1]["messages"][-1]["content"]
    assert len(hub.calls) == 1


async def test_a_result_that_breaks_the_tools_own_output_schema_is_still_its_result(hub, model, serve):
    hub.tools["refund"]["outputSchema"] = {"type": "object", "required": ["receipt"]}
    _, (attempt,) = await one_call(await serve(desk(model, hub.url)), model, refund())
    assert attempt.finished.payload["text"] == "refund 7: done"


async def test_a_read_is_retried_on_the_record(hub, model, serve):
    hub.script += [DROP, rubbish(b"", status=503)]
    result, attempts = await one_call(await serve(desk(model, hub.url)), model, look())
    assert result["answer"] == "Told."
    assert [attempt.failed and attempt.failed.envelope["reason"] for attempt in attempts] == ["retry", "retry", None]


async def test_cancelling_does_not_hide_an_unknown_outcome(hub, model, serve, monkeypatch):
    monkeypatch.setattr("agentlog.engine.live.WRITE_GRACE", 0.05)
    partner = await (await serve(desk(model, hub.url))).partner()
    hub.script.append(asyncio.Event())
    model.script.append(refund())
    call = asyncio.create_task(partner.call("bot", rpc_id=77))
    await until(lambda: hub.calls)
    await partner.cancel(77)
    assert (await call)["errorCode"] == "OUTCOME_UNKNOWN"


async def test_a_failed_call_does_not_cut_off_its_neighbour(hub, model, serve):
    release = asyncio.Event()
    hub.script += [lambda params: release if params["name"] == "refund" else rubbish(b"", status=403)(params)] * 2
    model.script += [calls(("refund", {"order": "7"}), ("look", {"order": "7"})), "Told."]
    server = await serve(desk(model, hub.url))
    call = asyncio.create_task((await server.partner()).call("bot"))

    async def read_failed():
        return [e for run in await server.runs() for e in await server.events(run.id) if e.type == "step.failed"]

    await until(read_failed)
    release.set()
    assert (await call)["answer"] == "Told."


async def test_a_session_is_reused_by_its_app_alone_and_replaced_when_the_hub_forgets_it(hub, model, serve):
    server = await serve(desk(model, hub.url))
    await server.engine.hubs.pin("desk")
    hub.methods.clear()
    for app in ("acme-server", "acme-server", "rival-server"):
        model.script += [refund(), refund(), "Done."]
        await (await server.partner(app)).call("bot")
    assert (hub.methods.count("initialize"), hub.methods.count("tools/list")) == (2, 3)
    hub.sessions.clear()
    _, (attempt,) = await one_call(server, model, refund())
    assert attempt.finished


async def test_idle_sessions_are_closed(hub, model, serve, monkeypatch):
    server = await serve(desk(model, hub.url))
    await one_call(server, model, look())
    assert hub.sessions
    monkeypatch.setattr(limits, "HUB_IDLE_SECONDS", 0)
    server.engine.hubs.client.close_idle()
    await until(lambda: not hub.sessions)


async def test_a_hub_that_is_down_is_named_in_the_trace(model, serve, monkeypatch):
    monkeypatch.setattr(limits, "HUB_RETRIES", 0)
    server = await serve(desk(model, f"http://127.0.0.1:{free_port()}/mcp"))
    result = await (await server.partner()).call("bot")
    assert result["errorCode"] == "EXECUTION_FAILED"
    assert "hub 'pos' cannot be reached" in (await server.record(result["runId"])).ended.payload["detail"]
    assert model.requests == []


async def test_a_hub_that_hangs_for_one_app_holds_up_no_other(hub, model, serve):
    server, release = await serve(desk(model, hub.url)), asyncio.Event()
    await server.engine.hubs.pin("desk")
    hub.methods.clear()
    hub.before["initialize"] = release
    model.default = lambda body: "Seen." if len(body["messages"]) > 1 else look()
    stuck = asyncio.create_task((await server.partner()).call("bot"))
    await until(lambda: "initialize" in hub.methods)
    hub.before.clear()
    assert (await (await server.partner("rival-server")).call("bot"))["answer"] == "Seen."
    assert not stuck.done()
    release.set()
    assert (await stuck)["answer"] == "Seen."


async def test_a_listing_without_end_is_given_up(hub, model, serve):
    hub.before["tools/list"] = {"tools": [], "nextCursor": "0"}
    server = await serve(desk(model, hub.url))
    assert await server.engine.hubs.pin("desk") == ["hub 'pos' lists too many tools"]
