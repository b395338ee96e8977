"""Replay: the real engine over a run's record. No step acts, so it needs no network, no keys and no time."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import orjson

from agentlog.audit.abridging import Abridger
from agentlog.audit.chain import counted
from agentlog.audit.source import Source
from agentlog.catalog.setup import Setup
from agentlog.differences import difference
from agentlog.engine.agents import AgentSteps
from agentlog.engine.execution import Conclusion, execute
from agentlog.engine.journal import ReplayJournal
from agentlog.engine.records import load_record
from agentlog.engine.steps import Paused
from agentlog.errors import UserError
from agentlog.log.events import Json
from agentlog.log.events.runs import METERED, Result
from agentlog.log.store import Store
from agentlog.projections.memory import Abridged
from agentlog.projections.record import Record
from agentlog.projections.requests import exact_request

Redefinition = Callable[[Record, Setup], Setup]  # raises `UserError` if the run could not be set up at all


@dataclass
class Replay:
    run_id: str
    verdict: Literal["identical", "diverged", "erased", "altered", "not_loaded"]  # the last two only among many
    summary: str
    step: str | None = None  # the first that differs
    diff: list[str] = field(default_factory=list)


async def replay(source: Source, redefine: Redefinition | None = None) -> Replay:
    record = source.record
    if record.erased:
        return Replay(record.id, "erased", "The run has been erased.")
    setup = Setup.restore(record.accepted.payload["setup"])
    if source.lost and (await _replay(source, setup)).verdict == "diverged":
        lost = ", ".join(map(str, source.lost))
        return Replay(record.id, "erased", f"Its requests held turn {lost} of its conversation, since erased.")
    try:
        setup = redefine(record, setup) if redefine else setup
    except UserError as error:
        return Replay(record.id, "diverged", f"It could not be run: {error}.")
    return await _replay(source, setup)


async def replay_stored(store: Store, run_id: str, redefine: Redefinition | None = None) -> Replay:
    record = await load_record(store, run_id)
    assert record
    return await replay(await replayable(store, record, redefine), redefine)


async def replayable(
    store: Store, record: Record, redefine: Redefinition | None, abridger: Abridger | None = None
) -> Source:
    """The run, with as much of its conversation as it sent, or would send once redefined.

    With an `abridger`, it may be good only for a verdict: a step that differs then has no `diff`.
    """
    if record.erased or record.accepted.envelope["turn"] == 1:
        return await Source.of(store, record)
    setups = [Setup.restore(record.accepted.payload["setup"])]
    if redefine:
        with suppress(UserError):  # whoever runs it will meet that again, and report it
            setups.append(redefine(record, setups[0]))
    abridged = await abridger.source(record, setups) if abridger else None
    return abridged or await Source.of(store, record, setups)


async def _replay(source: Source, setup: Setup) -> Replay:
    record, journal = source.record, ReplayJournal(source.record, is_offline=True)
    is_abridged = isinstance(source.memory, Abridged)
    conclusion = await execute(journal, AgentSteps(), setup, source.memory)

    def diverged(summary: str, step: str | None, was: object, now: object) -> Replay:
        diff = [] if step and is_abridged else difference(was, now, "recorded", "replayed")
        return Replay(record.id, "diverged", summary, step, diff)

    if journal.refusal:
        return Replay(record.id, "diverged", f"It cannot be replayed: {journal.refusal}.")
    changed = {name for name in journal.unanswered if name in record.steps and name not in journal.matched}
    # A run that was stopped, or is still going, has simply not come to the steps that its record lacks.
    new = [name for name in journal.unanswered if name not in record.steps and record.ended and not record.stopped]
    # In the order in which they began, the first step that was not answered cannot be the effect of another.
    for name, attempts in record.steps.items():
        is_taken = name in journal.matched or attempts[-1].started.envelope["kind"] == METERED
        if name in changed or not (is_taken or changed or new):
            was = None if is_abridged else exact_request(record, attempts[-1], source.memory)
            if name in changed:
                return diverged(f"Step {name} makes a different request.", name, was, journal.unanswered[name].body())
            return diverged(f"Step {name} is no longer taken.", name, was, None)
    for name in new:
        return diverged(
            f"Step {name} is new: the record has no answer to it.", name, None, journal.unanswered[name].body()
        )
    steps = counted(len(record.steps), "step")
    if record.status == "running" or record.is_woken:
        return Replay(record.id, "identical", f"The same {steps} so far. The run is unfinished.")
    was, now = _recorded_ending(record), _ending(record, conclusion)
    if record.stopped and "rounds" not in was:  # it was closed from outside, without its strategy's account
        now = {name: now.get(name) for name in was}
    if was != now:
        return diverged("Every step is the same, but the result differs.", None, was, now)
    ending = "the same answer" if record.status == "completed" else f"the same ending: {record.code or 'paused'}"
    return Replay(record.id, "identical", f"The same {steps}, and {ending}.")


def _recorded_ending(record: Record) -> Json:
    if record.ended:
        return _ending(record, Conclusion(record.code, record.ended.payload))
    assert record.paused
    return _ending(record, Paused(record.paused.envelope))


def _ending(record: Record, conclusion: Conclusion | Paused) -> Json:
    if isinstance(conclusion, Paused):
        return {"paused": conclusion.wait.get("hub", conclusion.wait["wait"])}
    result: Result = orjson.loads(orjson.dumps(conclusion.result))  # as it would be read back
    answer = {"answer": record.text(result["answer"])} if "answer" in result else {}
    return {"code": conclusion.code and conclusion.code.value, **record.expand(result), **answer}
