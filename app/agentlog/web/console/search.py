"""The list of runs, with its search and filters."""

from dataclasses import replace
from typing import Any, NamedTuple

from aiohttp import web

from agentlog.audit.filters import REPEATABLE, Filters
from agentlog.log.filters import BadFilter, read_filter
from agentlog.log.runs import STATUSES, find_run
from agentlog.log.search import LAST, RunFilter, RunPage, owners
from agentlog.web.console.auth import Page
from agentlog.web.console.context import NO_AGENT, PageContext
from agentlog.web.console.days import read_span, shortcuts
from agentlog.web.console.run_access import listed
from agentlog.web.tokens import Role

PAGE_RUNS = 50

# The filters that the form has no field for. Those in the address are shown as chips, by these labels.
CHIPS = {
    **{name: name.capitalize() for name in ("company", "version", "strategy", "tool", "code", "conversation")},
    "request_id": "Request ID",
    "called": "Called",
    "parent": "Forks of",
}
REPEATED_CHIPS = {"label": "Label", "status": "Or status"}  # the field of each holds only its first value


class Chip(NamedTuple):
    name: str
    value: str
    label: str
    without: str  # the address without this filter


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


def _chips(ctx: PageContext) -> list[Chip]:
    given = [(name, value) for name in CHIPS for value in _values(ctx, name)[:1]]
    given += [(name, value) for name in REPEATED_CHIPS for value in _values(ctx, name)[1:]]
    url = ctx.request.rel_url.without_query_params("before")

    def without(name: str, value: str) -> str:
        rest = [(key, each) for key, each in url.query.items() if (key, each.strip()) != (name, value)]
        return f"{ctx.root}/runs?{url.with_query(rest).raw_query_string}"

    return [Chip(name, value, (CHIPS | REPEATED_CHIPS)[name], without(name, value)) for name, value in given]


PAGES: list[Page] = [("GET", "/runs", search, Role.operator)]
