"""Erasing runs. The events stay, and so does every proof; what users and models wrote leaves every file and cache."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from agentlog.audit.erasure_plan import UNFINISHED, ErasurePlan, Scope, plan_erasure, runs_in
from agentlog.engine.team.history_file import import_streams, scrub_histories
from agentlog.engine.team.sessions import erase_spent_session
from agentlog.errors import Unavailable, UserError
from agentlog.log.appender import Conflict
from agentlog.log.event import DAY, now
from agentlog.log.events import Actor, Nothing
from agentlog.log.events.audit import ERASURE_COMPLETED, ERASURE_STARTED, ERASURES, STREAM_ERASED, Erasure
from agentlog.log.evidence import kept_runs
from agentlog.log.runs import RunRow
from agentlog.log.store import Store

logger = logging.getLogger(__name__)

BATCH = 64  # runs to a commit, so that calls are not kept waiting
SCRUB_TRIES, SCRUB_PAUSE = 3, 0.5
RETENTION = "operator:retention"


class Eraser:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._one_at_a_time = asyncio.Lock()
        self._retained_after = 0  # no run up to this position still has its text

    async def erase(self, scope: Scope, actor: str) -> ErasurePlan:
        async with self._one_at_a_time:
            plan = await plan_erasure(self._store, scope)
            runs = (run async for run, _ in runs_in(self._store, scope) if run.status not in UNFINISHED)
            imports = list(await import_streams(self._store)) if scope.imported_history else []
            plan.runs = await self._erase_all(runs, actor, imports)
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

    async def _erase_all(self, runs: AsyncIterator[RunRow], actor: str, imports: Sequence[str] = ()) -> int:
        await self._store.record(ERASURES, ERASURE_STARTED, Actor(actor=actor), Nothing())
        await self._blank(list(imports), actor)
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
