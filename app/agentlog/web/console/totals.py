"""The sums behind the overview: its period, its tables by app and by agent, and the runs that each figure counts."""

from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlencode

from agentlog.log.event import HOUR, now
from agentlog.log.origin import FORK_OWNER
from agentlog.log.totals import Span, Totals, summed, totals_by
from agentlog.web.console import formats
from agentlog.web.console.context import NO_AGENT, PageContext

COLUMNS = {"runs": "Runs", "errors": "Errors", "mean_ms": "Latency", "tokens": "Tokens", "cost": "Cost"}


class Period(NamedTuple):
    label: str
    bars: int
    hours: int  # in each bar
    pattern: str  # of a bar's time


PERIODS = {
    "day": Period("24 hours", 24, 1, "%H:%M"),
    "week": Period("7 days", 7, 24, "%b %d"),
    "month": Period("30 days", 30, 24, "%b %d"),
}


class TableRow(NamedTuple):
    name: str
    totals: Totals
    only: dict[str, str]  # the filter of the list of runs that selects it
    focus: dict[str, str] | None  # and that of the overview, if there is one


@dataclass
class Selection:
    """What the address asks the overview for."""

    ctx: PageContext
    period: Period
    span: Span

    @classmethod
    def of(cls, ctx: PageContext) -> "Selection":
        period = PERIODS.get(ctx.param("period"), PERIODS["day"])
        first = now() // HOUR // period.hours - period.bars + 1
        return cls(ctx, period, Span(period.hours, first, ctx.param("app") or None, ctx.param("agent") or None))

    def start_of(self, bar: int) -> int:
        return (self.span.first + bar) * self.period.hours * HOUR

    def ended_runs(self, measure: str, bar: int | None = None, **only: str) -> str | None:
        """The address of the runs that a figure counts: those of one bar, or of the whole period."""
        by_hour = self.period.hours == 1
        pattern = "%Y-%m-%dT%H:%M" if by_hour else "%Y-%m-%d"
        query = {"time": "ended", "since": formats.utc(self.start_of(bar or 0), pattern)}
        if bar is not None:
            query["until"] = formats.utc(self.start_of(bar + by_hour), pattern)  # a last day is taken whole
        if measure == "errors":
            query["status"] = "failed"
        return self.runs(**query, **only)

    def runs(self, **only: str) -> str | None:
        """None for someone who may not see runs."""
        query = {name: value for name, value in (("app", self.span.owner), ("called", self.span.agent)) if value}
        return f"{self.ctx.root}/runs?{urlencode(query | only)}" if self.ctx.may("operator") else None

    def overview(self, **focus: str) -> str:
        query = {name: self.ctx.param(name) for name in ("period", "app", "agent") if self.ctx.param(name)}
        return f"{self.ctx.root}?{urlencode(query | focus)}"

    async def table(self, by: str, *, with_idle: bool = False) -> list[TableRow]:
        """Sorted as the address asks. `with_idle` adds what the catalog has, and no run of the period called."""
        rows = await (self._by_app(with_idle) if by == "app" else self._by_agent(with_idle))
        rows.sort(key=lambda row: row.name.casefold())
        column, descending = self.order
        if column != "name":
            rows.sort(key=lambda row: getattr(row.totals, column), reverse=descending)
        return rows[::-1] if column == "name" and descending else rows

    @property
    def order(self) -> tuple[str, bool]:
        """The column, and whether it descends. Figures do and names do not, unless `reverse` is given."""
        column = self.ctx.param("sort") if self.ctx.param("sort") in ("name", *COLUMNS) else "runs"
        return column, (column != "name") != bool(self.ctx.param("reverse"))

    async def _by_app(self, with_idle: bool) -> list[TableRow]:
        runtime = self.ctx.service.runtime
        idle = [app.id for app in runtime.catalog.listed("apps") if with_idle and self.span.owner in (None, app.id)]
        totals = dict.fromkeys(idle, Totals()) | dict(await totals_by(runtime.store, self.span, "owner"))
        return [TableRow(self.ctx.caller_name(app), sums, {"app": app}, {"app": app}) for app, sums in totals.items()]

    async def _by_agent(self, with_idle: bool) -> list[TableRow]:
        """Runs that called no agent or team of the catalog are forks, or the team API's."""
        runtime = self.ctx.service.runtime
        callees = [*runtime.catalog.listed("agents"), *runtime.catalog.listed("teams")]
        idle = [each.id for each in callees if with_idle and self.span.agent in (None, each.id)]
        totals = dict.fromkeys(idle, Totals()) | dict(await totals_by(runtime.store, self.span, "agent"))
        rows = [
            TableRow(self.ctx.agent_name(agent), sums, {"called": agent}, {"agent": agent})
            for agent, sums in totals.items()
            if agent
        ]
        if "" in totals:
            by_owner = await totals_by(runtime.store, self.span._replace(agent=""), "owner")
            for is_fork, sums in summed((owner == FORK_OWNER, sums) for owner, sums in by_owner).items():
                name, only = ("Forks", {"app": FORK_OWNER}) if is_fork else ("Team API", {"called": NO_AGENT})
                rows.append(TableRow(name, sums, only, None))
        return rows
