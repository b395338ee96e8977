"""The search index: the follower's report that holds the tokens of each run. Each backend stores it in its own way.

It only proposes runs, which `log.search` then reads. So it may hold too much, but up to its position never too little.
An erasure is followed like any event: it marks its run, behind whatever was being indexed, and `purge` acts on marks.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from time import monotonic, thread_time
from typing import TYPE_CHECKING

from agentlog.errors import Unavailable
from agentlog.limits import KIB
from agentlog.log.contents import COLUMNS, WANTED, Contents, contents_of
from agentlog.log.events.audit import STREAM_ERASED
from agentlog.log.reports import EVENTS_OF_RUNS

if TYPE_CHECKING:
    from agentlog.log.store import Store

NAME = "words"  # in the table `reports`
ERASED = "run_erased"  # the mark; no word, seam or facet has this form
PAGE = 256  # positions that are read in one turn of the event loop
PAGE_BYTES = 256 * KIB  # a page ends early, with the event that brings its payloads to this size
STRIDE = 8 * PAGE  # positions that one commit covers at most
PAGE_RUNS = 32  # runs that are read in one turn
COMMIT_TOKENS = 50_000  # a commit is made once it has this many, so that appends do not wait long for it
COMMIT_SECONDS = 0.1  # or after this long, since long texts may have few tokens, and it rests only between commits
REST_SECONDS = 0.5  # once it is current
SHORTEST_REST = 0.01  # long enough to see how busy the event loop is
LONGEST_REST = 5.0  # a round may have been slow only because it waited for the writer
BUSY_SHARE, BUSY_REST = 0.6, 29  # while the loop works this share of the time, it rests so many times as long

Documents = dict[int, set[str]]  # tokens, by the position of their run


class TextIndex(ABC):
    def __init__(self, store: "Store") -> None:
        self._store = store
        self._lock = asyncio.Lock()
        self.grown = asyncio.Event()

    # What a backend provides.

    @abstractmethod
    def runs_with(self, tokens: set[str], before: int) -> AsyncIterator[list[int]]:
        """The positions, below `before`, of the runs that have all these tokens: highest first, in pages."""

    @abstractmethod
    async def _add(self, documents: Documents, after: int, until: int) -> None:
        """In one transaction, add to these runs' tokens and move the position, unless it is not `after`."""

    @abstractmethod
    async def _drop_marked(self) -> None:
        """Leave no token of the runs that are marked as erased."""

    @abstractmethod
    async def _clear(self) -> None:
        """Go back to empty, at position 0."""

    async def position(self) -> int:
        if self._store.format == 1:
            return 0
        sql = "SELECT coalesce(max(position), 0) FROM reports WHERE name = ?"
        return int((await self._store.lookup(sql, NAME))[0][0])

    async def keep_current(self) -> None:
        """For ever. Calls come first: the busier the event loop was during its last rest, the longer the next one.

        Beside a saturated loop, it works for a thirtieth of the time.
        """
        busy = 0.0
        while True:
            self.grown.clear()
            began, is_behind, rest = monotonic(), True, REST_SECONDS
            with suppress(Unavailable):
                is_behind = await self._advance(await self._store.settled())
                rest = SHORTEST_REST if is_behind else REST_SECONDS
            rested_from, used = monotonic(), thread_time()
            await asyncio.sleep(max(rest, min(LONGEST_REST, (rested_from - began) * busy * BUSY_REST)))
            busy = min(1, (thread_time() - used) / (monotonic() - rested_from + 1e-6) / BUSY_SHARE)
            if not is_behind:
                await self.grown.wait()

    async def catch_up(self) -> None:
        """Index every event that has been committed so far."""
        settled = await self._store.settled()
        while await self._advance(settled):
            pass

    async def purge(self) -> None:
        """Remove the tokens of every run that has been erased so far."""
        await self.catch_up()
        async with self._lock:
            await self._drop_marked()

    async def rebuild(self) -> None:
        async with self._lock:
            await self._clear()
        await self.catch_up()

    async def contents(self, runs: Sequence[int]) -> dict[int, Contents]:
        """Of at most `PAGE_RUNS` runs, by position, from the log itself."""
        sql = f"""
            SELECT {COLUMNS} FROM runs JOIN events AS event ON event.stream = runs.id
            WHERE runs.position IN ({", ".join("?" * PAGE_RUNS)}) AND {WANTED} ORDER BY runs.position, event.seq"""
        return contents_of(await self._store.lookup(sql, *runs, *[0] * (PAGE_RUNS - len(runs))))

    async def _advance(self, settled: int) -> bool:
        """Make at most one commit. True if the index may still be short of `settled`."""
        async with self._lock:
            position = until = await self.position()
            documents: Documents = {}
            deadline = monotonic() + COMMIT_SECONDS
            while until < min(settled, position + STRIDE) and sum(map(len, documents.values())) < COMMIT_TOKENS:
                if documents and monotonic() > deadline:  # with none yet, stopping could pass for being current
                    break
                after, until = until, await self._end_of_page(until, min(settled, until + PAGE))
                await self._fold(documents, after, until)
                await asyncio.sleep(0)
            if not documents and until - position < PAGE:  # reading these few again costs less than a commit
                return False
            if not position:
                await self._store.execute("INSERT INTO reports VALUES (?, 0) ON CONFLICT DO NOTHING", NAME)
            await self._add(documents, position, until)
            return until < settled or await self.position() < settled  # another node may have stored less first

    async def _end_of_page(self, after: int, until: int) -> int:
        """Neither database reads a payload to tell its length."""
        sql = "SELECT position, length(payload) FROM events WHERE position > ? AND position <= ? ORDER BY position"
        total = 0
        for position, size in await self._store.lookup(sql, after, until):
            total += size or 0
            if total >= PAGE_BYTES:
                return int(position)
        return until

    async def _fold(self, documents: Documents, after: int, until: int) -> None:
        sql = f"""
            SELECT {COLUMNS} FROM {EVENTS_OF_RUNS}
            WHERE event.position > ? AND event.position <= ? AND ({WANTED} OR event.type = 'stream.erased')"""
        rows = await self._store.lookup(sql, after, until)
        for run, contents in contents_of(rows).items():
            documents.setdefault(run, set()).update(await contents.apply(Contents.tokens))
        for run, type, *_ in rows:
            if type == STREAM_ERASED.name:
                documents.setdefault(run, set()).add(ERASED)
