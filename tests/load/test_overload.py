"""A node that runs short of time, of room for runs or of memory holds back its heaviest app, and no other."""

import asyncio
import gc
import socket
import time
import uuid

import orjson
import pytest

from agentlog import limits
from agentlog.engine.pacing import BUSY_STREAMS, Pacer
from agentlog.log.events.runs import STEP_STREAMED
from agentlog.log.sqlite import STATEMENT_ROWS
from agentlog.outbound.paced_reads import PacedReads
from tests.support.admin import TOKENS
from tests.support.model import CUT, says
from tests.support.servers import offering
from tests.support.waiting import until
from tests.team.support import Api, refusing

ECHO = {"name": "echo", "kind": "echo"}


async def status_of(partner, agent="bot", request_id=None):
    async with partner.start(agent, "hi", request_id) as response:
        assert response.status == 200 or response.headers["Retry-After"]
        return response.status


async def statuses(server):
    await until(lambda: not server.engine.driver.journals)
    return [run.status for run in await server.runs()]


async def test_a_node_that_is_behind_refuses_the_heaviest_app_and_serves_the_other(serve, model, monkeypatch):
    monkeypatch.setattr(limits, "FEW_RUNS", 2)
    server, release = await serve(offering(model.agent(), ECHO)), asyncio.Event()
    heavy, light = await server.partner(), await server.partner("rival-server")
    model.default = ["a", release, *says("b")]
    with monkeypatch.context() as patch:
        patch.setattr(limits, "LAG_SECONDS", 60)
        assert [await status_of(heavy, request_id=str(n)) for n in range(12)] == [200] * 12
        patch.setattr(Pacer, "lag", 61)
        patch.setattr(limits, "LAG_WAIT_SECONDS", 0.1)
        assert await status_of(heavy) == 429
        assert await status_of(heavy, request_id="0") == 200  # a retry starts nothing
        assert (await light.call("echo"))["status"] == "COMPLETED"
        assert [await status_of(light) for _ in range(5)] == [200, 200, 200, 200, 429]  # up to half an equal share
        assert await server.is_ready()
        patch.setattr(limits, "LAG_WAIT_SECONDS", 30)
        patient = asyncio.create_task(status_of(heavy))
        assert not (await asyncio.wait([patient], timeout=0.2))[0]
    assert await patient == 200  # the node caught up while it waited
    release.set()
    assert await statuses(server) == ["completed"] * 18


async def test_a_stalled_loop_and_a_stalled_commit_both_count_as_lag(serve, model):
    server = await serve(offering(model.agent(), ECHO))
    partner, capacity, store = await server.partner(), server.runtime.capacity, server.runtime.store
    model.default = [item for _ in range(2000) for item in ("x", 0.01)]
    await status_of(partner)
    await until(lambda: capacity.pacer._groups)
    time.sleep(0.5)
    assert capacity.pacer.lag > limits.LAG_SECONDS
    store.appender("other").append(STEP_STREAMED, {"step": "s"}, {"text": ""})
    await asyncio.sleep(0)
    time.sleep(0.05)
    assert store.lag >= 0.05
    await until(lambda: capacity.lag < 0.05)


async def test_two_apps_at_their_default_share_leave_room_for_a_third(serve, model, monkeypatch):
    monkeypatch.setattr(limits, "LIVE_RUNS", 20)
    monkeypatch.setattr(limits, "FEW_RUNS", 3)
    config = offering(model.agent(), limits={"concurrent_runs": limits.LIVE_RUNS // 2})
    config["apps"].append({"id": "third", "company": "acme", "secret": "third-secret"})
    server = await serve(config)
    model.default = [asyncio.Event()]
    first, second, third = [await server.partner(app) for app in ("acme-server", "rival-server", "third")]
    assert [await status_of(app) for _ in range(10) for app in (first, second)] == [200] * 18 + [429] * 2
    assert await server.is_ready()
    assert [await status_of(third) for _ in range(3)] == [200, 200, 503]
    assert not await server.is_ready()


async def test_a_node_that_is_draining_is_not_ready(serve):
    server = await serve(offering())
    assert await server.is_ready()
    await server.runtime.drain()
    assert not await server.is_ready()


async def test_the_fragments_of_many_runs_share_commits(serve, model, monkeypatch):
    server, go, end = await serve(offering(model.agent())), asyncio.Event(), asyncio.Event()
    partner, store, commits = await server.partner(), server.runtime.store, []
    insert = store.insert

    async def counting(batch):
        if later := [e for append in batch for e in append.events if e.envelope.get("offset")]:
            commits.append(len(later))
        return await insert(batch)

    monkeypatch.setattr(store, "insert", counting)
    model.script = [["first", go, n / 1000, "second", end, *says("")] for n in range(40)]
    calls = asyncio.gather(*(partner.call("bot") for _ in range(40)))
    await until(lambda: [j.record.last.type for j in server.engine.driver.journals.values()] == ["step.streamed"] * 40)
    go.set()
    await until(lambda: sum(commits) == 40)
    end.set()
    assert {result["answer"] for result in await calls} == {"firstsecond"}
    assert len(commits) <= 3


async def test_a_busy_node_reads_models_once_a_turn_and_reuses_their_connections(serve, model, monkeypatch):
    server, reads, after = await serve(offering(model.agent())), [], PacedReads.after
    monkeypatch.setattr(PacedReads, "after", lambda self, chunk: (reads.append(chunk), after(self, chunk)))
    partner, words = await server.partner(), [f"{n} " for n in range(80)]
    model.default = [*(item for word in words for item in (word, 0.01)), *says("")]
    results = await asyncio.gather(*(partner.call("bot") for _ in range(BUSY_STREAMS + 4)))
    assert {result["answer"] for result in results} == {"".join(words)}
    assert len(reads) < len(results) * len(words) / 3
    fragments = [e.payload["text"] for e in await server.events(results[0]["runId"]) if STEP_STREAMED.matches(e)]
    assert len(fragments) > 2
    assert results[0]["answer"].startswith("".join(fragments))
    model.default = "again"
    assert {result["answer"] for result in await asyncio.gather(*(partner.call("bot") for _ in results))} == {"again"}


async def test_a_reply_that_is_cut_while_its_socket_is_unread_is_tried_again(serve, model, monkeypatch):
    monkeypatch.setattr("agentlog.engine.pacing.BUSY_STREAMS", 1)
    monkeypatch.setattr("agentlog.outbound.paced_reads.SHORT_SECONDS", 0)
    monkeypatch.setattr("agentlog.outbound.paced_reads.BULK_BYTES_PER_SECOND", 1e12)
    partner, unread, after = await (await serve(offering(model.agent()))).partner(), asyncio.Event(), PacedReads.after

    def noting(reads, chunk):
        after(reads, chunk)
        if (connection := reads._response.connection) and not connection.transport.is_reading():
            unread.set()

    def once_unread(*end):
        unread.clear()
        yield "a"
        while not unread.is_set():
            yield from (b": more to come\n\n", 0.005)
        yield from end

    monkeypatch.setattr(PacedReads, "after", noting)
    model.script = [once_unread("b", "c", CUT), once_unread("b", *says("c"), CUT)]
    assert ((await partner.call("bot"))["answer"], len(model.requests)) == ("abc", 2)


async def test_the_first_words_wait_for_no_tick(serve, model, monkeypatch):
    monkeypatch.setattr("agentlog.engine.pacing.INTERVAL", 3600)
    server, release = await serve(offering(model.agent())), asyncio.Event()
    model.script = [["Hel", release, *says("lo")]]
    async with (await server.partner()).start("bot", token=1) as response:
        await response.content.readuntil(b'"message":"Hel"')
        release.set()
        await response.content.readuntil(b'"answer":"Hello"')


@pytest.mark.sqlite_only
async def test_a_batch_of_many_statements_is_one_trip_and_one_transaction(location, monkeypatch):
    async with location.open(write=True) as store:
        trips, execute = [], store._writing._execute
        monkeypatch.setattr(store._writing, "_execute", lambda *call: trips.append(call) or execute(*call))
        rows = 2 * STATEMENT_ROWS + 1
        appender, late = store.appender("big"), store.appender("taken")
        for _ in range(rows):
            appender.append(STEP_STREAMED, {"step": "s"}, {"text": "x"})
        await appender.durable()
        assert (len(trips), (await store.last("big")).seq) == (1, rows)

        await store.record("taken", STEP_STREAMED, {"step": "s"}, {"text": "x"})
        for _ in range(rows):
            appender.append(STEP_STREAMED, {"step": "s"}, {"text": "x"})
        late.append(STEP_STREAMED, {"step": "s"}, {"text": "x"})  # fails the last statement, so all are tried again
        await appender.durable()
        await store.flush()
        assert ((await store.last("big")).seq, type(late.failure).__name__) == (2 * rows, "Conflict")


def swelling(**server):
    """Each round of a debate quotes all the earlier ones, so a run of 9 KB comes to hold 2 MB."""
    return offering(*({"name": f"e{n}", "kind": "echo"} for n in range(6)), server={"text_memory_mb": 1} | server)


DEBATE = {"type": "run", "prompt": "x" * 9000, "strategy": "debate", "rounds": 2}


async def test_runs_that_swell_take_turns_and_each_ends_or_is_refused(serve, monkeypatch):
    server = await serve(swelling(), tokens=TOKENS)
    api, capacity, most = Api(server, "operator-token"), server.runtime.capacity, []
    hold = capacity.hold
    monkeypatch.setattr(capacity, "hold", lambda *change: (hold(*change), most.append(capacity.chars)))
    assert (await api.send("POST", "/run", DEBATE)).status == 200
    alone = max(most)
    answers = await asyncio.gather(*(api.send("POST", "/run", DEBATE) for _ in range(30)))
    finished = [answer.body["final"] for answer in answers if answer.status == 200]
    assert {answer.status for answer in answers} <= {200, 429}
    assert (len(set(finished)), await statuses(server)) == (1, ["completed"] * (len(finished) + 1))
    assert max(most) < limits.MIB + 3 * alone
    await until(lambda: capacity.chars == 0)


@pytest.mark.parametrize(
    ("options", "reply"),
    [
        ({"budget": {"max_calls": 3}}, "hi"),
        ({"agents": ["bot", "e0"]}, ["a", 0.01, *says("b")]),
        ({"agents": ["bot"], "strategy": "broadcast"}, refusing),
        ({"agents": ["bot"], "strategy": "broadcast"}, [60]),
    ],
    ids=["stopped", "streamed", "failed", "timed out"],
)
async def test_a_run_that_has_ended_is_freed_without_a_collection(serve, model, options, reply):
    """Collections are set off by the number of objects, and a few long texts are few objects."""
    config, model.default = swelling(), reply
    config["agents"].append(model.agent(timeout=0.05 if reply == [60] else 30))
    server = await serve(config, tokens=TOKENS)
    prompt = uuid.uuid4().hex
    gc.disable()
    try:
        await Api(server, "operator-token").send("POST", "/run", DEBATE | options | {"prompt": prompt})
        await until(lambda: not any(type(one) is dict and one.get("text") == prompt for one in gc.get_objects()), 3)
    finally:
        gc.enable()


async def test_queued_prompts_count_as_text_and_never_block_the_turn_that_they_wait_for(serve, model):
    server = await serve(offering(model.agent(), ECHO, server={"text_memory_mb": 1}), tokens=TOKENS)
    api, release = Api(server, "operator-token"), model.hold()
    await api.start("hi", agents=["bot", "echo"], strategy="sequential", session_id="s")
    queued = {"agents": ["echo"], "session_id": "s", "headers": {"Prefer": "respond-async"}}
    assert [(await api.attempt("x" * 600_000, **queued)).status for _ in range(3)] == [202, 202, 429]
    release.set()
    assert await statuses(server) == ["completed"] * 3
    assert server.runtime.capacity.chars == 0


async def test_an_unread_result_holds_back_its_own_caller_only_and_a_waiting_run_can_be_cancelled(serve, model):
    config = swelling()
    config["agents"].append(model.agent())
    server = await serve(config, tokens=TOKENS)
    api, capacity, release = Api(server, "operator-token"), server.runtime.capacity, model.hold()
    waiting = await api.start("hi", agents=["bot", "e0"], strategy="sequential")
    body = orjson.dumps(DEBATE | {"rounds": 3, "prompt": "x" * 11000, "agents": [f"e{n}" for n in range(6)]})
    with socket.socket() as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.connect(("127.0.0.1", int(server.url.rpartition(":")[2])))
        head = "POST /run HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer operator-token\r\nContent-Type: application/json"
        deaf.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        await until(lambda: capacity.runs == 1 and capacity.chars > limits.MIB)
        release.set()
        await until(lambda: capacity._waiting)
        assert (await api.send("POST", "/run", DEBATE)).status == 429
        assert (await (await server.partner()).call("e0"))["status"] == "COMPLETED"
        await api.send("POST", f"/runs/{waiting}/cancel")
        assert sorted(await statuses(server)) == ["cancelled", "completed", "completed"]
    await until(lambda: capacity.chars == 0)


async def test_a_heavy_run_does_not_wait_for_the_client_of_another_owner(serve):
    server = await serve(swelling(), tokens=TOKENS)
    with server.runtime.capacity.sending("acme-server", 100 * limits.MIB):
        async with asyncio.timeout(20):
            assert (await Api(server, "operator-token").send("POST", "/run", DEBATE)).status == 200
