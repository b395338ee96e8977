"""The follower: it reads the log behind the commits, and keeps the reports.

Each report has a position in the table `reports`. New rows and the new position are committed together, and only if
the position has not moved meanwhile. So each event counts exactly once, whichever nodes follow and whenever they die.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import orjson

from agentlog.errors import Unavailable
from agentlog.log.migrations import FORMAT_VERSION
from agentlog.log.reports import REPORTS, Report, Values

if TYPE_CHECKING:
    from agentlog.log.store import Store

PAGE = 4096  # positions that are folded in one turn of the event loop
STRIDE = 16 * PAGE  # positions that one commit covers at most
WORTH_A_ROUND = 2048  # positions; a reader of a report folds this many in a few milliseconds
REST_SECONDS = 1.0  # between rounds, so that a busy log pays for few commits


class Follower:
    def __init__(self, store: "Store") -> None:
        self._store = store
        self._locks = {report.table: asyncio.Lock() for report in REPORTS}
        self._grown = asyncio.Event()
        self.after_round: list[Callable[[], object]] = []

    def wake(self) -> None:
        """The log has grown, here or on another node."""
        self._grown.set()
        self._store.index.grown.set()

    async def run(self) -> None:
        """Keep every report current, for ever. While the log does not grow, it does nothing."""
        if self._store.format < FORMAT_VERSION:  # it was opened only to sign, and its tables are not today's
            return
        async with asyncio.TaskGroup() as tasks:  # apart, so that the sums stay current while the index gives way
            tasks.create_task(self._store.index.keep_current())
            await self._keep_reports_current()

    async def _keep_reports_current(self) -> None:
        """A log that grows slowly is left until it has `WORTH_A_ROUND` new events, or is quiet."""
        seen = stored = 0
        while True:
            self._grown.clear()
            try:
                before, seen = seen, await self._store.settled()
                if seen == before or seen - stored >= WORTH_A_ROUND:
                    await self.catch_up(*REPORTS)
                    stored = seen
                else:
                    self._grown.set()
            except Unavailable:
                self._grown.set()
            for listener in self.after_round:
                listener()
            await asyncio.sleep(REST_SECONDS)
            await self._grown.wait()

    async def catch_up(self, *reports: Report) -> None:
        """Store the rows of every event that has been committed so far."""
        settled = await self._store.settled()
        for report in reports:
            async with self._locks[report.table]:
                while await self._advance(report, settled):
                    pass

    async def read(self, report: Report, sql: str, *params: object) -> tuple[list[Values], list[Values]]:
        """The result of a query on a report's table, and the report's rows for the events that the table lacks.

        Together they cover every event that was committed before the call, also on a store that is open only for
        reading, or whose disk is full. The first column of the query must never be NULL.
        """
        store = self._store
        if store.format == 1:  # where triggers keep the tables, in the commit
            return list(await store.query(sql, *params)), []
        return (await self.snapshot(report, sql, *params))[:2]

    async def unstored(self, report: Report) -> list[Values]:
        """The report's rows that its table lacks. A store of format 1 has no such table."""
        if self._store.format == 1:
            return await self.fold(report, 0, await self._store.settled())
        return (await self.snapshot(report, "SELECT NULL"))[1]

    async def snapshot(self, report: Report, sql: str, *params: object) -> tuple[list[Values], list[Values], int]:
        """As `read`, with the position up to which the rows reach."""
        store = self._store
        settled = await store.settled()
        if store.writable and settled - (await self._progress(report))[0] > STRIDE:
            with suppress(Unavailable):  # far behind, as in a rebuild: fold once, and not once for each reader
                await self.catch_up(report)
        together = f"SELECT * FROM ({_select_progress(report)}) AS progress LEFT JOIN ({sql}) AS stored ON TRUE"
        found = await store.query(together, *params)  # one statement, so that the position is that of these rows
        position, last_number = found[0][:2]
        stored: list[Values] = [row[2:] for row in found if row[2] is not None]
        return stored, await self.fold(report, position, settled, last_number), max(position, settled)

    async def _advance(self, report: Report, settled: int) -> bool:
        """Make at most one commit. False if there was nothing to store."""
        position, last_number = await self._progress(report)
        until = min(settled, position + STRIDE)
        rows = await self.fold(report, position, until, last_number)
        if not rows and until - position < PAGE:  # reading these few again costs less than a commit
            return False
        if not position:
            await self._store.execute("INSERT INTO reports VALUES (?, 0) ON CONFLICT DO NOTHING", report.table)
        objects = [dict(zip(report.columns, row, strict=True)) for row in rows]
        await self._store.advance_report(report, position, until, orjson.dumps(objects).decode())
        return True

    async def _progress(self, report: Report) -> Values:
        return (await self._store.lookup(_select_progress(report)))[0]

    async def fold(self, report: Report, after: int, until: int, last_number: int = 0) -> list[Values]:
        """The report's rows for the events in a range of positions."""
        source = f"{report.source} AND event.position > ? AND event.position <= ? ORDER BY event.position"
        rows: list[Values] = []
        for start in range(after, until, PAGE):
            folded = report.fold(await self._store.query_many(report.reads, source, start, min(until, start + PAGE)))
            rows += report.merged(folded) if report.measures else folded
        if report.measures and until - after > PAGE:  # once, since a report may have a key for nearly every run
            rows = report.merged(rows)
        return [(number, *row) for number, row in enumerate(rows, last_number + 1)] if report.numbered else rows


def _select_progress(report: Report) -> str:
    """One row: the report's position, and the last number that it has given out."""
    last_number = f"(SELECT coalesce(max(number), 0) FROM {report.table})" if report.numbered else "0"
    return f"SELECT coalesce(max(position), 0), {last_number} FROM reports WHERE name = '{report.table}'"
