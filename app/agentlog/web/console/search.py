"""The list of runs, with its search and filters."""

from datetime import UTC, datetime

from aiohttp import web

from agentlog.log.event import SECOND
from agentlog.log.runs import STATUSES, find_run
from agentlog.log.search import RunFilter, RunPage, owners
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext
from agentlog.web.tokens import Role

PAGE_RUNS = 50
PROMPT_CHARS = 120


async def search(ctx: PageContext) -> web.Response:
    store, page = ctx.service.runtime.store, RunPage([], None)
    only, problems = _read_filter(ctx)
    if not problems:
        before = await find_run(store, ctx.param("before"))
        page = await ctx.operations.find(only, PAGE_RUNS, before)
        await ctx.service.runtime.reads.note(ctx.caller.name, "search", [row.id for row in page.runs])
    return ctx.render(
        "runs",
        400 if problems else 200,
        runs=[await ctx.operations.summary(row, PROMPT_CHARS) for row in page.runs],
        older=page.next,
        owners=await owners(store),
        statuses=STATUSES,
        problems=problems,
    )


def _read_filter(ctx: PageContext) -> tuple[RunFilter, dict[str, str]]:
    """The filter that the form asks for, and what is wrong with its fields."""
    times, problems = {}, {}
    for name in filter(ctx.param, ("since", "until")):
        try:
            moment = datetime.fromisoformat(ctx.param(name))
            times[name] = int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()) * SECOND
        except (ValueError, OverflowError):
            problems[name] = "must be a time, such as 2027-01-31T09:30"
    only = RunFilter(
        owner=ctx.param("app") or None,
        agent=ctx.param("agent") or None,
        statuses=(ctx.param("status"),) if ctx.param("status") else (),
        since=times.get("since"),
        until=times.get("until"),
        any_id=ctx.param("q") or None,
    )
    return only, problems


PAGES: list[Page] = [("GET", "/runs", search, Role.operator)]
