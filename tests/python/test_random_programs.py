"""Random programs are run, cut off after each event, recovered and replayed.

To explore more of them: `PROGRAM_SEEDS=500 pytest tests/python/test_random_programs.py`.
"""

import asyncio
import json
import os
from random import Random
from uuid import uuid4

import pytest
from msgspec.structs import replace

from agentlog.audit.replay import replay_stored
from agentlog.engine.records import load_record
from agentlog.log.event import EventType
from agentlog.log.upcasting import NEWEST
from agentlog.projections.record import Record
from tests.python import programs
from tests.support.servers import offering
from tests.support.waiting import until

SEEDS = range(int(os.environ.get("PROGRAM_SEEDS", "6")))


class Runs:
    """Runs of one agent, each started from some events as a recovery would find them."""

    def __init__(self, engine, accepted):
        self._engine, self._accepted = engine, accepted

    async def start(self, program, events=()):
        run_id = uuid4().hex
        appender, first = self._engine.store.appender(run_id), self._accepted
        envelope, payload = first.envelope | {"conversation": run_id}, first.payload | {"text": json.dumps(program)}
        for event in [replace(first, envelope=envelope, content=payload), *events[1:]]:
            appender.append(EventType(event.type, NEWEST.get(event.type, 1)), event.envelope, event.payload)
        await appender.durable()
        await self._engine.recovery.recover()
        return run_id

    async def cancel_after(self, run_id, count):
        journals = self._engine.driver.journals
        await until(lambda: run_id not in journals or journals[run_id].record.last.seq >= count, every=0)
        await self._engine.cancel(run_id, "by its caller")

    async def events_once_ended(self, run_id):
        async def has_ended():
            if run_id in self._engine.driver.journals:
                return False
            await self._engine.waits.end(run_id)
            return (await load_record(self._engine.store, run_id)).ended

        await until(has_ended)
        return [event async for event in self._engine.store.events(run_id)]

    async def check(self, program, run_id, before, ending):
        """`before` is what it was started from. Returns all its events."""
        events = await self.events_once_ended(run_id)
        record, earlier = Record.of(events), Record.of(before).steps if before else {}
        story = "\n".join([f"{program} cut after {len(before)}", *(f"{e.type} {e.envelope}" for e in events)])
        for name in record.steps:
            calls = programs.calls.pop(record.idempotency_key(name), [])
            assert calls.count("write") <= (name not in earlier), story
            assert not (calls and name in earlier and earlier[name][-1].finished), story
        if record.code is None:
            result, seen = json.loads(record.answer)
            recorded = {each[-1].finished.payload["text"] for each in record.steps.values() if each[-1].finished}
            assert programs.is_right(["try", program], result), story
            assert len(set(seen)) == len(seen) and set(seen) <= recorded, story
        elif record.code == "OUTCOME_UNKNOWN":
            doubts = [name for name, each in record.steps.items() if each[-1].reason in ("unknown", "lost")]
            was_cut = any("/write/" in name and name in earlier and not earlier[name][-1].finished for name in doubts)
            may_cancel = ending or any(form in json.dumps(program) for form in ("race", "group"))
            assert doubts and (was_cut or may_cancel), story
        else:
            assert ending and ending in record.ended.payload["detail"], story
        replay = await asyncio.wait_for(replay_stored(self._engine.store, run_id), 30)
        assert replay.verdict == "identical", f"{replay}\n{story}"
        return events


def cuts(events):
    """An unknown outcome and its verdict share a commit, so no crash comes between them."""
    return [events[:n] for n in range(3, len(events)) if events[n - 1].envelope.get("reason") != "unknown"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("ending", [None, "by its caller", "timed out"])
async def test_a_program_recovers_from_any_event_and_replays(serve, monkeypatch, seed, ending):
    monkeypatch.setattr("agentlog.engine.python.run.SHORT_SLEEP_SECONDS", (programs.PAUSE_MS - 10) / 1000)
    monkeypatch.setattr("agentlog.engine.python.order.SLACK_SECONDS", 10)
    random = Random(f"{seed} {ending}")
    program = programs.generated(random)
    inner = {"name": "inner", "kind": "python", "function": "tests.python.programs:handle"}
    timeout = random.uniform(0.003, 0.03) if ending == "timed out" else 60
    server = await serve(offering(inner | {"name": "bot", "uses": ["inner"], "timeout": timeout}, inner))
    example = await (await server.partner()).call("bot", '["now"]')
    runs = Runs(server.engine, (await server.events(example["runId"]))[0])

    run_id = await runs.start(program)
    if ending == "by its caller":
        await runs.cancel_after(run_id, random.randint(3, 14))
    events = await runs.check(program, run_id, [], ending)

    async def recover(before):
        await runs.check(program, await runs.start(program, before), before, ending)

    await asyncio.gather(*map(recover, cuts(events)))
