"""Erasing runs. The events stay, and so does every proof; what users and models wrote leaves every file and cache."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from agentlog.audit.erasure_plan import UNFINISHED, ErasurePlan, Scope, plan_erasure, runs_in
from agentlog.engine.team.history_file import import_streams, scrub_histories
from agentlog.engine.team.sessions import erase_session_if_empty
from agentlog.errors import Unavailable, UserError
from agentlog.log.appender import Conflict
from agentlog.log.event import DAY, now
from agentlog.log.events import Actor, Nothing
from agentlog.log.events.audit import ERASURE_COMPLETED, ERASURE_STARTED, ERASURES, STREAM_ERASED, Erasure
from agentlog.log.evidence import kept_runs
from agentlog.log.runs import RunRow
from agentlog.log.store import Store

logger = logging.getLogger(__name__)

RUNS_PER_COMMIT = 64  # few, so that calls are not kept waiting
SCRUB_TRIES, SCRUB_PAUSE = 3, 0.5
RETENTION_ACTOR = "operator:retention"


class Eraser:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = asyncio.Lock()
        self._erased_until = 0  # every run up to this position is erased, so retention need not look at them

    async def erase(self, scope: Scope, actor: str) -> ErasurePlan:
        async with self._lock:
            plan = await plan_erasure(self._store, scope)
            runs = (run async for run, _ in runs_in(self._store, scope) if run.status not in UNFINISHED)
            imports = list(await import_streams(self._store)) if scope.imported_history else []
            plan.runs = await self._erase_all(runs, actor, imports)
            return plan

    async def enforce_retention(self, days: float) -> None:
        """Erase the runs that ended longer ago than that."""
        cutoff = now() - int(days * DAY)
        async with self._lock:
            if first := await anext(kept_runs(self._store, after=self._erased_until), None):
                self._erased_until = first.position - 1

            def expired() -> AsyncIterator[RunRow]:
                old = kept_runs(self._store, after=self._erased_until, before=cutoff)
                return (run async for run in old if run.status not in UNFINISHED and (run.finished_at or 0) < cutoff)

            if await anext(expired(), None):
                await self._erase_all(expired(), RETENTION_ACTOR)

    async def finish_interrupted(self) -> None:
        """Scrub the files after an erasure that a crash cut short: they may still hold the text that it had erased."""
        async with self._lock:
            if (last := await self._store.last(ERASURES)) and ERASURE_STARTED.matches(last):
                logger.warning("an erasure was interrupted: repeat it, unless it was for retention")
                await self._complete(last.envelope["actor"], 0)

    async def _erase_all(self, runs: AsyncIterator[RunRow], actor: str, imports: Sequence[str] = ()) -> int:
        await self._store.record(ERASURES, ERASURE_STARTED, Actor(actor=actor), Nothing())
        await self._erase_streams(list(imports), actor)
        count, batch = 0, []
        async for run in runs:
            batch.append(run.id)
            if len(batch) == RUNS_PER_COMMIT:
                count += await self._erase_streams(batch, actor)
                batch = []
        count += await self._erase_streams(batch, actor)
        await self._complete(actor, count)
        return count

    async def _erase_streams(self, run_ids: list[str], actor: str) -> int:
        async def erase_stream(run_id: str) -> bool:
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

        count = sum(await asyncio.gather(*map(erase_stream, run_ids)))
        starts = [start for run_id in run_ids for start in await self._store.read(run_id, limit=1)]
        for session in {start.envelope["session"] for start in starts if "session" in start.envelope}:
            await erase_session_if_empty(self._store, session, actor)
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
