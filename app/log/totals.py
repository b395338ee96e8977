"""Sums over the derived tables, for charts and metrics."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeVar

from app.log.event import HOUR, now
from app.log.store import Store

K = TypeVar("K", bound=Hashable)

REMEMBERED_SPANS = 128


class Totals(NamedTuple):
    """Of ended runs."""

    runs: int = 0
    errors: int = 0
    ms: float = 0
    slowest_ms: float = 0
    tokens: int = 0
    cost: float = 0

    @classmethod
    def of(cls, parts: Iterable["Totals"]) -> "Totals":
        runs, errors, ms, slowest_ms, tokens, cost = zip(cls(), *parts, strict=True)
        return cls(sum(runs), sum(errors), sum(ms), max(slowest_ms), sum(tokens), sum(cost))

    @property
    def mean_ms(self) -> float:
        return self.ms / self.runs if self.runs else 0


def summed(rows: Iterable[tuple[K, Totals]]) -> dict[K, Totals]:
    groups = defaultdict(list)
    for key, totals in rows:
        groups[key].append(totals)
    return {key: Totals.of(parts) for key, parts in groups.items()}


class Tally(NamedTuple):
    owner: str
    agent: str
    totals: Totals


class Tallies:
    """Reads the table `tallies`. Runs are tallied as they end, so a span that is well past is summed only once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._past: dict[tuple[int, int], list[Tally]] = {}

    async def between(self, first_hour: int, end_hour: int) -> list[Tally]:
        is_past = end_hour < now() // HOUR  # with an hour's grace, for another node's clock
        if (found := self._past.pop((first_hour, end_hour), None)) is None:
            sql = """
                SELECT owner, agent, sum(runs), sum(errors), sum(ms), max(slowest_ms), sum(tokens), sum(cost)
                FROM tallies WHERE hour >= ? AND hour < ? GROUP BY owner, agent"""
            rows = await self._store.query(sql, first_hour, end_hour)
            found = [Tally(owner, agent, Totals(*sums)) for owner, agent, *sums in rows]
        if is_past:
            self._past[first_hour, end_hour] = found
            if len(self._past) > REMEMBERED_SPANS:
                del self._past[next(iter(self._past))]
        return found

    async def ever(self) -> list[Tally]:
        yesterday = (now() // HOUR // 24 - 1) * 24
        return await self.between(0, yesterday) + await self.between(yesterday, 2**31 - 1)


class Use(NamedTuple):
    """A row of the table `quotas`."""

    day: int = 0
    today: int = 0
    running: int = 0
    total: int = 0


async def use_by_owner(store: Store) -> dict[str, Use]:
    return {row[0]: Use(*row[1:]) for row in await store.query(f"SELECT owner, {', '.join(Use._fields)} FROM quotas")}
