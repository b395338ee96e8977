"""The search index on PostgreSQL: the table `words`, with an array of tokens for each run, under a GIN index."""

from collections.abc import AsyncIterator, Awaitable, Callable

from agentlog.log.store import Rows, Store
from agentlog.log.text_index import ERASED, NAME, Documents, TextIndex

RECENT_RUNS = 2000

_ADD = """
    WITH moved AS (UPDATE reports SET position = $3 WHERE name = $1 AND position = $2 RETURNING name)
    INSERT INTO words
    SELECT run, string_to_array(tokens, ' ') FROM unnest($4::bigint[], $5::text[]) AS new (run, tokens)
    WHERE EXISTS (SELECT FROM moved) ON CONFLICT (run) DO UPDATE SET tokens = words.tokens || excluded.tokens"""
_AMONG_RECENT = f"""
    SELECT array_agg(run) FILTER (WHERE tokens @> ?::text[]), min(run)
    FROM (SELECT * FROM words WHERE run < ? ORDER BY run DESC LIMIT {RECENT_RUNS}) AS recent"""
_AMONG_ALL = "SELECT array_agg(run) FROM words WHERE tokens @> ?::text[] AND run + 0 < ?"  # `+ 0` forces GIN
_UNFINISHED_INDEXES = """
    SELECT indexrelid::regclass::text FROM pg_index WHERE indrelid = 'words'::regclass AND NOT indisvalid"""


class PostgresIndex(TextIndex):
    def __init__(self, store: Store, write: Callable[..., Awaitable[Rows]]) -> None:
        super().__init__(store)
        self._write = write

    async def runs_with(self, tokens: set[str], before: int) -> AsyncIterator[list[int]]:
        """GIN gives all its matches at once. A common word, which has many, fills a page from the recent runs alone."""
        ((runs, lowest),) = await self._store.query(_AMONG_RECENT, list(tokens), before)
        if runs:
            yield sorted(runs, reverse=True)
        ((runs,),) = await self._store.query(_AMONG_ALL, list(tokens), lowest or 0)
        if runs:
            yield sorted(runs, reverse=True)

    async def _add(self, documents: Documents, after: int, until: int) -> None:
        await self._write(_ADD, NAME, after, until, list(documents), [" ".join(t) for t in documents.values()])

    async def _drop_marked(self) -> None:
        """GIN keeps a token after its last row has gone, so it is built again. The marks go last, for a crash."""
        mark = [ERASED]
        blank = (
            "WITH blanked AS (UPDATE words SET tokens = $1 WHERE tokens @> $1 RETURNING 1) SELECT count(*) FROM blanked"
        )
        if (await self._write(blank, mark, seconds=None))[0][0]:
            await self._reindex()
            await self._write("DELETE FROM words WHERE tokens @> $1 AND tokens <@ $1", mark, seconds=None)

    async def _clear(self) -> None:
        await self._write(
            "WITH gone AS (DELETE FROM words) UPDATE reports SET position = 0 WHERE name = $1", NAME, seconds=None
        )
        await self._reindex()

    async def _reindex(self) -> None:
        await self._write("VACUUM (TRUNCATE OFF) words", seconds=None)
        await self._write("REINDEX INDEX CONCURRENTLY words_by_token", seconds=None)
        for (leftover,) in await self._store.query(_UNFINISHED_INDEXES):  # of an attempt that was cut short
            await self._write(f"DROP INDEX CONCURRENTLY IF EXISTS {leftover}", seconds=None)
