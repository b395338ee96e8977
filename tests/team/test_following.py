"""Retrying, streaming, resuming and cancelling."""

import asyncio

from agentlog.log.events.audit import STREAM_ERASED
from agentlog.web.tokens import Role
from tests.support.admin import TOKENS
from tests.support.model import chunk, says
from tests.support.partner import frame_where, frames
from tests.support.waiting import until
from tests.team.support import Api, refusing, saying

SSE = {"Accept": "text/event-stream"}
RUN = {"type": "run", "prompt": "hi"}


def key(text):
    return {"Idempotency-Key": text}


def streamed(frame):
    return frame.event == "step.streamed"


async def test_one_key_is_one_run_whatever_has_changed_since(start, model):
    api = await start(model.agent(id="bot"))
    answers = await asyncio.gather(*(api.attempt("hi", key("k"), session_id="s") for _ in range(20)))
    assert [answer.body for answer in answers] == [answers[0].body] * 20
    assert sum("Idempotent-Replayed" in answer.headers for answer in answers) == 19
    await api.send("DELETE", "/sessions/s")
    await api.server.change("agents", "bot", enabled=False)
    await api.server.restart()
    assert (await api.attempt("hi", key('"k"'), session_id="s", judge=None)).body == answers[0].body
    assert (len(model.requests), (await api.get("/sessions"))["count"]) == (1, 0)
    for other in ({"prompt": "ho", "session_id": "s"}, {"session_id": "s", "rounds": 2}, {}):
        conflict = await api.attempt(headers=key("k"), **other)
        assert (conflict.status, conflict.body["code"]) == (409, "IDEMPOTENCY_CONFLICT")


async def test_a_failure_is_replayed_and_a_mistake_leaves_the_key_free(start, model):
    api = await start(model.agent())
    assert (await api.attempt("hi", key("k"), judge="nobody")).status == 400
    model.script = [refusing]
    first, second = await api.attempt("hi", key("k")), await api.attempt("hi", key("k"))
    assert (first.status, second.status, second.body, len(model.requests)) == (500, 500, first.body, 1)


async def test_a_run_goes_on_when_its_caller_leaves_and_a_retry_resumes_its_stream(start, model):
    api, release = await start(model.agent()), model.hold()
    async with api.open("POST", "/run", RUN, SSE | key("k")) as response:
        assert response.headers["Content-Type"] == "text/event-stream; charset=utf-8"
        heard = await frame_where(response, streamed)
    assert heard.json["text"] == "Hel"
    release.set()
    cursor = {"Last-Event-ID": heard.id}
    async with api.open("POST", "/run", RUN, SSE | key("k") | cursor) as response:
        rest = await frames(response)
    assert (rest[-1].json["result"]["final"], len(model.requests)) == ("Hello", 1)
    assert (await api.attempt("hi", SSE | cursor)).status == 400


async def test_any_cursor_gives_the_rest_and_the_last_gives_204(start):
    api = await start(saying("a", "\u2028{msg}\r\n"), saying("b", "B"))
    answer = await api.attempt("hi", {"Prefer": "wait=1, Respond-Async"})
    run_id, events = answer.body["run_id"], answer.body["events"]
    assert (answer.status, answer.headers["Location"]) == (202, f"/runs/{run_id}")
    async with api.open("GET", events) as response:
        whole = [frame for frame in await frames(response) if frame.id]
    assert [int(frame.id) for frame in whole] == list(range(1, 17))
    assert (whole[0].event, whole[0].json["agents"], whole[-1].event) == ("run.accepted", ["a", "b"], "run.ended")
    assert whole[-1].json["result"] == await api.get(answer.body["result"])
    assert not any("\u2028" in frame.data for frame in whole)
    await api.server.restart()
    for seen in range(1, 16):
        async with api.open("GET", f"{events}?after=1", None, {"Last-Event-ID": str(seen)}) as response:
            assert [frame.data for frame in await frames(response)] == [frame.data for frame in whole[seen:]]
    statuses = [(await api.send("GET", f"{events}?after={cursor}")).status for cursor in (16, 17, -1, "x", "²")]
    assert statuses == [204, 400, 400, 400, 400]


async def test_a_long_stream_is_followed_across_pages(start):
    api = await start(*(saying(f"a{n}", "x") for n in range(64)))
    async with api.open("POST", "/run", RUN | {"strategy": "broadcast", "rounds": 5}, SSE) as response:
        ids = [int(frame.id) for frame in await frames(response) if frame.id]
    assert ids == list(range(1, 643))


async def test_cancelling_stops_the_model_and_ends_the_run_once(start, model):
    api, _ = await start(model.agent()), model.hold()
    run_id = await api.start()
    async with api.open("GET", f"/runs/{run_id}/events") as response:
        await frame_where(response, streamed)
        assert (await api.send("GET", f"/runs/{run_id}/result")).status == 202
        assert [(await api.send("POST", f"/runs/{run_id}/cancel")).status for _ in range(2)] == [202, 202]
        last = (await frames(response))[-1].json
    assert (last["status"], last["result"]["code"]) == ("cancelled", "EXECUTION_CANCELLED")
    await until(lambda: not model.open, 5)
    assert [event.type for event in await api.server.events(run_id)].count("run.ended") == 1
    assert (await api.get(f"/runs/{run_id}"))["status"] == "error"
    done = (await api.run())["meta"]["run_id"]
    assert (await api.send("POST", f"/runs/{done}/cancel")).body["cancelled"] is False
    assert (await api.result(done)).status == 200


async def test_a_user_sees_its_own_runs_alone_and_nothing_of_how_agents_are_set_up(start, model):
    agent = model.agent(system_prompt="hush-system", api_key="hush-key", skills=["k"], extra_body={"x": "hush-extra"})
    skills = [{"id": "k", "published": True, "instructions": "hush-skill"}]
    server = (await start(agent, skills=skills, settings={"tokens": (*TOKENS, (Role.user, "other"))})).server
    user, other, operator = (Api(server, token) for token in ("user-token", "other", "operator-token"))
    model.script = [[chunk(reasoning_content="hush-thought"), *says("said")]]
    accepted = await user.attempt("hi", {"Prefer": "respond-async"} | key("k"))
    seen = await user.get(accepted.headers["Location"])
    assert (b"said" in seen, b"hush" in seen, model.url.encode() in seen) == (True, False, False)
    assert "hush-skill" in model.requests[0]["messages"][0]["content"]
    run = f"/runs/{accepted.body['run_id']}"
    for method, path in (("GET", "events"), ("GET", "result"), ("POST", "cancel")):
        statuses = [(await api.send(method, f"{run}/{path}")).status for api in (other, user, operator)]
        assert statuses == [404, *[202 if path == "cancel" else 200] * 2]
    assert (await other.attempt("hi", key("k"))).body["meta"]["run_id"] != accepted.body["run_id"]


async def test_an_erased_run_keeps_its_outline_and_gives_no_text(start):
    api = await start(saying("a", "{msg}"))
    run_id = (await api.attempt("zebra", key("k"), session_id="s")).body["meta"]["run_id"]
    await api.server.engine.store.record(run_id, STREAM_ERASED, {"actor": "admin:test"}, {})
    retry = await api.attempt("zebra", key("k"), session_id="s")
    assert (retry.status, retry.body["code"]) == (410, "RESULT_ERASED")
    trace, events = await api.get(f"/runs/{run_id}"), await api.get(f"/runs/{run_id}/events")
    assert (trace["erased"], trace["status"], trace["spans"], b"run.ended" in events) == (True, "ok", 1, True)
    assert "zebra" not in f"{trace}{events}{await api.get('/runs')}"
    assert (await api.send("GET", f"/runs/{run_id}/events?after=4")).status == 204
