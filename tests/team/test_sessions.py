"""Sessions: their memory, their agents, and their end."""

import asyncio
from urllib.parse import quote

import pytest

from agentlog.log.event import SECOND, now
from tests.support.servers import QUICK
from tests.support.waiting import until
from tests.team.support import refusing, saying


@pytest.fixture
def later(monkeypatch):
    """Makes sessions be judged as if this many seconds had passed."""
    return lambda seconds: monkeypatch.setattr("agentlog.engine.team.sessions.now", lambda: now() + seconds * SECOND)


def last_sent(model):
    return [message["content"] for message in model.requests[-1]["messages"]]


async def open_ids(api):
    return [session["session_id"] for session in (await api.get("/sessions"))["sessions"]]


async def test_a_session_remembers_its_answered_turns_across_a_restart_until_it_is_deleted(start, model):
    api = await start(model.agent())
    await api.run("1", session_id="任务/42")
    model.script = [refusing]
    await api.attempt("lost", session_id="任务/42")
    await api.run("elsewhere")
    assert last_sent(model) == ["elsewhere"]
    await api.server.restart()
    await api.run("2", session_id="任务/42")
    assert last_sent(model) == ["1", "re: 1", "2"]
    await api.run("3", session_id="任务/42", context={"window": 3})
    assert last_sent(model) == ["2", "re: 2", "3"]
    assert (await api.get("/sessions"))["sessions"][0]["messages"] == 6

    assert (await api.send("DELETE", "/sessions/任务%2F42")).body == {"deleted": "任务/42"}
    gone = await api.send("DELETE", "/sessions/任务%2F42")
    assert (gone.status, gone.body) == (404, {"error": "session not found"})
    assert len((await api.get("/runs?session_id=任务/42"))["runs"]) == 4
    await api.run("4", session_id="任务/42")
    assert last_sent(model) == ["4"]


async def test_concurrent_first_turns_open_one_session_and_run_one_after_another(start, model):
    api = await start(model.agent())
    await asyncio.gather(*(api.run(str(n), session_id=7) for n in range(8)))
    assert [len(request["messages"]) for request in model.requests] == list(range(1, 16, 2))
    assert await open_ids(api) == ["7"]


async def test_a_sessions_agents_are_its_own(start):
    api = await start(saying("a", "shared"))
    assert (await api.register(saying("a", "mine"), saying("b", "too"), session_id="s")).status == 200
    await api.server.restart()
    assert (await api.run(strategy="broadcast", session_id="s"))["final"] == "mine\n\ntoo"
    assert (await api.run(session_id="other"))["final"] == (await api.run())["final"] == "shared"
    assert (await api.names(), await api.names("?session_id=s")) == (["a"], ["a", "b"])
    assert (await api.get("/status"))["agents"][0]["health"]["calls"] == 2
    await api.send("DELETE", "/sessions/s")
    assert (await api.run(session_id="s"))["final"] == "shared"


async def test_a_sessions_key_is_encrypted_outlasts_its_runs_and_goes_with_it(start, model):
    api = await start(server=QUICK | {"allowed_private_hosts": ["127.0.0.1"]})
    store, release = api.server.engine.store, model.hold()
    await api.register(model.agent(api_key="session-key"), session_id="zebra")
    run_id = await api.start(session_id="zebra", rounds=2)
    await api.send("DELETE", "/sessions/zebra")
    release.set()
    assert (await api.result(run_id)).body["final"] == "re: Hello"
    assert [headers["Authorization"] for headers in model.headers] == ["Bearer session-key"] * 2
    rows = await store.scan(0, await store.settled())
    assert not any(b"session-key" in row.payload or "zebra" in row.stream + row.envelope for row in rows)

    async def dropped():
        return not await store.query("SELECT name FROM secrets")

    await until(dropped)


async def test_an_idle_session_expires(start, model, later):
    api = await start(model.agent(), settings={"session_ttl": 100})
    for name in ("a", "b"):
        await api.run(session_id=name)
    later(99)
    assert (await api.send("POST", "/sessions/cleanup")).body == {"evicted": []}
    assert (await api.get("/status"))["sessions"] == 2
    later(101)
    assert (await api.get("/status"))["sessions"] == 0
    await api.run("anew", session_id="a")
    assert last_sent(model) == ["anew"]
    assert sorted((await api.send("POST", "/sessions/cleanup")).body["evicted"]) == ["a", "b"]
    assert (await api.get("/status"))["sessions"] == 0


async def test_a_session_at_work_does_not_expire(start, model, later):
    api, release = await start(model.agent(), settings={"session_ttl": 100}), model.hold()
    run_id = await api.start(session_id="busy")
    later(101)
    assert await open_ids(api) == ["busy"]
    release.set()
    await api.result(run_id)
    assert await open_ids(api) == []


async def test_the_least_recently_used_session_gives_way_but_not_to_a_bad_request(start):
    api = await start(saying("a", "x"), settings={"max_sessions": 2})
    for name in "abac":
        await api.run(session_id=name)
    assert (await api.attempt(session_id="d", judge="nobody")).status == 400
    assert (await api.register({"kind": "echo"}, session_id="d")).status == 400
    assert await open_ids(api) == ["c", "a"]
    await asyncio.gather(*(api.run(session_id=f"s{n}") for n in range(20)))
    assert (await api.get("/status"))["sessions"] == 2


async def test_registering_the_same_agents_again_costs_nothing_and_changes_are_limited(start, monkeypatch):
    monkeypatch.setattr("agentlog.limits.SESSION_REGISTRATIONS", 2)
    api = await start()
    statuses = [(await api.register(saying("a", text), session_id="s")).status for text in "11123"]
    assert statuses == [200, 200, 200, 200, 400]
    assert (await api.run(session_id="s"))["final"] == "2"


async def test_disabling_an_agent_stops_a_sessions_run_before_its_next_step(start, model):
    api, release = await start(model.agent(id="bot")), model.hold()
    run_id = await api.start(session_id="s", rounds=2)
    await until(lambda: model.open)
    await api.server.change("agents", "bot", enabled=False)
    release.set()
    assert ((await api.result(run_id)).body["code"], len(model.requests)) == ("AGENT_NOT_AVAILABLE", 1)


async def test_a_session_can_be_deleted_whatever_its_id(start):
    api = await start(saying("a", "x"))
    for session_id in ("{6F9619FF-8B86}", "shop/7 a", "cleanup", "任务?#%"):
        await api.run(session_id=session_id)
        assert (await api.send("DELETE", f"/sessions/{quote(session_id, safe='')}")).body == {"deleted": session_id}


async def test_past_its_queue_a_session_says_when_to_come_back(start, model, monkeypatch):
    monkeypatch.setattr("agentlog.limits.QUEUED_TURNS", 3)
    api, release = await start(model.agent()), model.hold()
    queued = [await api.start(session_id="s") for _ in range(3)]
    refused = await api.attempt(session_id="s")
    assert (refused.status, "error" in refused.body, int(refused.headers["Retry-After"]) > 0) == (429, True, True)
    release.set()
    assert [(await api.result(run_id)).status for run_id in queued] == [200] * 3
