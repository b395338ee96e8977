"""Sums over the derived tables, for charts and metrics."""

from typing import Literal, NamedTuple

from app.log.store import Store

Dimension = Literal["hour", "owner", "agent"]


class Totals(NamedTuple):
    """Of ended runs."""

    runs: int = 0
    errors: int = 0
    ms: float = 0
    slowest_ms: float = 0
    tokens: int = 0
    cost: float = 0

    @property
    def mean_ms(self) -> float:
        return self.ms / self.runs if self.runs else 0

    def plus(self, other: "Totals") -> "Totals":
        summed = Totals(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))  # type: ignore[arg-type]
        return summed._replace(slowest_ms=max(self.slowest_ms, other.slowest_ms))


async def totals_by(
    store: Store, by: tuple[Dimension, ...], since_hour: int = 0, owner: str | None = None, agent: str | None = None
) -> dict[tuple[str | int, ...], Totals]:
    only = {"hour >= ?": since_hour, "owner = ?": owner, "agent = ?": agent}
    only = {condition: value for condition, value in only.items() if value is not None}
    sql = f"""
        SELECT {", ".join(by)}, CAST(sum(runs) AS BIGINT), CAST(sum(errors) AS BIGINT), sum(ms), max(slowest_ms),
               CAST(sum(tokens) AS BIGINT), sum(cost)
        FROM tallies WHERE {" AND ".join(only)} GROUP BY {", ".join(by)}"""
    return {tuple(row[: len(by)]): Totals(*row[len(by) :]) for row in await store.query(sql, *only.values())}


class Use(NamedTuple):
    """A row of the table `quotas`."""

    day: int = 0
    today: int = 0
    running: int = 0
    total: int = 0


async def use_by_owner(store: Store) -> dict[str, Use]:
    return {row[0]: Use(*row[1:]) for row in await store.query(f"SELECT owner, {', '.join(Use._fields)} FROM quotas")}


class Calls(NamedTuple):
    """Part of a row of the table `health`."""

    calls: int = 0
    errors: int = 0
    timeouts: int = 0
    ms: float = 0


async def calls_by_agent(store: Store) -> dict[str, Calls]:
    rows = await store.query(f"SELECT agent, {', '.join(Calls._fields)} FROM health")
    return {row[0]: Calls(*row[1:]) for row in rows}
