"""`--history`."""

import asyncio
import json

import pytest

from agentlog.audit.erasure import Eraser, Scope
from agentlog.errors import UserError
from agentlog.log.events.audit import ERASURE_COMPLETED, ERASURES, STREAM_ERASED
from tests.support.admin import TOKENS
from tests.support.servers import offering
from tests.support.waiting import until
from tests.team.support import Api, refusing, saying, team

ECHO = team(saying("a", "re: {msg}"))


@pytest.fixture
def file(tmp_path):
    return tmp_path / "logs" / "runs.jsonl"


@pytest.fixture
async def api(serve, file):
    return Api(await serve(ECHO, history=file))


def lines(file):
    return [json.loads(line) for line in file.read_bytes().splitlines()]


async def records(api, limit=20):
    return (await api.get(f"/history?limit={limit}"))["records"]


async def erase(store, run_id):
    """As another machine would, which cannot reach the file."""
    await store.record(run_id, STREAM_ERASED, {"actor": "admin:test"}, {})
    await store.record(ERASURES, ERASURE_COMPLETED, {"actor": "admin:test", "runs": 1}, {})


async def test_successes_of_the_team_api_are_in_the_file_when_they_are_answered(serve, model, file):
    server = await serve(offering(model.agent()), tokens=TOKENS, history=file)
    api = Api(server, "operator-token")
    await (await server.partner()).call("bot")
    model.script = [refusing]
    await api.attempt("fails")
    meta = (await api.run("你好", session_id="s"))["meta"]
    (record,) = lines(file)
    assert record.pop("timestamp").endswith("+00:00")
    assert record == {"index": 1, "strategy": "broadcast", "prompt": "你好", "final": "re: 你好", "rounds": 1} | {
        "session_id": "s",
        "run_id": meta["run_id"],
        "elapsed_seconds": meta["elapsed_seconds"],
    }
    await asyncio.gather(*(api.run(str(n)) for n in range(30)))
    assert [record["index"] for record in lines(file)] == list(range(1, 32))
    assert (await api.get("/history"))["records"] == lines(file)[:-21:-1]
    assert (await api.send("POST", "/run", {"type": "history", "limit": 1})).body == {"records": lines(file)[-1:]}
    assert file.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("kept", [0, 3, 40, -200, -5, -1])
async def test_a_file_that_a_crash_cut_anywhere_is_caught_up(api, file, kept):
    for n in range(3):
        await api.run(f"{n} " * 20)
    whole = file.read_bytes()
    await api.server.stop()
    file.write_bytes(whole[:kept])
    await api.server.restart()
    await until(lambda: file.read_bytes() == whole)


async def test_a_run_that_recovery_finishes_is_recorded_and_one_from_before_the_history_is_not(serve, model, file):
    server = await serve(team(model.agent()))
    await Api(server).run("before")
    model.hold()
    run_id = await Api(server).start("recovered")
    await until(lambda: model.open)
    await server.stop()
    api = Api(await serve(team(model.agent()), history=file))
    await api.result(run_id)
    assert [record["prompt"] for record in await records(api)] == ["recovered"]


async def test_records_in_the_file_are_imported_once_and_nothing_in_it_is_lost(serve, file):
    old = '\ufeff{"index": 40, "prompt": "one"}\r\nnot json\n\n{"prompt": "two", "own": 1}'.encode()
    file.parent.mkdir()
    file.write_bytes(old)
    api = Api(await serve(ECHO, history=file))
    await api.run("three")
    await api.server.restart()
    await api.run("four")
    expected = [(43, "four"), (42, "three"), (41, "two"), (40, "one")]
    assert [(record["index"], record["prompt"]) for record in await records(api)] == expected
    assert (len(await records(api, 3)), (await api.get("/health"))["history_count"]) == (3, 4)
    assert (file.read_bytes().startswith(old + b"\n"), file.read_bytes().count(b"\n")) == (True, 6)
    file.unlink()
    await api.run("five")
    assert [record["index"] for record in lines(file)] == [40, 41, 42, 43, 44]


async def test_the_history_adds_nothing_to_the_log_for_a_run_and_outlasts_a_rebuild(api, file):
    for _ in range(6):
        await api.attempt(budget={"max_calls": 0})
    await api.run("one")
    store = api.server.engine.store
    written = await store.query("SELECT type FROM events WHERE stream LIKE 'history/%'")
    assert written == [("history.opened",)]
    await store.rebuild()
    await api.server.restart()
    await api.run("two")
    assert [(record["index"], record["prompt"]) for record in await records(api)] == [(2, "two"), (1, "one")]
    assert await records(api) == lines(file)[::-1]


async def test_runs_that_succeeded_while_the_history_was_off_are_in_it_when_it_is_on_again(api, serve, file):
    await api.run("one")
    await api.server.stop()
    without = Api(await serve(ECHO))
    await without.run("two")
    await without.server.stop()
    await api.server.restart()
    assert (await api.get("/health"))["history_count"] == 2
    await until(lambda: [record["prompt"] for record in lines(file)] == ["one", "two"])


async def test_a_running_server_takes_erased_text_out_of_the_file(api, file):
    run_ids = [(await api.run(prompt, session_id=prompt))["meta"]["run_id"] for prompt in ("one", "zebra", "three")]
    await erase(api.server.engine.store, run_ids[1])
    await until(lambda: b"zebra" not in file.read_bytes())
    await api.run("four")
    assert [(record["index"], record["prompt"]) for record in lines(file)] == list(
        enumerate(["one", "", "three", "four"], 1)
    )
    assert await records(api) == lines(file)[::-1]


@pytest.mark.parametrize("by", ["the erasing command", "the next server"])
async def test_erased_text_goes_also_when_no_server_was_running(api, serve, file, by):
    run_id = (await api.run("zebra"))["meta"]["run_id"]
    await api.server.stop()
    if by == "the erasing command":
        assert (await api.server.command("erase", run_id, "--yes"))[0] == 0
    else:
        async with api.server.location.open(write=True) as store:
            await erase(store, run_id)
        await serve(ECHO)
    await until(lambda: b"zebra" not in file.read_bytes())
    assert lines(file)[0]["erased"]


async def test_imported_records_can_be_erased_and_keep_their_places(serve, file):
    old = [{"index": 7, "prompt": "zebra " * 9}, {"index": 8, "run_id": "f" * 32, "own": "zebra " * 9}]
    file.parent.mkdir()
    file.write_text("".join(json.dumps(record) + "\n" for record in old))
    api = Api(await serve(ECHO, history=file))
    store, first = api.server.engine.store, (await api.run("gnu"))["meta"]["run_id"]
    await api.run("kept")
    await Eraser(store).erase(Scope(run=first), "admin:test")
    assert lines(file)[:2] == old
    assert (await api.server.command("erase", "--imported-history", "--yes"))[0] == 0
    assert b"zebra" not in file.read_bytes()
    assert not any(b"zebra" in (row.payload or b"") for row in await store.scan(0, await store.settled()))
    assert (await api.server.command("verify"))[0] == 0
    expected = [(7, ""), (8, ""), (9, ""), (10, "kept")]
    for shown in (lines(file), (await records(api))[::-1]):
        assert [(record["index"], record["prompt"]) for record in shown] == expected
    file.unlink()
    await api.server.restart()
    await api.run("new")
    assert [(record["index"], record["prompt"]) for record in lines(file)] == [*expected, (11, "new")]


async def test_a_moved_file_is_imported_without_copying_the_text_of_runs(api, serve, file):
    run_id = (await api.run("zebra"))["meta"]["run_id"]
    await api.server.stop()
    moved = Api(await serve(ECHO, history=file.rename(file.with_name("moved.jsonl"))))
    assert [record["final"] for record in await records(moved)] == ["re: zebra"]
    store = moved.server.engine.store
    await erase(store, run_id)
    await until(lambda: b"zebra" not in file.with_name("moved.jsonl").read_bytes())
    assert not any(b"zebra" in (row.payload or b"") for row in await store.scan(0, await store.settled()))


async def test_a_sessions_name_is_erased_once_it_is_closed_and_its_runs_are(api):
    store, run_id = api.server.engine.store, (await api.run(session_id="zebra"))["meta"]["run_id"]
    stream = (await api.server.record(run_id)).accepted.envelope["session"]
    await Eraser(store).erase(Scope(run=run_id), "admin:test")
    assert (await api.get("/sessions"))["sessions"][0]["session_id"] == "zebra"
    await api.send("DELETE", "/sessions/zebra")

    async def erased():
        return (await store.read(stream))[0].content is None

    await until(erased)
    await api.run(session_id="zebra")
    assert (await api.get("/sessions"))["sessions"][0]["messages"] == 2


async def test_a_file_that_cannot_be_opened_stops_the_start_and_later_fails_no_run(api, serve, file):
    file.unlink()
    file.mkdir()
    await api.run("one")
    assert [record["prompt"] for record in await records(api)] == ["one"]
    await api.server.stop()
    with pytest.raises(UserError, match="cannot use the history file"):
        await serve(ECHO, history=file)
