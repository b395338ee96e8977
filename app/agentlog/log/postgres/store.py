"""The PostgreSQL backend. writing.sql holds the other half of `insert` and `adopt`."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from agentlog.errors import Unavailable, UserError
from agentlog.log.appender import COLUMNS, Append
from agentlog.log.batching import Batcher
from agentlog.log.event import DAY, AnyEvent, Row
from agentlog.log.events.catalog import CATALOG
from agentlog.log.events.runs import RUN_ACCEPTED, RUN_ENDED, RUN_PAUSED, RUN_RESUMED
from agentlog.log.migrations import UpgradeCheck
from agentlog.log.postgres.connections import QUERY_SECONDS, TRANSFER_SECONDS, Connections, connect, numbered, storable
from agentlog.log.postgres.index import PostgresIndex
from agentlog.log.postgres.node import Node
from agentlog.log.postgres.setup import prepare
from agentlog.log.quotas import Quota, QuotaUse
from agentlog.log.reports import Report
from agentlog.log.store import PAGE, SELECT_ROWS, Rows, Store, placeholders

READERS = 4  # connections for lookups, and as many again for other queries
SWEEP_SECONDS = 60.0
UNLIMITED = 2**62

_APPEND = numbered(f"SELECT owner, day, today, running FROM append({placeholders(7 + len(COLUMNS))})")
_PAGES = f"""
    SELECT n, page.*
    FROM unnest($1::text[], $2::bigint[], $3::bigint[]) WITH ORDINALITY AS wanted (name, after, size, n),
        LATERAL ({SELECT_ROWS} WHERE stream = name AND seq > after ORDER BY seq LIMIT size) AS page"""
_LEASE_CHANGES = {RUN_ACCEPTED.name: 1, RUN_RESUMED.name: 1, RUN_PAUSED.name: -1, RUN_ENDED.name: -1}


class PostgresStore(Store):
    def __init__(self, url: str, write: bool) -> None:
        super().__init__(write)
        reader = partial(connect, url, default_transaction_read_only="on")
        self._looking_up, self._scanning = Connections(READERS, reader), Connections(READERS, reader)
        self._pages = Batcher(self._read_pages)
        self._writing = Connections(2, partial(connect, url)) if write else None
        self.index = PostgresIndex(self, self._write_with)
        self._node = Node(url, self._subscribed, self.wake, self.follower.wake, self._give_up_runs)

    @classmethod
    async def open(
        cls, url: str, *, write: bool, migrating: bool = False, before_upgrade: UpgradeCheck | None = None
    ) -> "PostgresStore":
        """Without `before_upgrade`, an old store keeps its format."""
        version = await prepare(url, create=write, migrating=migrating, before_upgrade=before_upgrade)
        store = cls(url, write)
        store.format = version
        if write:
            try:
                await store._node.join()
            except BaseException as error:
                await store.close()
                if isinstance(error, ValueError):
                    raise UserError("agentlog.lease_seconds must be a number of seconds") from None
                raise
        return store

    async def close(self) -> None:
        await self.flush()
        await self._node.leave()
        await self._pages.close()
        for connections in (self._writing, self._looking_up, self._scanning):
            if connections:
                await connections.close()

    @property
    def available(self) -> bool:  # type: ignore[override]
        return self._writing is None or self._node.current

    async def require_available(self) -> None:
        if not (self.available or await self._node.catches_up()):
            raise Unavailable

    @property
    def nodes(self) -> int:  # type: ignore[override]
        return self._node.servers

    async def query(self, sql: str, *params: object) -> Rows:
        return await self._scanning.fetch(numbered(sql), *map(storable, params), seconds=QUERY_SECONDS)

    async def lookup(self, sql: str, *params: object) -> Rows:
        return await self._looking_up.fetch(numbered(sql), *map(storable, params))

    async def rows(self, stream: str, after: int = 0, limit: int = PAGE) -> list[Row]:
        return await self._pages.ask((storable(stream), min(after, UNLIMITED), limit))

    async def _read_pages(self, wanted: Sequence[tuple[object, int, int]]) -> list[list[Row]]:
        pages: list[list[Row]] = [[] for _ in wanted]
        for n, *row in await self._looking_up.fetch(_PAGES, *zip(*wanted, strict=True), seconds=TRANSFER_SECONDS):
            pages[n - 1].append(Row(*row))
        return pages

    async def execute(self, sql: str, *params: object) -> None:
        await self._write_with(numbered(sql), *map(storable, params), seconds=QUERY_SECONDS)

    async def insert(self, batch: list[Append]) -> list[Append]:
        """Quotas are judged here and confirmed under the writers' lock, which is thus never held across a trip."""
        use = _fullest_use(batch)
        while batch := self.within_quota(batch, {owner: replace(used) for owner, used in use.items()}):
            judged = list(use), *([getattr(u, name) for u in use.values()] for name in ("day", "today", "running"))
            values = [value for append in batch for value in append.values]
            columns = (values[n :: len(COLUMNS)] for n in range(len(COLUMNS)))
            higher = await self._write_with(_APPEND, self._node.id, *_lease_changes(batch), *judged, *columns)
            if not higher:
                self._node.announce()
                break
            use |= {owner: QuotaUse(*used) for owner, *used in higher}
        return batch

    async def insert_with_secrets(self, event: Sequence[Any], secrets: Mapping[str, bytes], after: int) -> None:
        sql = numbered(f"SELECT append_with_secrets({placeholders(4 + len(COLUMNS))})")
        await self._write_with(sql, self._node.id, after, list(secrets), list(secrets.values()), *event)

    async def advance_report(self, report: Report, after: int, until: int, rows: str) -> None:
        columns = ", ".join(report.columns)
        sql = f"""
            WITH moved AS (UPDATE reports SET position = $3 WHERE name = $1 AND position = $2 RETURNING name)
            INSERT INTO {report.table} ({columns})
            SELECT {columns} FROM json_populate_recordset(NULL::{report.table}, parse_json($4))
            WHERE EXISTS (SELECT FROM moved) {report.on_conflict}"""
        await self._write_with(sql, report.table, after, until, rows)

    async def adopt(self) -> list[str]:
        self._node.serving = True
        self._node.orphans.clear()
        return [run_id for (run_id,) in await self._write_with("SELECT adopt($1)", self._node.id)]

    async def wait_for_orphans(self) -> None:
        """Returns each minute anyway: a commit that seemed to fail may have arrived late, and left a run undriven."""
        with suppress(TimeoutError):
            async with asyncio.timeout(SWEEP_SECONDS):
                await self._node.orphans.wait()
        self._node.orphans.clear()

    def check_lease(self) -> None:
        if not self._node.leased:
            raise Unavailable

    async def follow(self, stream: str, after: int) -> AsyncIterator[AnyEvent]:
        """The node is current only once the catalog's subscriber has taken in what the node has seen."""
        reached = self._node.read_catalog if stream == CATALOG else lambda seq: None
        reached(after)
        async for event in super().follow(stream, after):
            yield event
            reached(event.seq)

    async def rebuild_tables(self, reports: Sequence[str]) -> None:
        await self._write_with("SELECT rebuild($1)", reports, seconds=None)
        for table in ("events", "runs"):
            await self._write_with(f"REINDEX TABLE CONCURRENTLY {table}", seconds=None)

    async def scrub(self) -> None:
        """Frees the old versions of erased rows. Their bytes last until PostgreSQL reuses the space and its WAL."""
        await self._write_with("VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) events, secrets", seconds=None)

    async def _write_with(self, sql: str, *params: object, seconds: float | None = TRANSFER_SECONDS) -> Rows:
        if self._writing is None:
            raise RuntimeError("the store was opened for reading")
        return await self._writing.fetch(sql, *params, seconds=seconds)

    def _subscribed(self) -> list[str]:
        return [stream for stream in self._subscribers if stream not in self.held]

    def _give_up_runs(self) -> None:
        for appender in list(self.held.values()):
            appender.settle(Append(appender), Unavailable())


def _fullest_use(batch: list[Append]) -> dict[str, QuotaUse]:
    """For each owner, the highest use at which all its claims fit. Assuming that saves reading the real use first."""
    claims: defaultdict[str, list[tuple[Quota, int]]] = defaultdict(list)
    for append in batch:
        if append.quota:
            claims[append.quota.owner].append((append.quota, append.events[0].at // DAY))
    return {
        owner: QuotaUse(
            day=min(day for _, day in made),
            today=max(0, min(UNLIMITED, *(UNLIMITED if q.per_day is None else q.per_day for q, _ in made)) - len(made)),
            running=max(0, min(UNLIMITED, *(q.concurrent for q, _ in made)) - len(made)),
        )
        for owner, made in claims.items()
    }


def _lease_changes(batch: list[Append]) -> tuple[list[str], list[str]]:
    """The runs that this batch sets going, and those that it pauses or ends."""
    change: defaultdict[str, int] = defaultdict(int)
    for append in batch:
        for event in append.events:
            change[event.stream] += _LEASE_CHANGES.get(event.type, 0)
    return [run for run, by in change.items() if by > 0], [run for run, by in change.items() if by < 0]
