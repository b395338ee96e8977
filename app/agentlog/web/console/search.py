"""The list of runs, with its search and filters."""

from dataclasses import replace
from typing import Any

from aiohttp import web

from agentlog.audit.filters import REPEATABLE, Filters
from agentlog.log.filters import BadFilter, read_filter
from agentlog.log.runs import STATUSES, find_run
from agentlog.log.search import LAST, RunFilter, RunPage, owners
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext
from agentlog.web.console.days import read_span, shortcuts
from agentlog.web.console.run_access import listed
from agentlog.web.tokens import Role

PAGE_RUNS = 50
NO_AGENT = "-"  # as `called`: the team API's runs that named no single agent or team

# The filters that have a field, for their first value. Any other in the address is shown as a chip, by this label.
FIELDS = ("text", "q", "app", "agent", "status", "since", "until", "time", "subject", "label", "session_id")
CHIPS = {
    **{name: name.capitalize() for name in ("company", "version", "strategy", "tool", "code", "conversation")},
    "label": "Label",
    "status": "Or status",
    "request_id": "Request ID",
    "called": "Called",
    "parent": "Forks of",
}


async def search(ctx: PageContext) -> web.Response:
    store, page = ctx.service.runtime.store, RunPage([], None)
    only, problems = _read_filter(ctx)
    if not problems:
        before = await find_run(store, ctx.param("before"))
        page = await ctx.operations.find(only, PAGE_RUNS, before, complete=False)
    return ctx.render(
        "runs",
        400 if problems else 200,
        runs=await listed(ctx, page.runs),
        older=page.next,
        matches=page.matches,
        lag_seconds=page.lag_seconds,
        owners=await owners(store),
        statuses=STATUSES,
        shortcuts=shortcuts(),
        chips=_chips(ctx),
        problems=problems,
    )


def _read_filter(ctx: PageContext) -> tuple[RunFilter, dict[str, str]]:
    """The filter that the form asks for, and what is wrong with its fields."""
    given: dict[str, Any] = {name: ctx.param(name) or None for name in Filters.model_fields}
    given["q"] = ctx.param("text") or None  # on this page, `q` is an id
    for name in REPEATABLE:
        given[name] = _values(ctx, name)
    try:
        given["since"], given["until"] = read_span(ctx.param("since"), ctx.param("until"))
        only = read_filter(**given, called=ctx.param("called") or None, parent=ctx.param("parent") or None)
    except BadFilter as error:
        return RunFilter(), {"text" if error.name == "q" else error.name: error.problem}
    only = replace(only, any_id=ctx.param("q") or None, called="" if only.called == NO_AGENT else only.called)
    if ctx.param("time") == "ended":
        only = replace(
            only, since=None, until=None, ended=(only.since or 0, LAST if only.until is None else only.until)
        )
    return only, {}


def _values(ctx: PageContext, name: str) -> list[str]:
    return [value.strip() for value in ctx.request.query.getall(name, ()) if value.strip()]


def _chips(ctx: PageContext) -> list[tuple[str, str, str, str]]:
    """Each filter in the address that the form has no field for: its name, value and label, and the address without."""
    url, chips = ctx.request.rel_url.without_query_params("before"), []
    for name, label in CHIPS.items():
        values = _values(ctx, name)[: None if name in REPEATABLE else 1]
        for value in values[1:] if name in FIELDS else values:
            rest = [(key, each) for key, each in url.query.items() if (key, each.strip()) != (name, value)]
            chips.append((name, value, label, f"{ctx.root}/runs?{url.with_query(rest).raw_query_string}"))
    return chips


PAGES: list[Page] = [("GET", "/runs", search, Role.operator)]
