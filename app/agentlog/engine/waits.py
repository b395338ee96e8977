"""Ending the waits whose time has come. A waiting run is only a row with a deadline, so any node can end its wait."""

import asyncio
import logging

from agentlog import limits
from agentlog.engine.admission import Admissions
from agentlog.engine.driver import Driver
from agentlog.engine.records import load_record
from agentlog.errors import Code, Refused
from agentlog.log.appender import Conflict
from agentlog.log.event import now
from agentlog.log.store import PAGE, Store
from agentlog.log.waits import due_waits

logger = logging.getLogger(__name__)


class Waits:
    def __init__(self, store: Store, driver: Driver, admissions: Admissions) -> None:
        self._store, self._driver, self._admissions = store, driver, admissions

    async def end_due(self) -> None:
        deadline, after = now(), None
        while page := await due_waits(self._store, deadline, PAGE, after):
            await asyncio.gather(*(self._end(run_id) for _, run_id in page))
            after = page[-1]

    async def _end(self, run_id: str) -> None:
        """A run that waited for its caller fails. Any other goes on, and its step decides what the deadline means."""
        try:
            record = await load_record(self._store, run_id)
            if not (record and record.paused and record.paused.envelope["until"] <= now()):
                return
            if record.needs_caller:
                await self._driver.close(record, Code.EXECUTION_FAILED, f"paused for {limits.PAUSE_DAYS} days")
            elif record.origin.kind == "fork":  # what it may reuse and write was known only to its driver
                await self._driver.close(record, Code.EXECUTION_FAILED, "a fork cannot wait")
            else:
                await self._admissions.resume(record)
        except (Conflict, Refused):
            pass  # another node was quicker; or there is no room or no store now, and it is still due next time
        except Exception:
            logger.exception("the run's wait cannot be ended", extra={"run_id": run_id})
