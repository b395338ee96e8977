"""Cancelling a run. A request for one that another node drives goes through a stream that all nodes follow."""

import asyncio
import logging

from agentlog.engine.driver import Driver
from agentlog.engine.records import load_record
from agentlog.errors import Code, Refused, Unavailable
from agentlog.log.appender import Conflict
from agentlog.log.events import Detail
from agentlog.log.events.runs import CANCELLATION_REQUESTED, CANCELLATIONS, Cancellation
from agentlog.log.runs import find_run
from agentlog.log.store import Store

logger = logging.getLogger(__name__)

RECENT_CANCELLATIONS = 1000


class Cancellations:
    def __init__(self, store: Store, driver: Driver) -> None:
        self._store, self._driver = store, driver
        self.recent: dict[str, str] = {}  # the detail of each request by its run, which may yet become this node's
        self._seen = 0  # the `seq` of the last request that was there at the start
        self._announcing = asyncio.Lock()

    async def load_recent(self) -> None:
        last = await self._store.last(CANCELLATIONS)
        async for event in self._store.events(CANCELLATIONS, max(0, last.seq - RECENT_CANCELLATIONS) if last else 0):
            self.recent[event.envelope["run"]], self._seen = event.payload["detail"], event.seq

    async def cancel(self, run_id: str, detail: str, actor: str | None = None) -> None:
        """Ask for a run to stop, wherever it is. When this returns, the request is on disk."""
        run = await find_run(self._store, run_id)
        is_stopped = await self._cancel_here(run_id, detail)
        if not is_stopped or (run and run.is_unfinished):
            await self.announce(run_id, detail, actor)

    async def announce(self, run_id: str, detail: str, actor: str | None = None) -> None:
        request = Cancellation(run=run_id, actor=actor) if actor else Cancellation(run=run_id)
        async with self._announcing:  # or each of a burst would be refused once for every other
            await self._store.record(CANCELLATIONS, CANCELLATION_REQUESTED, request, Detail(detail=detail))

    async def follow(self) -> None:
        async for event in self._store.follow(CANCELLATIONS, self._seen):
            run_id, detail = event.envelope["run"], event.payload["detail"]
            self.recent[run_id] = detail
            if len(self.recent) > RECENT_CANCELLATIONS:
                del self.recent[next(iter(self.recent))]
            try:
                await self._cancel_here(run_id, detail)  # it may have paused since it was seen running
            except Unavailable:
                pass  # a run that the store's failure has dropped is stopped when it is recovered
            except Exception:
                logger.exception("the run cannot be cancelled", extra={"run_id": run_id})

    async def _cancel_here(self, run_id: str, detail: str) -> bool:
        """False if the run is going, and not on this node. Only what is on disk decides."""
        while True:
            if journal := self._driver.journals.get(run_id):
                if not journal.record.paused:
                    journal.stop(Code.EXECUTION_CANCELLED, detail)
                try:
                    await journal.appender.durable()
                except Unavailable:
                    raise
                except (Conflict, Refused):  # the run's start or resumption was refused, and the verdict with it
                    continue
                if not journal.record.paused:
                    return True
            record = await load_record(self._store, run_id)
            if not record or record.ended:
                return True
            if not record.paused:
                return False
            if await self._driver.close(record, Code.EXECUTION_CANCELLED, detail):
                return True
