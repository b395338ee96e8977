"""The list of runs, with its search and filters."""

from datetime import UTC, datetime

from aiohttp import web

from agentlog.engine.records import load_summary
from agentlog.log.event import SECOND
from agentlog.log.runs import STATUSES, find_run
from agentlog.log.search import RunFilter, RunPage, find_runs, owners
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext
from agentlog.web.tokens import Role

PAGE_RUNS = 50
PROMPT_CHARS = 120


async def search(ctx: PageContext) -> web.Response:
    engine, page = ctx.service.engine, RunPage([], None)
    only, problems = _read_filter(ctx)
    if not problems:
        before = await find_run(engine.store, ctx.asked("before"))
        page = await find_runs(engine.store, only, PAGE_RUNS, before, keys=engine.keys, callees=engine.catalog.named)
    return ctx.render(
        "runs",
        400 if problems else 200,
        runs=[await load_summary(engine.store, row, PROMPT_CHARS) for row in page.runs],
        older=page.next,
        owners=await owners(engine.store),
        statuses=STATUSES,
        problems=problems,
    )


def _read_filter(ctx: PageContext) -> tuple[RunFilter, dict[str, str]]:
    """The filter that the form asks for, and what is wrong with its fields."""
    times, problems = {}, {}
    for name in filter(ctx.asked, ("since", "until")):
        try:
            moment = datetime.fromisoformat(ctx.asked(name))
            times[name] = int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()) * SECOND
        except (ValueError, OverflowError):
            problems[name] = "must be a time, such as 2027-01-31T09:30"
    only = RunFilter(
        owner=ctx.asked("app") or None,
        agent=ctx.asked("agent") or None,
        statuses=(ctx.asked("status"),) if ctx.asked("status") else (),
        since=times.get("since"),
        until=times.get("until"),
        any_id=ctx.asked("q") or None,
    )
    return only, problems


PAGES: list[Page] = [("GET", "/runs", search, Role.operator)]
