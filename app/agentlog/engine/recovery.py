"""Picking up runs that nobody is driving: after a crash, a failure of the store, or the death of another node."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from agentlog import limits
from agentlog.catalog.setup import Setup
from agentlog.engine.cancellations import Cancellations
from agentlog.engine.driver import Driver
from agentlog.engine.live import LiveJournal
from agentlog.engine.records import load_record
from agentlog.engine.run import together
from agentlog.errors import Code, Unavailable
from agentlog.log.events import Nothing
from agentlog.log.events.audit import BACKUP_RESTORED, BACKUP_TAKEN, LOG
from agentlog.log.events.runs import RUN_HANDED_OVER, RUN_RECOVERED, Progress
from agentlog.log.runs import unfinished_runs
from agentlog.log.store import Store
from agentlog.projections.record import Record

logger = logging.getLogger(__name__)

RECOVERED_AT_ONCE = 64  # their reads share a trip to the database, which on a busy node is slow


class Recovery:
    def __init__(self, store: Store, driver: Driver, cancellations: Cancellations) -> None:
        self._store, self._driver, self._cancellations = store, driver, cancellations
        self.adopting = True  # a node that is stopping leaves other nodes' runs to one that will stay

    async def at_start(self) -> None:
        marker = await self._store.last(LOG)
        if marker and BACKUP_TAKEN.matches(marker):
            await self.end_restored_runs()
        await self._cancellations.load_recent()
        await self.recover()

    async def end_restored_runs(self) -> None:
        for run in await unfinished_runs(self._store):
            if (record := await load_record(self._store, run.id)) and not record.ended:
                detail = "restored from a backup; the original may have gone on"
                await self._driver.close(record, Code.OUTCOME_UNKNOWN, detail)
        await self._store.record(LOG, BACKUP_RESTORED, Nothing(), Nothing())

    async def recover(self) -> None:
        await self._store.flush()
        orphans = [run_id for run_id in await self._store.adopt() if run_id not in self._driver.journals]
        for start in range(0, len(orphans), RECOVERED_AT_ONCE):
            await together(map(self._recover_if_readable, orphans[start : start + RECOVERED_AT_ONCE]))

    async def _recover_if_readable(self, run_id: str) -> None:
        try:
            await self._recover(run_id)
        except Unavailable:
            raise
        except Exception:  # one damaged run must not keep the others, or the server, from going on
            logger.exception("the run's record cannot be read", extra={"run_id": run_id})

    async def _recover(self, run_id: str) -> None:
        driver = self._driver
        record = None if run_id in driver.journals else await load_record(self._store, run_id)
        if not record or record.status != "running" or run_id in driver.journals:
            return
        if record.origin.kind == "fork":  # what it may reuse and write was known only to its driver
            await driver.close(record, Code.EXECUTION_FAILED, "the fork was interrupted")
            return
        if record.recoveries >= limits.RECOVERIES and await self._crashes(record) > limits.RECOVERIES:
            await driver.close(record, Code.EXECUTION_FAILED, f"gave up after {record.recoveries} recoveries")
            return
        try:
            setup = Setup.restore(record.accepted.payload["setup"])
        except Exception:  # left running, it would hold its slot, its clients and its conversation for ever
            await driver.close(
                record, Code.EXECUTION_FAILED, "the definitions that it was accepted with cannot be read"
            )
            raise
        journal = driver.journal(record, self._store.appender(run_id, record.last), setup.budget)
        driver.start(journal, setup, partial(self._note_recovery, journal))
        if run_id in self._cancellations.recent:
            journal.stop(Code.EXECUTION_CANCELLED, self._cancellations.recent[run_id])

    async def hand_over(self, records: list[Record]) -> None:
        """Note the runs that this server leaves unfinished as it stops."""

        async def note(record: Record) -> None:
            with suppress(Unavailable):
                progress = Progress(seq=record.last.seq)
                await self._store.record(f"handover/{record.id}", RUN_HANDED_OVER, progress, Nothing())

        if self._store.available:
            await asyncio.gather(*(note(record) for record in records if record.status == "running"))

    async def _crashes(self, record: Record) -> int:
        """How often the run was interrupted since a step last finished, this time included, other than by a stop."""
        handovers = {event.envelope["seq"] async for event in self._store.events(f"handover/{record.id}")}
        last_finished = max(record.texts)
        return record.recoveries + 1 - sum(seq >= last_finished for seq in handovers)

    @staticmethod
    def _note_recovery(journal: LiveJournal) -> None:
        logger.warning("recovering the run")
        journal.append(RUN_RECOVERED, Nothing(), Nothing())
        journal.close_open_steps()

    async def keep_recovering(self) -> None:
        dropped = self._driver.dropped
        while True:
            await dropped.wait()
            await asyncio.sleep(0.5)
            dropped.clear()
            try:
                await self.recover()
            except Exception as error:
                dropped.set()  # so that it is tried again, here or by the restarted job
                if not isinstance(error, Unavailable):
                    raise

    async def watch_for_orphans(self) -> None:
        while True:
            await self._store.wait_for_orphans()
            if self.adopting:
                self._driver.dropped.set()
