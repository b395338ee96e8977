"""Erasing runs. The events stay, and so does every proof; what users and models wrote leaves every file and cache."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial

from agentlog.audit.erasure_forks import leftover_forks
from agentlog.audit.erasure_in_use import TurnsInUse
from agentlog.audit.erasure_later_turns import Finder
from agentlog.audit.erasure_plan import ErasurePlan, PlanChanged, Scope, plan_erasure, runs_in
from agentlog.audit.holds import holds_lifted
from agentlog.audit.reasons import recorded_reason
from agentlog.engine.team.history_file import import_streams, scrub_histories
from agentlog.engine.team.sessions import erase_session_if_empty
from agentlog.errors import StillRead, Unavailable, UserError
from agentlog.log.appender import Conflict
from agentlog.log.event import DAY, AnyEvent, now
from agentlog.log.events import Actor, Nothing
from agentlog.log.events.audit import (
    ERASURE_COMPLETED,
    ERASURE_LISTED,
    ERASURE_STARTED,
    ERASURES,
    STREAM_ERASED,
    ErasedRuns,
    Erasure,
    Reasoned,
)
from agentlog.log.events.decisions import relay_stream
from agentlog.log.events.sessions import SESSION_STREAMS
from agentlog.log.evidence import erased_streams, kept_runs, row_at
from agentlog.log.holds import has_holds, is_held
from agentlog.log.runs import RunRow, find_run
from agentlog.log.search import each_run
from agentlog.log.store import Store

logger = logging.getLogger(__name__)

RUNS_PER_COMMIT = 64  # few, so that calls are not kept waiting
RUNS_PER_LIST = 1000
SCRUB_TRIES, SCRUB_PAUSE = 3, 0.5
RETENTION_ACTOR, LEFTOVERS_ACTOR = "operator:retention", "operator:leftover-forks"
LONGEST_RETENTION_INTERVAL = 3600.0
LEFTOVERS_SECONDS = 1.0  # between looks at a running fork that holds erased text


class Eraser:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = asyncio.Lock()
        self._erased_until = 0  # every run up to this position is erased, so retention need not look at them

    async def erase(self, scope: Scope, actor: str, find: Finder | None = None) -> ErasurePlan:
        """Without `find`, the scope's filters must need neither the master key nor the catalog."""
        store, find = self._store, find or partial(each_run, self._store)
        async with self._lock:
            going: set[int] | None = None if scope.previewed is None else set()
            plan = await plan_erasure(store, scope, find, going)
            if scope.previewed not in (None, plan.digest):
                raise PlanChanged

            async def runs() -> AsyncIterator[RunRow]:
                async for run in runs_in(store, scope, find):
                    if going is None or run.position in going:
                        yield run
                for fork_id in plan.forks:
                    if fork := await find_run(store, fork_id):
                        yield fork

            imports = list(await import_streams(store)) if scope.imported_history else []
            reason = recorded_reason(scope.reason, scope.subject)
            in_use: set[str] = set()  # a turn may have begun since the plan was made
            plan.runs = await self._erase_all(self._erasable(runs(), in_use.add), actor, imports, reason)
            plan.unfinished += sorted(in_use.difference(plan.unfinished))
            if await has_holds(store):  # one may have been placed meanwhile
                plan.held = sorted({*plan.held, *(await plan_erasure(store, scope, find)).held})
            return plan

    async def erase_leftovers(self) -> None:
        """Erase the forks that a hold had kept while their sources were erased."""
        async with self._lock:
            if await anext(self._finished_leftovers(), None):
                await self._erase_all(self._finished_leftovers(), LEFTOVERS_ACTOR)

    async def _erasable(
        self, runs: AsyncIterator[RunRow], on_in_use: Callable[[str], None] = lambda run_id: None
    ) -> AsyncIterator[RunRow]:
        may_be_held, in_use = await has_holds(self._store), TurnsInUse(self._store)
        async for run in runs:
            if run.erased or run.is_unfinished or (may_be_held and await is_held(self._store, run.id)):
                continue
            if await in_use.user_of(run):
                on_in_use(run.id)
            else:
                yield run

    async def enforce_retention(self, days: float) -> None:
        """Erase the runs that ended longer ago than that."""
        cutoff = now() - int(days * DAY)
        async with self._lock:
            if first := await anext(kept_runs(self._store, after=self._erased_until), None):
                self._erased_until = first.position - 1

            def expired() -> AsyncIterator[RunRow]:
                old = kept_runs(self._store, after=self._erased_until, before=cutoff)
                return self._erasable(run async for run in old if (run.finished_at or 0) < cutoff)

            if await anext(expired(), None):
                await self._erase_all(expired(), RETENTION_ACTOR)

    async def keep_retention(self, current_days: Callable[[], float | None]) -> None:
        """Enforce the period that is in force at each turn, since another node may change it."""
        while True:
            interval = LONGEST_RETENTION_INTERVAL
            if days := current_days():
                await self.enforce_retention(days)
                interval = min(interval, max(0.1, days * 86400 / 10))
            await asyncio.sleep(interval)

    async def repeat(self, streams: Sequence[str], actor: str) -> int:
        """Erase what another copy of this log has erased. Its runs must have ended here, and its sessions be closed.

        No hold covered them there when they were erased, so none keeps them here.
        """

        async def runs() -> AsyncIterator[RunRow]:
            for stream in streams:
                if run := await find_run(self._store, stream):
                    yield run

        async with self._lock:
            imports = await import_streams(self._store)
            others = [stream for stream in streams if stream in imports or stream.startswith(SESSION_STREAMS)]
            is_blocked = any([await is_held(self._store, stream) for stream in streams])
            around = holds_lifted(self._store, actor) if is_blocked else nullcontext()
            return await self._erase_all(runs(), actor, others, around=around)

    async def keep_erasing_leftovers(self) -> None:
        """Erase each fork that was running when its source was erased, on any node, as soon as it ends."""
        await self._store.next(ERASURES, 0)
        while True:
            async with self._lock:
                last = await self._store.last(ERASURES)
                running = [fork.is_unfinished async for fork in leftover_forks(self._store)]
                if not all(running):
                    await self._erase_all(self._finished_leftovers(), LEFTOVERS_ACTOR)
            if any(running):
                await asyncio.sleep(LEFTOVERS_SECONDS)
            else:
                await self._next_completion(last.seq if last else 0)

    async def _next_completion(self, after: int) -> None:
        async for event in self._store.follow(ERASURES, after):
            if ERASURE_COMPLETED.matches(event):
                return

    async def finish_interrupted(self) -> None:
        """Scrub the files after an erasure that a crash cut short: they may still hold the text that it had erased."""
        async with self._lock:
            last = await self._store.last(ERASURES)
            while last and last.type == ERASURE_LISTED.name:
                (last,) = await self._store.read(ERASURES, last.seq - 2, 1)
            if last and ERASURE_STARTED.matches(last):
                logger.warning("an erasure was interrupted: repeat it, unless it was for retention")
                await self._complete(last, 0)

    async def _erase_all(
        self,
        runs: AsyncIterator[RunRow],
        actor: str,
        other_streams: Sequence[str] = (),
        reason: Reasoned | None = None,
        around: AbstractAsyncContextManager[object] | None = None,
    ) -> int:
        """Erase these, and then every finished fork that holds a copy of any erased run.

        `around` is entered for `runs` alone, so holds that it lifts are back in force for the forks.
        """
        started = await self._store.record(ERASURES, ERASURE_STARTED, Actor(actor=actor), reason or {})
        await self._erase_streams(list(other_streams), actor)
        async with around or nullcontext():
            count = await self._erase_runs(runs, actor)
        count += await self._erase_runs(self._finished_leftovers(), actor)
        await self._complete(started, count)
        return count

    def _finished_leftovers(self) -> AsyncIterator[RunRow]:
        return (fork async for fork in leftover_forks(self._store) if not fork.is_unfinished)

    async def _erase_runs(self, runs: AsyncIterator[RunRow], actor: str) -> int:
        count, batch = 0, []
        async for run in runs:
            batch.append(run.id)
            if len(batch) == RUNS_PER_COMMIT:
                count += await self._erase_streams(batch, actor)
                batch = []
        return count + await self._erase_streams(batch, actor)

    async def _erase_streams(self, run_ids: list[str], actor: str) -> int:
        async def erase_stream(run_id: str) -> bool:
            last = await self._store.last(run_id)
            if not last or last.type == STREAM_ERASED.name:
                return False
            appender = self._store.appender(run_id, last)
            appender.append(STREAM_ERASED, Actor(actor=actor), Nothing())
            try:
                await appender.durable()
            except Conflict:  # it is held, another node has erased it, or a review has been added
                return not await is_held(self._store, run_id) and await erase_stream(run_id)
            return True

        await asyncio.gather(*(erase_stream(relay_stream(run_id)) for run_id in run_ids))
        count = sum(await asyncio.gather(*map(erase_stream, run_ids)))
        starts = [start for run_id in run_ids for start in await self._store.read(run_id, limit=1)]
        for session in {start.envelope["session"] for start in starts if "session" in start.envelope}:
            await erase_session_if_empty(self._store, session, actor)
        return count

    async def _complete(self, started: AnyEvent, runs: int) -> None:
        await self._scrub()
        await scrub_histories(self._store)
        actor, run_ids = started.envelope["actor"], await self._list_runs(started)
        await self._store.record(
            ERASURES, ERASURE_COMPLETED, Erasure(actor=actor, runs=runs, run_ids=run_ids), Nothing()
        )

    async def _list_runs(self, started: AnyEvent) -> list[str]:
        """Name the erased runs on the record, and return the last few. They are read back, so a crash loses none."""
        actor, start = started.envelope["actor"], await row_at(self._store, ERASURES, started.seq)
        assert start
        run_ids: list[str] = []
        async for stream in erased_streams(self._store, start.position, actor):
            if len(run_ids) == RUNS_PER_LIST:
                await self._store.record(ERASURES, ERASURE_LISTED, ErasedRuns(actor=actor, run_ids=run_ids), Nothing())
                run_ids = []
            if "/" not in stream:  # only a run's stream has no slash in its name
                run_ids.append(stream)
        return run_ids

    async def _scrub(self) -> None:
        """A store that is down raises `Unavailable`, so that callers know to send the erasure again."""

        async def scrub() -> None:
            await self._store.index.purge()
            await self._store.scrub()

        for _ in range(SCRUB_TRIES - 1):
            with suppress(Unavailable):
                return await scrub()
            await asyncio.sleep(SCRUB_PAUSE)
        try:
            await scrub()
        except StillRead:
            raise UserError(
                "the text can no longer be read, but the database's files may still hold it: "
                "close whatever else has a transaction open on the database, and erase again"
            ) from None
