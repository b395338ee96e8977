"""Sums over the derived tables, for charts and metrics."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

from agentlog.log.quotas import QuotaUse
from agentlog.log.reports import TALLIES
from agentlog.log.store import Store

K = TypeVar("K", bound=Hashable)


class Totals(NamedTuple):
    """Sums over runs that have ended."""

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


class Span(NamedTuple):
    """The rows of `tallies` to sum: periods of so many hours, from `first` on."""

    hours: int = 24
    first: int = 0
    owner: str | None = None
    agent: str | None = None

    def covers(self, hours: int, period: int, owner: str, agent: str) -> bool:
        return (
            hours == self.hours and period >= self.first and self.owner in (None, owner) and self.agent in (None, agent)
        )


async def totals_by(store: Store, span: Span, *columns: str) -> list[tuple[Any, ...]]:
    """Each row is the values of these columns, and then their `Totals`."""
    only = {"hours = ?": span.hours, "period >= ?": span.first, "owner = ?": span.owner, "agent = ?": span.agent}
    given, keys = {test: value for test, value in only.items() if value is not None}, ", ".join(columns)
    sql = f"""
        SELECT {keys}, sum(runs), sum(errors), sum(ms), max(slowest_ms), sum(tokens), sum(cost)
        FROM tallies WHERE {" AND ".join(given)} GROUP BY {keys}"""
    stored, recent = await store.follower.read(TALLIES, sql, *given.values())
    parts = [(tuple(row[: len(columns)]), Totals(*row[len(columns) :])) for row in stored]
    for row in recent:
        key = dict(zip(TALLIES.key, row, strict=False))
        if span.covers(**key):
            parts.append((tuple(key[column] for column in columns), Totals(*row[len(key) :])))
    return [(*key, totals) for key, totals in sorted(summed(parts).items())]


async def use_by_owner(store: Store) -> dict[str, QuotaUse]:
    rows = await store.query("SELECT owner, day, today, running, total FROM quotas")
    return {owner: QuotaUse(*use) for owner, *use in rows}


async def count_running(store: Store, owner: str | None, agent: str | None) -> int:
    """Not those that are paused. The `|| ''` keeps the planner to the index on `status`."""
    given = {column: value for column, value in (("owner", owner), ("agent", agent)) if value is not None}
    tests = "".join(f" AND {column} || '' = ?" for column in given)
    sql = f"SELECT count(*) FROM runs WHERE status = 'running' AND status <> 'completed'{tests}"
    return int((await store.query(sql, *given.values()))[0][0])
