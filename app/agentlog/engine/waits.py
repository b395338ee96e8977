"""Ending the waits whose time has come. A waiting run is only a row with a deadline, so any node can end its wait."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from agentlog import limits
from agentlog.engine.admission import Admissions, MakeJournal
from agentlog.engine.decisions import Decisions
from agentlog.engine.driver import Driver
from agentlog.engine.records import load_record
from agentlog.errors import Code, Refused
from agentlog.log.appender import Conflict
from agentlog.log.event import now
from agentlog.log.store import Store
from agentlog.log.waits import due_waits
from agentlog.projections.record import Record

logger = logging.getLogger(__name__)

WOKEN_AT_ONCE = 32  # they share a commit, but also one pass of the event loop, which all other work waits for

ForkJournal = Callable[[Record], Awaitable[MakeJournal | None]]


class Waits:
    def __init__(self, store: Store, driver: Driver, admissions: Admissions, decisions: Decisions) -> None:
        self._store, self._driver, self._admissions, self._decisions = store, driver, admissions, decisions
        self.fork_journal: ForkJournal  # forks are a layer up: the runtime sets it

    async def end_due(self) -> None:
        deadline, after = now(), None
        while page := await due_waits(self._store, deadline, WOKEN_AT_ONCE, after):
            await asyncio.gather(*(self.end(run_id) for _, run_id in page))
            after = page[-1]

    async def end(self, run_id: str) -> None:
        """A run that waited for its caller fails. Any other goes on, and its step decides what the deadline means."""
        try:
            record = await load_record(self._store, run_id)
            if not (record and record.paused):
                return
            is_late = record.paused.envelope["until"] <= now()
            if record.needs_caller:
                if is_late:
                    await self._driver.close(record, Code.EXECUTION_FAILED, f"paused for {limits.PAUSE_DAYS} days")
            elif is_late or record.is_woken:
                await self._decisions.expire(record)
                await self._resume(record)
        except (Conflict, Refused):
            pass  # another node was quicker; or there is no room or no store now, and it is still due next time
        except Exception:
            logger.exception("the run's wait cannot be ended", extra={"run_id": run_id})

    async def _resume(self, record: Record) -> None:
        if record.origin.kind != "fork":
            await self._admissions.resume(record)
        elif journal := await self.fork_journal(record):
            await self._admissions.resume(record, journal)
        else:
            detail = "the fork waited, and its parent is not in this log, or has been erased or altered"
            await self._driver.close(record, Code.EXECUTION_FAILED, detail)
