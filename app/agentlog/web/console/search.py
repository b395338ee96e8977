"""The list of runs, with its search and filters."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from aiohttp import web

from agentlog.audit.filters import REPEATABLE, Filters
from agentlog.log.filters import BadFilter, read_filter
from agentlog.log.runs import STATUSES, find_run
from agentlog.log.search import RunFilter, RunPage, owners
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext
from agentlog.web.console.run_access import listed
from agentlog.web.tokens import Role

PAGE_RUNS = 50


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
        problems=problems,
    )


def _read_filter(ctx: PageContext) -> tuple[RunFilter, dict[str, str]]:
    """The filter that the form asks for, and what is wrong with its fields."""
    given: dict[str, Any] = {name: ctx.param(name) or None for name in Filters.model_fields}
    given["q"] = ctx.param("text") or None  # on this page, `q` is an id
    problems = {}
    for name in REPEATABLE:
        given[name] = [value for value in ctx.request.query.getall(name, ()) if value]
    for name in filter(ctx.param, ("since", "until")):
        try:
            given[name] = datetime.fromisoformat(ctx.param(name))
        except ValueError:
            given[name], problems[name] = None, "must be a time, such as 2027-01-31T09:30"
    try:
        return replace(read_filter(**given), any_id=ctx.param("q") or None), problems
    except BadFilter as error:
        return RunFilter(), problems | {"text" if error.name == "q" else error.name: error.problem}


PAGES: list[Page] = [("GET", "/runs", search, Role.operator)]
