"""Erasing runs. The events stay, and so does every proof; what users and models wrote leaves every file and cache."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import orjson
from pydantic import model_validator

from app.catalog.fields import Definition
from app.engine.engine import ERASURES
from app.engine.history_file import scrub_histories
from app.engine.reading import load_record
from app.engine.sessions import erase_spent_session
from app.errors import Unavailable, UserError
from app.log.appender import Conflict
from app.log.event import DAY, now
from app.log.events import ERASURE_COMPLETED, STREAM_ERASED, Actor, Erasure, Nothing
from app.log.evidence import ERASURE_STARTED, forks, kept_runs, turns
from app.log.runs import RunRow, find_run
from app.log.store import Store
from app.projections.record import Record

logger = logging.getLogger(__name__)

BATCH = 64  # runs to a commit, so that calls are not kept waiting
SCRUB_TRIES, SCRUB_PAUSE = 3, 0.5
PASSAGES, PASSAGE_CHARS = 200, 12  # how much of a turn is looked for in later ones
UNFINISHED = ("running", "paused")
RETENTION = "operator:retention"


class Scope(Definition):
    """What to erase: one of these, by its id."""

    run: str | None = None
    conversation: str | None = None
    company: str | None = None

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if [self.run, self.conversation, self.company].count(None) != 2:
            raise ValueError("give one of run, conversation and company")
        return self


@dataclass
class LaterTurn:
    run_id: str
    turn: int
    quotes: bool  # it repeats a passage of the erased turn, word for word, and keeps it
    replayable: bool


@dataclass
class Plan:
    runs: int = 0  # forks too
    forks: list[str] = field(default_factory=list)  # they hold copies, so they go too
    unfinished: list[str] = field(default_factory=list)  # these are left as they are
    conversation: str | None = None
    later_turns: list[LaterTurn] = field(default_factory=list)


async def plan_erasure(store: Store, scope: Scope) -> Plan:
    """What erasing would do. Raises `UserError` if the scope names nothing, or one run that is unfinished."""
    plan = Plan()
    if scope.run is not None:
        run = await find_run(store, scope.run)
        if not run:
            raise UserError(f"there is no run {scope.run}")
        if run.status in UNFINISHED:
            raise UserError(f"run {run.id} is {run.status}: cancel it, or wait for its end")
        plan.conversation, plan.later_turns = run.conversation, await _later_turns(store, run)
    elif scope.conversation is not None and not await turns(store, scope.conversation):
        raise UserError(f"there is no conversation {scope.conversation}")
    elif scope.company is not None:
        entry = {"kind": "companies", "id": scope.company}.items()
        if not [event async for event in store.events("catalog") if entry <= event.envelope.items()]:
            raise UserError(f"there is no company {scope.company}")
    async for run, is_copy in _runs_in(store, scope):
        if run.status in UNFINISHED:
            plan.unfinished.append(run.id)
        else:
            plan.runs += 1
            plan.forks += [run.id] * is_copy
    return plan


class Eraser:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._one_at_a_time = asyncio.Lock()
        self._retained_after = 0  # no run up to this position still has its text

    async def erase(self, scope: Scope, actor: str) -> Plan:
        async with self._one_at_a_time:
            plan = await plan_erasure(self._store, scope)
            runs = (run async for run, _ in _runs_in(self._store, scope) if run.status not in UNFINISHED)
            plan.runs = await self._erase_all(runs, actor)
            return plan

    async def enforce_retention(self, days: float) -> None:
        """Erase the runs that ended longer ago than that."""
        cutoff = now() - int(days * DAY)
        async with self._one_at_a_time:
            if first := await anext(kept_runs(self._store, after=self._retained_after), None):
                self._retained_after = first.position - 1

            def expired() -> AsyncIterator[RunRow]:
                old = kept_runs(self._store, after=self._retained_after, before=cutoff)
                return (run async for run in old if run.status not in UNFINISHED and (run.finished_at or 0) < cutoff)

            if await anext(expired(), None):
                await self._erase_all(expired(), RETENTION)

    async def finish_interrupted(self) -> None:
        """An erasure that was cut short may have left copies of the runs that it had got to."""
        async with self._one_at_a_time:
            if (last := await self._store.last(ERASURES)) and ERASURE_STARTED.matches(last):
                logger.warning("an erasure was interrupted: repeat it, unless it was for retention")
                await self._complete(last.envelope["actor"], 0)

    async def _erase_all(self, runs: AsyncIterator[RunRow], actor: str) -> int:
        await self._store.record(ERASURES, ERASURE_STARTED, Actor(actor=actor), Nothing())
        count, batch = 0, []
        async for run in runs:
            batch.append(run.id)
            if len(batch) == BATCH:
                count, batch = count + await self._blank(batch, actor), []
        count += await self._blank(batch, actor)
        await self._complete(actor, count)
        return count

    async def _blank(self, run_ids: list[str], actor: str) -> int:
        async def blank(run_id: str) -> bool:
            last = await self._store.last(run_id)
            if not last or last.type == STREAM_ERASED.name:
                return False
            appender = self._store.appender(run_id, last)
            appender.append(STREAM_ERASED, Actor(actor=actor), Nothing())
            try:
                await appender.durable()
            except Conflict:  # nothing else follows a run's end, so another node has erased it
                return False
            return True

        count = sum(await asyncio.gather(*map(blank, run_ids)))
        starts = [start for run_id in run_ids for start in await self._store.read(run_id, limit=1)]
        for session in {start.envelope["session"] for start in starts if "session" in start.envelope}:
            await erase_spent_session(self._store, session, actor)
        return count

    async def _complete(self, actor: str, runs: int) -> None:
        await self._scrub()
        await scrub_histories(self._store)
        await self._store.record(ERASURES, ERASURE_COMPLETED, Erasure(actor=actor, runs=runs), Nothing())

    async def _scrub(self) -> None:
        for _ in range(SCRUB_TRIES):
            with suppress(Unavailable):
                return await self._store.scrub()
            await asyncio.sleep(SCRUB_PAUSE)
        raise UserError(
            "the text can no longer be read, but the database's files may still hold it: "
            "close whatever else has a transaction open on the database, and erase again"
        )


async def _runs_in(store: Store, scope: Scope) -> AsyncIterator[tuple[RunRow, bool]]:
    """The runs that still have their text, each with whether it is only here as a copy of another's."""
    one = await find_run(store, scope.run) if scope.run else None
    remembered = bool(one and one.status == "completed" and not one.erased)  # so forks of later turns copied it

    def holds_text(run: RunRow) -> bool:
        if one:
            return run.id == one.id or (remembered and run.conversation == one.conversation and run.turn > one.turn)
        return run.conversation == scope.conversation or (scope.company is not None and run.company == scope.company)

    copies = set()
    for fork, envelope in await forks(store):  # first, so that an interrupted erasure can still find them
        parent = await find_run(store, orjson.loads(envelope)["parent"])
        if parent and (parent.id in copies or holds_text(parent)):
            copies.add(fork.id)
            if not fork.erased:
                yield fork, True
    if scope.company is not None:
        async for run in kept_runs(store, company=scope.company):
            yield run, False
    else:
        for run in [one] if one else await turns(store, scope.conversation or ""):
            if not run.erased:
                yield run, False


async def _later_turns(store: Store, run: RunRow) -> list[LaterTurn]:
    """Those that erasing this turn would affect, or would leave its words in."""
    record = await load_record(store, run.id)
    if not record or record.erased or run.status != "completed":
        return []
    said = f"{record.accepted.payload['text']}\n{record.answer}"
    sentences = dict.fromkeys(sentence.strip() for sentence in re.split(r"[\n。！？]|[.!?](?:\s|$)", said))
    passages = [text for text in sentences if len(text.encode()) >= PASSAGE_CHARS][:PASSAGES]
    affected, newer = [], 0  # how many remembered messages are newer than this turn's
    for turn in await turns(store, run.conversation):
        if turn.turn > run.turn and not turn.erased and (later := await load_record(store, turn.id)):
            quotes = any(passage in e.payload["text"] for e in later.texts.values() for passage in passages)
            saw_it = _most_remembered(later) > newer
            if quotes or saw_it:
                affected.append(LaterTurn(turn.id, turn.turn, quotes, not saw_it))
            newer += 2 * (turn.status == "completed")
            await asyncio.sleep(0)
    return affected


def _most_remembered(record: Record) -> int:
    requests = (attempts[-1].started.payload["request"] for attempts in record.steps.values())
    return int(max((request.get("memory", 0) for request in requests), default=0))
