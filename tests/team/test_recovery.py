"""A team's run outlives its server."""

import asyncio
import json
from collections import Counter

import pytest

from agentlog.audit.replay import replay_stored
from agentlog.engine.records import load_record
from agentlog.log.event import EventType
from agentlog.log.references import digest_of
from agentlog.log.upcasting import NEWEST
from agentlog.projections.record import Record
from agentlog.projections.requests import exact_request
from tests.support.model import says
from tests.support.waiting import until
from tests.team.support import Api, asked, by_model, refusing, team

STRATEGIES = ["broadcast", "sequential", "debate", "supervisor", "consensus", "relay"]
PLAN = [
    {"id": "x", "description": "first", "agent": "b"},
    {"id": "y", "description": "second", "agent": "b"},
    {"id": "z", "description": "third", "agent": "b", "depends_on": ["x", "y"]},
    {"id": "f", "description": "fails", "agent": "c"},
    {"id": "s", "description": "skipped", "depends_on": ["f"]},
]


def reply_to(body):
    """It depends on the whole request, so any difference in a prompt shows in the result."""
    if body["model"] == "c":
        return refusing(body)
    if "JSON only" in body["messages"][-1]["content"]:
        return json.dumps(PLAN)
    return f"{body['model']} answers {digest_of(body)}"


def outcome(answer, rounds):
    for task in (task for entry in rounds for task in entry.get("tasks", ())):
        del task["duration_ms"]
    return answer, rounds


@pytest.mark.parametrize("strategy", STRATEGIES)
async def test_a_run_cut_off_after_any_event_recovers_to_the_same_result(start, model, strategy):
    """A commit is whole or absent, so a prefix of the stream is all that a kill can leave."""
    model.default = reply_to
    api = await start(*map(model.agent, "abc"))
    whole = await api.run(strategy=strategy, rounds=2)
    server, expected = api.server, outcome(whole["final"], whole["rounds"])
    events = await server.events(whole["meta"]["run_id"])
    record, still_to_call, cuts = Record.of(events), Counter(), [f"{n:032}" for n in range(1, len(events))]
    await server.stop()
    async with server.location.open(write=True) as store:
        for cut in cuts:
            appender = store.appender(cut)
            for event in events[: int(cut)]:
                envelope = event.envelope | {"conversation": cut} if event.seq == 1 else event.envelope
                appender.append(EventType(event.type, NEWEST.get(event.type, 1)), envelope, event.payload)
            await appender.durable()
            unfinished = [attempt for (attempt,) in record.steps.values() if attempt.outcome.seq > int(cut)]
            still_to_call.update(digest_of(exact_request(record, attempt, {})) for attempt in unfinished)
    model.requests.clear()
    await server.restart()
    for cut in cuts:
        result = (await api.result(cut)).body
        assert outcome(result["final"], result["rounds"]) == expected
        assert (await replay_stored(server.engine.store, cut)).verdict == "identical"
    assert Counter(map(digest_of, model.requests)) == still_to_call


async def test_a_killed_server_finishes_a_run_of_every_strategy(spawn, model):
    model.default = reply_to
    server = await spawn(team(*map(model.agent, "abc")))
    api, options = Api(server), [{"prompt": name, "strategy": name, "rounds": 2} for name in STRATEGIES]
    whole = [await api.run(**asking) for asking in options]
    held = []

    def stalling(body):
        if body["model"] == "b" and body["messages"][-1]["content"] not in STRATEGIES:
            held.append(body)
            return [asyncio.Event()]
        return reply_to(body)

    model.default = stalling
    run_ids = [await api.start(**asking) for asking in options]
    await until(lambda: len(held) == len(STRATEGIES) + 1)  # the supervisor has two tasks in flight
    await server.stop()
    finished = set()
    for record in [await server.record(run_id) for run_id in run_ids]:
        finished |= {attempt.started.payload["digest"] for (attempt,) in record.steps.values() if attempt.outcome}
    model.default = reply_to
    model.requests.clear()
    await server.restart()
    for run_id, expected in zip(run_ids, whole, strict=True):
        result = (await api.result(run_id)).body
        assert outcome(result["final"], result["rounds"]) == outcome(expected["final"], expected["rounds"])
    assert len(finished) >= len(STRATEGIES)
    assert not finished & set(map(digest_of, model.requests))


async def test_only_the_unfinished_call_is_repeated_and_the_order_is_kept(start, model):
    c_has_finished = asyncio.Event()
    by_model(model, a=[c_has_finished, *says("A")], b=[asyncio.Event()], c="C")
    api = await start(*map(model.agent, "abc"))
    run_id = await api.start(strategy="broadcast")

    async def have_finished(count):
        return len((await load_record(api.server.engine.store, run_id)).texts) == 1 + count

    await until(lambda: have_finished(1))
    c_has_finished.set()
    await until(lambda: have_finished(2))
    await until(lambda: asked(model, "b"))
    by_model(model, a="again", b="B", c="again")
    await api.server.restart()
    result = (await api.result(run_id)).body
    assert list(result["rounds"][0]["responses"].items()) == [("a", "A"), ("b", "B"), ("c", "C")]
    assert [len(asked(model, name)) for name in "abc"] == [1, 2, 1]


@pytest.mark.parametrize("strategy", STRATEGIES)
async def test_a_run_stopped_by_its_budget_at_any_call_replays_the_same(start, model, strategy):
    model.default = reply_to
    api = await start(*map(model.agent, "abc"))
    await api.run(strategy=strategy, rounds=2)
    for calls in range(len(model.requests)):
        stopped = await api.attempt(strategy=strategy, rounds=2, budget={"max_calls": calls})
        assert stopped.status == 422
        assert (await replay_stored(api.server.engine.store, stopped.body["run_id"])).verdict == "identical"
