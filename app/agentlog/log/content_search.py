"""The part of the query for runs that looks inside them: for a phrase, labels or a tool.

The index proposes runs, and so do the newest events, which it has yet to reach. Each is then read from the log. So a
result is never one that has been erased, or that only shares the phrase's words.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import NamedTuple

from agentlog.log.contents import Contents
from agentlog.log.event import SECOND, now
from agentlog.log.phrases import Match, Phrase
from agentlog.log.reports import EVENTS_OF_RUNS
from agentlog.log.runs import RunRow
from agentlog.log.store import Store
from agentlog.log.text_index import PAGE_RUNS

UNINDEXED = 8192  # positions beyond the index that a search reads, unless it must be complete
CANDIDATES = 256  # runs that are proposed at a time


class Coverage(NamedTuple):
    """Which part of the log a search leaves to the index."""

    read_from: int  # runs with an event after this position are read without asking the index
    lag_seconds: float  # 0 if the index is current, or nearly


async def index_coverage(store: Store, *, complete: bool) -> Coverage:
    indexed, settled = await store.index.position(), await store.settled()
    if settled - indexed <= UNINDEXED:
        return Coverage(indexed, 0)
    ((at,),) = await store.lookup("SELECT at FROM events WHERE position > ? ORDER BY position LIMIT 1", indexed)
    return Coverage(indexed if complete else settled - UNINDEXED, max(0.1, round((now() - at) / SECOND, 1)))


class ContentSearch:
    def __init__(self, store: Store, text: str | None, facets: set[str]) -> None:
        self._store, self._facets = store, facets
        self._phrase = None if text is None else Phrase(text)
        self.is_empty = text is None and not facets

    async def candidates(self, coverage: Coverage, before: int) -> AsyncIterator[list[int]]:
        """The positions, below `before`, of the runs that may match: highest first, in pages."""
        store, edge = self._store, coverage.read_from
        newer = "runs WHERE position > ? AND position < ? ORDER BY position DESC LIMIT ?"
        while runs := [run for (run,) in await store.query_many(["position"], newer, edge, before, CANDIDATES)]:
            yield runs
            before = runs[-1]
        if not edge:
            return
        before = min(before, edge + 1)
        went_on = f"{EVENTS_OF_RUNS} WHERE event.position > ? AND runs.position + 0 < ?"
        straddling = {run for (run,) in await store.query_many(["DISTINCT runs.position"], went_on, edge, before)}
        async for indexed in store.index.runs_with(
            self._facets | (self._phrase.tokens if self._phrase else set()), before
        ):
            due = {run for run in straddling if run >= indexed[-1]}
            straddling -= due
            for page in _pages(due.union(indexed)):
                yield page
        for page in _pages(straddling):
            yield page

    async def matching(self, runs: list[RunRow]) -> AsyncIterator[tuple[RunRow, Match | None]]:
        """Those of the runs that match, each with the first place where it has the phrase."""
        if self.is_empty:
            for run in runs:
                yield run, None
            return
        for start in range(0, len(runs), PAGE_RUNS):
            page = runs[start : start + PAGE_RUNS]
            contents = await self._store.index.contents([run.position for run in page])
            for run in page:
                if (inside := contents.get(run.position)) and self._facets <= inside.facets:
                    match = await inside.apply(self._first_match)
                    if match or not self._phrase:
                        yield run, match
            await asyncio.sleep(0)

    def _first_match(self, contents: Contents) -> Match | None:
        phrase = self._phrase
        return next(filter(None, (phrase.find(*text) for text in contents.texts)), None) if phrase else None


def _pages(runs: set[int]) -> list[list[int]]:
    ordered = sorted(runs, reverse=True)
    return [ordered[start : start + CANDIDATES] for start in range(0, len(ordered), CANDIDATES)]
