"""Batched reads of streams. Every call first looks up its run, and a round trip costs more than many such lookups."""

import asyncio
from contextvars import Context

from agentlog.log.event import Row
from agentlog.log.postgres.connections import TRANSFER_SECONDS, Connections, storable
from agentlog.log.store import SELECT_ROWS

STATEMENT_PAGES = 64
_PAGES = f"""
    SELECT n, page.*
    FROM unnest($1::text[], $2::bigint[], $3::bigint[]) WITH ORDINALITY AS wanted (name, after, size, n),
        LATERAL ({SELECT_ROWS} WHERE stream = name AND seq > after ORDER BY seq LIMIT size) AS page"""


class Pages:
    """One reader takes all the pages that are wanted, and fetches them together, with no timer."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._wanted: list[tuple[object, int, int, asyncio.Future[list[Row]]]] = []
        self._reader: asyncio.Task[None] | None = None

    def fetch(self, stream: str, after: int, limit: int) -> asyncio.Future[list[Row]]:
        page: asyncio.Future[list[Row]] = asyncio.get_running_loop().create_future()
        self._wanted.append((storable(stream), min(after, 2**62), limit, page))
        self._reader = self._reader or asyncio.create_task(self._read(), context=Context())
        return page

    async def close(self) -> None:
        if self._reader:
            await self._reader

    async def _read(self) -> None:
        while self._wanted:
            *wanted, pages = zip(*self._wanted[:STATEMENT_PAGES], strict=True)
            del self._wanted[:STATEMENT_PAGES]
            try:
                found = await self._connections.fetch(_PAGES, *wanted, seconds=TRANSFER_SECONDS)
            except Exception as error:  # those still waiting fail too, or each would wait out every timeout before it
                waiting, self._wanted = [*pages, *(page for *_, page in self._wanted)], []
                for page in waiting:
                    if not page.done():
                        page.set_exception(error)
                continue
            rows: list[list[Row]] = [[] for _ in pages]
            for n, *row in found:
                rows[n - 1].append(Row(*row))
            for page, its_rows in zip(pages, rows, strict=True):
                if not page.done():
                    page.set_result(its_rows)
        self._reader = None
