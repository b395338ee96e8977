"""Streams: progress, resuming, cancellation, and connections that break."""

import asyncio
import gc

import orjson
import pytest

from agentlog import limits
from agentlog.catalog.fields import derived_id
from agentlog.web.mcp.delivery import Delivery
from tests.support.model import DONE, chunk, says
from tests.support.partner import PATH, frame_where, frames, next_frame, result_of, tool
from tests.support.servers import offering
from tests.support.waiting import until


def heard(frame):
    return "Hel" in (frame.data or "")


def progress_in(found):
    return [frame.json["params"] for frame in found if frame.json.get("method") == "notifications/progress"]


@pytest.mark.parametrize("token", [0, "0", None])
async def test_progress_echoes_its_token_and_rises(serve, model, token):
    partner = await (await serve(offering(model.agent(system_prompt="hush")))).partner()
    model.script = [[chunk(reasoning_content="hush"), "a", 0.15, "b", 0.15, *says("c")]]
    async with partner.start("bot", token=token) as response:
        found = await frames(response)
    notes = progress_in(found)
    assert found[0].id
    assert "hush" not in str(found)
    assert {repr(note["progressToken"]) for note in notes} == (set() if token is None else {repr(token)})
    assert "".join(note["message"] for note in notes) == ("" if token is None else "acceptedabc")
    assert [note["progress"] for note in notes] == sorted({note["progress"] for note in notes})


async def test_fast_text_is_coalesced(serve, model):
    server = await serve(offering(model.agent()))
    model.script = [[*(item for _ in range(200) for item in ("x", 0.002)), *says("")]]
    result = await (await server.partner()).call("bot")
    events = await server.events(result["runId"])
    fragments = [event for event in events if event.type == "step.streamed"]
    assert result["answer"] == "x" * 200
    assert 1 <= len(fragments) <= (events[-1].at - events[0].at) / 100_000 + 1


async def test_only_the_newest_version_is_primed(serve):
    server = await serve(offering())
    async with (await server.partner()).start("echo") as response:
        priming, _ = await frames(response)
    assert (priming.data, priming.retry) == ("", "200")
    async with (await server.partner(protocol="2025-06-18")).start("echo") as response:
        (only,) = await frames(response)
    assert only.retry == "200"
    assert "result" in only.json


async def test_a_dropped_call_goes_on_and_resumes_any_number_of_times_from_any_session(serve, model):
    server = await serve(offering(model.agent()))
    partner, release = await server.partner(), model.hold()
    async with partner.start("bot", "hi", "r1", token="t", rpc_id="mine") as response:
        cursor = (await next_frame(response)).id
        await frame_where(response, heard)
    release.set()
    await until(lambda: not server.engine.driver.tasks)
    await server.restart()
    named = {"EasyPOS-Agent-Request-Id": "r1", "EasyPOS-Agent-Id": derived_id("bot")}
    for resumer, headers in [(partner, {}), (await server.partner(), named)]:
        async with resumer.resume(cursor, headers) as response:
            found = await frames(response)
        assert (found[0].id, found[0].data) == (cursor, "")
        assert [note["message"] for note in progress_in(found)] == ["accepted", "Hel", "lo"]
        assert (found[-1].json["id"], found[-1].json["result"]["structuredContent"]["answer"]) == ("mine", "Hello")
    for n, frame in enumerate(found):
        async with partner.resume(frame.id) as response:
            assert [later.data for later in (await frames(response))[1:]] == [later.data for later in found[n + 1 :]]
    assert len(model.requests) == 1


async def test_a_resumed_stream_stays_open_until_the_result(serve, model):
    partner, release = await (await serve(offering(model.agent()))).partner(), model.hold()
    async with partner.start("bot", token=1) as response:
        cursor = (await frame_where(response, heard)).id
    async with partner.resume(cursor) as response:
        assert (await next_frame(response)).id == cursor
        release.set()
        assert (await result_of(response))["structuredContent"]["answer"] == "Hello"


async def test_forged_foreign_and_mismatched_cursors_are_refused_alike(serve):
    server = await serve(offering())
    partner, rival = await server.partner(), await server.partner("rival-server")
    async with partner.start("echo", "hi", "r1") as response:
        cursor = (await next_frame(response)).id
    attempts = [
        rival.resume(cursor),
        *(partner.resume(forged) for forged in ("garbage", "汉", cursor.replace(".0.", ".1."))),
        partner.resume(cursor, {"EasyPOS-Agent-Request-Id": "r2"}),
        partner.resume(cursor, {"EasyPOS-Agent-Id": derived_id("other")}),
    ]
    answers = set()
    for attempt in attempts:
        async with attempt as response:
            answers.add((response.status, await response.read()))
    ((status, body),) = answers
    assert (status, orjson.loads(body)["code"]) == (400, "INVALID_CURSOR")


async def test_cancelling_ends_the_stream_and_the_model_call_once(serve, model):
    server = await serve(offering(model.agent()))
    partner, other = await server.partner(), await server.partner()
    model.hold()
    async with partner.start("bot", token=1, rpc_id=7) as response:
        await frame_where(response, heard)
        assert [await other.cancel(7), await partner.cancel("7"), await partner.cancel(8)] == [202] * 3
        assert model.open == 1
        assert await asyncio.gather(partner.cancel(7), partner.cancel(7)) == [202, 202]
        result = (await result_of(response))["structuredContent"]
    assert result["errorCode"] == "EXECUTION_CANCELLED"
    await until(lambda: not model.open)
    assert await partner.cancel(7) == 202
    types = [event.type for event in await server.events(result["runId"])]
    assert types[-3:] == ["run.stopped", "step.failed", "run.ended"]
    assert types.count("run.ended") == types.count("run.stopped") == 1


async def test_a_cancellation_that_could_mean_several_stops_none(serve, model):
    partner = await (await serve(offering(model.agent()))).partner()
    releases = [model.hold(), model.hold()]
    async with partner.start("bot", rpc_id=1) as first, partner.start("bot", rpc_id=1) as second:
        await partner.cancel(1)
        for release in releases:
            release.set()
        assert [(await result_of(response))["isError"] for response in (first, second)] == [False, False]


async def test_a_retry_can_be_cancelled_by_its_own_id_after_a_restart(serve, model):
    server = await serve(offering(model.agent()))
    partner = await server.partner()
    model.default = [asyncio.Event()]
    async with partner.start("bot", "hi", "r1", rpc_id=1), partner.start("bot", "hi", "r1", rpc_id=2):
        pass
    await server.restart()
    await partner.cancel(2)
    assert (await partner.call("bot", "hi", "r1"))["errorCode"] == "EXECUTION_CANCELLED"


async def test_half_a_body_starts_no_run(serve):
    server = await serve(offering())
    partner = await server.partner()
    call = {"name": tool("echo"), "arguments": {"requestId": "r", "message": "hi"}}
    body = orjson.dumps(partner.message("tools/call", call))
    headers = partner.headers | {
        "Host": "localhost",
        "Content-Type": "application/json",
        "Content-Length": len(body) + 9,
    }
    reader, writer = await asyncio.open_connection("127.0.0.1", int(server.url.rpartition(":")[2]))
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    writer.write(f"POST {PATH} HTTP/1.1\r\n{head}\r\n".encode() + body)
    writer.write_eof()
    await reader.read()
    writer.close()
    assert await server.runs() == []


async def test_closing_the_session_does_not_stop_the_run(serve, model):
    server = await serve(offering(model.agent()))
    partner, release = await server.partner(), model.hold()
    async with partner.start("bot", "hi", "r1"), partner.request("DELETE"):
        pass
    release.set()
    assert (await (await server.partner()).call("bot", "hi", "r1"))["answer"] == "Hello"
    assert len(model.requests) == 1


@pytest.mark.parametrize("protocol", ["2025-11-25", "2025-06-18"])
async def test_a_silent_model_is_covered_by_heartbeats_that_are_not_stored(serve, model, protocol):
    server = await serve(offering(model.agent(), server={"heartbeat_seconds": 0.05}))
    partner, release = await server.partner(protocol=protocol), model.hold("")
    async with partner.start("bot") as response:
        assert response.headers["X-Accel-Buffering"] == "no"
        for _ in range(3):
            await frame_where(response, lambda frame: frame.comment)
        release.set()
        result = await result_of(response)
    assert len(await server.events(result["structuredContent"]["runId"])) <= 5


async def test_heartbeats_go_on_while_a_read_of_the_store_is_stalled(serve, model, monkeypatch):
    server = await serve(offering(model.agent(), server={"heartbeat_seconds": 0.05}))
    partner, release, store = await server.partner(), model.hold(""), server.engine.store
    read, is_stalled, recovered = store.read, asyncio.Event(), asyncio.Event()

    async def stalled_read(*arguments, **options):
        is_stalled.set()
        await recovered.wait()
        return await read(*arguments, **options)

    async with partner.start("bot") as response:
        await until(lambda: model.requests)
        monkeypatch.setattr(store, "read", stalled_read)
        for run_id in store.held:
            store.held[run_id].committed += 1  # as if a commit had passed the reader by, so that it must read
            store.wake(run_id)
        await is_stalled.wait()
        for _ in range(10):
            await frame_where(response, lambda frame: frame.comment)
        recovered.set()
        release.set()
        assert "structuredContent" in await result_of(response)


async def test_awkward_text_arriving_a_byte_at_a_time_makes_an_exact_round_trip(serve, model):
    partner, text = await (await serve(offering(model.agent()))).partner(), "a\u2028b\u2029c\u0085d\r\n\r\n😀汉 "
    wire = b"data: %b\r\n\r\n" % orjson.dumps(chunk(text)) + DONE
    model.script = [[item for byte in wire for item in (bytes([byte]), 0.001)]]
    async with partner.start("bot", token=1) as response:
        raw = await response.text()
    assert raw.splitlines() == raw.split("\n")[:-1]
    assert orjson.loads(raw.rpartition("data: ")[2])["result"]["structuredContent"]["answer"] == text


@pytest.mark.parametrize(
    ("answer", "whole"), [("x" * 700 * 1024, True), ("汉\u2028" * 300_000, False)], ids=["700K", "3M"]
)
async def test_no_event_is_too_large_for_clients(serve, model, answer, whole):
    partner = await (await serve(offering(model.agent()))).partner()
    model.script = [answer]
    async with partner.start("bot", "hi", "r1", token=1) as response:
        found = await frames(response)
    assert max(len(frame.data.encode()) for frame in found if frame.data) < limits.MIB
    result = found[-1].json["result"]
    content = result["structuredContent"]
    assert "[Shortened." in result["content"][0]["text"]
    assert answer.startswith(content["answer"])
    assert (content["answer"] == answer, "answerTruncated" not in content) == (whole, whole)
    assert (await partner.call("bot", "hi", "r1", headers={"Accept": "application/json"}))["answer"] == answer


async def test_abandoned_sessions_and_streams_leave_nothing_behind(serve, model):
    server = await serve(offering(model.agent()))
    partner, release = await server.partner(), asyncio.Event()
    model.default = [release, *says("done")]
    await until(lambda: server.engine.store._subscribers)
    tasks = asyncio.all_tasks()
    for _ in range(10):
        await asyncio.gather(*(server.partner() for _ in range(50)))

    async def drop():
        async with partner.start("bot") as response:
            await next_frame(response)

    await asyncio.gather(*(drop() for _ in range(200)))
    await until(lambda: not server.service.streams.listeners)
    release.set()
    await until(lambda: not server.engine.driver.tasks)
    await server.engine.http.close()  # its idle connections keep the model's handlers alive
    await until(lambda: asyncio.all_tasks() <= tasks)
    gc.collect()
    assert not any(isinstance(thing, Delivery) for thing in gc.get_objects())
    assert not server.engine.store.held
    assert not {run.id for run in await server.runs()} & server.engine.store._subscribers.keys()
    assert {run.status for run in await server.runs()} == {"completed"}
