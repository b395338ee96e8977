"""The overview: what has been happening or, on an empty install, what to do next."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from aiohttp import web

from agentlog.catalog.problems import validate
from agentlog.catalog.state import CatalogState
from agentlog.log.event import now
from agentlog.log.events import Json
from agentlog.log.filters import BadFilter
from agentlog.log.search import owners
from agentlog.log.totals import Totals, count_running, totals_by
from agentlog.projections.usage import usage_csv
from agentlog.web.console import formats
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext
from agentlog.web.console.days import day_of, read_span
from agentlog.web.console.totals import COLUMNS, PERIODS, Selection
from agentlog.web.tokens import Role
from agentlog.web.usage import USAGE_REQUEST, sum_usage
from agentlog.web.wire import HttpError

TABLE_ROWS = 10
PAGE_ROWS = 100
GROUPINGS = {
    "day,company,app,agent,model": "Day, in full detail",
    "company,month": "Company and month",
    "app,month": "App and month",
    "agent,model": "Agent and model",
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
    "runs": ("Runs", formats.amount),
    "errors": ("Errors", formats.amount),
    "mean_ms": ("Mean latency", formats.duration),
    "tokens": ("Tokens", formats.amount),
    "cost": ("Cost", formats.cost),
}


async def overview(ctx: PageContext) -> web.Response:
    store, catalog, chosen = ctx.service.runtime.store, ctx.service.runtime.catalog, Selection.of(ctx)
    span, period = chosen.span, chosen.period
    by_period = dict(await totals_by(store, span, "period"))
    bars = [by_period.get(span.first + n, Totals()) for n in range(period.bars)]
    total, everyone = Totals.of(bars), await owners(store)
    return ctx.render(
        "overview",
        **_shared(chosen, everyone),
        times=[formats.utc(chosen.start_of(n), period.pattern) for n in range(period.bars)],
        charts={
            name: Chart(title, getattr(total, name), [getattr(bar, name) for bar in bars], format)
            for name, (title, format) in _MEASURES.items()
        },
        total=total,
        tables={by: await chosen.table(by) for by in ("app", "agent")},
        table_rows=TABLE_ROWS,
        running=await count_running(store, span.owner, span.agent),
        days=(day_of(chosen.start_of(0)), day_of(now())),
        groupings=GROUPINGS,
        progress=None if any(owner in catalog.apps for owner in everyone) else _progress(catalog),
    )


async def all_totals(ctx: PageContext, by: str) -> web.Response:
    chosen = Selection.of(ctx)
    shared = _shared(chosen, await owners(ctx.service.runtime.store))
    rows = await chosen.table(by, with_idle=True)
    return ctx.render("totals", **shared, by=by, rows=ctx.paged(rows, PAGE_ROWS))


def _shared(chosen: Selection, everyone: list[str]) -> Json:
    return {"chosen": chosen, "period": chosen.period, "periods": PERIODS, "columns": COLUMNS, "owners": everyone}


async def usage(ctx: PageContext) -> web.Response:
    """The byte order mark is how a spreadsheet knows that names are in UTF-8."""
    try:
        since, until = read_span(ctx.param("since"), ctx.param("until"))
    except BadFilter as error:
        raise HttpError(400, str(error)) from None
    given = {"by": ctx.param("by"), "app": ctx.param("app"), "since": since, "until": until}
    asked = validate(USAGE_REQUEST, {name: value for name, value in given.items() if value})
    text = usage_csv(*await sum_usage(ctx.service, ctx.caller, asked))
    headers = {"Content-Disposition": 'attachment; filename="usage.csv"'}
    return web.Response(text=f"\ufeff{text}", content_type="text/csv", headers=headers)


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


PAGES: list[Page] = [
    *(("GET", path, overview, Role.readonly) for path in ("", "/")),
    *(("GET", f"/overview/{by}s", partial(all_totals, by=by), Role.readonly) for by in ("app", "agent")),
    ("GET", "/overview/usage.csv", usage, Role.operator),
]
