"""The overview: what has been happening or, on an empty install, what to do next."""

import math
from collections.abc import Callable
from typing import NamedTuple

from aiohttp import web

from agentlog.catalog.state import CatalogState
from agentlog.log.event import HOUR, now
from agentlog.log.totals import Span, Totals, totals_by, use_by_owner
from agentlog.web.console import formats
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext
from agentlog.web.tokens import Role

TABLE_ROWS = 10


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


class Chart(NamedTuple):
    title: str
    headline: float
    values: list[float]
    format: Callable[[float], str]

    @property
    def top(self) -> float:
        """The end of the axis: the next round number."""
        peak = max(self.values) or 1
        unit = 10.0 ** math.floor(math.log10(peak))
        return next(step * unit for step in (1, 2, 4, 6, 8, 10, 20) if step * unit >= peak)


_MEASURES = {
    "runs": ("Runs", formats.count),
    "errors": ("Errors", formats.count),
    "mean_ms": ("Mean latency", formats.duration),
    "tokens": ("Tokens", formats.count),
    "cost": ("Cost", formats.cost),
}


async def overview(ctx: PageContext) -> web.Response:
    store, period = ctx.service.runtime.store, PERIODS.get(ctx.param("period"), PERIODS["day"])
    app, agent = ctx.param("app") or None, ctx.param("agent") or None
    span = Span(period.hours, now() // HOUR // period.hours - period.bars + 1, app, agent)
    by_period = dict(await totals_by(store, span, "period"))
    bars = [by_period.get(span.first + n, Totals()) for n in range(period.bars)]
    total = Totals.of(bars)
    tables = {"app": await totals_by(store, span, "owner"), "agent": await totals_by(store, span, "agent")}
    use = await use_by_owner(store)
    return ctx.render(
        "overview",
        periods=PERIODS,
        period=period,
        times=[formats.utc((span.first + n) * period.hours * HOUR, period.pattern) for n in range(period.bars)],
        charts={
            name: Chart(title, getattr(total, name), [getattr(bar, name) for bar in bars], format)
            for name, (title, format) in _MEASURES.items()
        },
        total=total,
        tables={by: sorted(table, key=lambda row: -row[1].runs) for by, table in tables.items()},
        table_rows=TABLE_ROWS,
        owners=list(use),
        running=sum(each.running for owner, each in use.items() if app in (None, owner)),
        progress=None
        if any(owner in ctx.service.runtime.catalog.apps for owner in use)
        else _progress(ctx.service.runtime.catalog),
    )


def _progress(catalog: CatalogState) -> dict[str, bool]:
    """The steps to a partner's first call, and whether each is done."""
    return {
        "company": bool(catalog.companies),
        "app": bool(catalog.apps),
        "skill": bool(catalog.published),
        "agent": any(catalog.skills_of([agent]) for agent in catalog.agents.values()),
        "assign": any(catalog.offers(app) for app in catalog.apps.values()),
        "call": False,
    }


PAGES: list[Page] = [("GET", path, overview, Role.readonly) for path in ("", "/")]
