"""The search index on SQLite: an FTS5 table for each range of positions, holding no text, and a row for each run.

FTS5 keeps the tokens of a deleted row in its pages. So nothing is deleted: a table with an erased run in it is made
again from the log, and dropping the old one zeroes all its pages. The ranges keep that work small.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable

import orjson

from agentlog.log.contents import Contents
from agentlog.log.phrases import is_seam
from agentlog.log.store import Store
from agentlog.log.text_index import COMMIT_TOKENS, ERASED, NAME, PAGE_RUNS, Documents, TextIndex

SPAN = 65_536  # positions of runs in one table
COMMON_RUNS = 1000  # of one table
DRAFT = "words_draft"
_OPTIONS = "tokens, content = '', columnsize = 0, detail = none, tokenize = \"ascii tokenchars '_'\""


class SqliteIndex(TextIndex):
    """`_add` need not check the position: only one process writes, and it holds the index's lock."""

    def __init__(self, store: Store, run_script: Callable[[str], Awaitable[None]]) -> None:
        super().__init__(store)
        self._run_script = run_script

    async def runs_with(self, tokens: set[str], before: int) -> AsyncIterator[list[int]]:
        tables = await self._tables()
        if len(tables) > 1 and any(map(is_seam, tokens)):
            tokens = tokens - await self._common_words(tables[1], tokens)
        for number in tables:
            if number * SPAN < before and (runs := await self._matches(number, tokens, before)):
                yield runs

    async def _add(self, documents: Documents, after: int, until: int) -> None:
        tables: defaultdict[int, Documents] = defaultdict(dict)
        for run, tokens in documents.items():
            tables[run // SPAN][run] = tokens
        inserts = "".join(_insert(f"words_{number}", part) for number, part in tables.items())
        await self._run_script(f"{inserts} UPDATE reports SET position = {until} WHERE name = '{NAME}';")

    async def _drop_marked(self) -> None:
        await self._run_script(f"DROP TABLE IF EXISTS {DRAFT};")  # a crash may have left it
        for number in await self._tables():
            if await self._matches(number, {ERASED}, (number + 1) * SPAN):
                await self._remake(number)

    async def _clear(self) -> None:
        drops = "".join(f"DROP TABLE words_{number};" for number in await self._tables())
        await self._run_script(f"{drops} UPDATE reports SET position = 0 WHERE name = '{NAME}';")

    async def _tables(self) -> list[int]:
        """Their numbers, highest first."""
        sql = "SELECT name FROM sqlite_master WHERE name GLOB 'words_*[0-9]' AND type = 'table'"
        return sorted((int(name.removeprefix("words_")) for (name,) in await self._store.lookup(sql)), reverse=True)

    async def _matches(self, number: int, tokens: set[str], before: int) -> list[int]:
        sql = f"SELECT json_group_array(rowid) FROM words_{number} WHERE words_{number} MATCH ? AND rowid < ?"
        ((runs,),) = await self._store.query(sql, " ".join(f'"{token}"' for token in tokens), before)
        return sorted(orjson.loads(runs), reverse=True)

    async def _common_words(self, number: int, tokens: set[str]) -> set[str]:
        """The words that many runs in this table have. A query is quicker without them, and nearly as selective.

        FTS5 walks every match of every token, and a phrase's seams all but imply its words.
        """
        words = [token for token in tokens if "_" not in token]
        sql = f"""
            SELECT value FROM json_each(?) WHERE {COMMON_RUNS} = (SELECT count(*) FROM (
                SELECT 1 FROM words_{number} WHERE words_{number} MATCH '"' || value || '"' LIMIT {COMMON_RUNS}))"""
        return {word for (word,) in await self._store.query(sql, orjson.dumps(words).decode())}

    async def _remake(self, number: int) -> None:
        """Searches use the old table until the new one is whole."""
        source = "runs WHERE position >= ? AND position < ? AND erased = 0 ORDER BY position"
        kept = [
            run for (run,) in await self._store.query_many(["position"], source, number * SPAN, (number + 1) * SPAN)
        ]
        documents: Documents = {}
        for start in range(0, len(kept), PAGE_RUNS):
            for run, contents in (await self.contents(kept[start : start + PAGE_RUNS])).items():
                documents[run] = await contents.apply(Contents.tokens)
            await asyncio.sleep(0)
            if sum(map(len, documents.values())) >= COMMIT_TOKENS:
                await self._run_script(_insert(DRAFT, documents))
                documents = {}
        swap = f"DROP TABLE words_{number}; ALTER TABLE {DRAFT} RENAME TO words_{number};"
        await self._run_script(_insert(DRAFT, documents) + swap)


def _insert(table: str, documents: Documents) -> str:
    """A table without content takes a row again, and then has the tokens of both. No token has a quote in it."""
    rows = ",".join(f"({run},'{' '.join(documents[run])}')" for run in sorted(documents))
    create = f"CREATE VIRTUAL TABLE IF NOT EXISTS {table} USING fts5({_OPTIONS});"
    return f"{create} INSERT INTO {table} (rowid, tokens) VALUES {rows};" if rows else create
