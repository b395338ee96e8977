"""Finding runs."""

from datetime import UTC, datetime

from aiohttp import web

from agentlog.engine.engine import Engine
from agentlog.log.event import SECOND
from agentlog.log.runs import RunFilter, RunRow, find_run, list_runs, runs_with_prefix
from agentlog.log.totals import use_by_owner
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext
from agentlog.web.tokens import Role

PAGE_RUNS = 50
OPENING_CHARS = 120
STATUSES = ("running", "paused", "completed", "failed", "cancelled")


async def search(ctx: PageContext) -> web.Response:
    engine, times, problems = ctx.service.engine, {}, {}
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
    )
    owners = list(await use_by_owner(engine.store))
    if problems:
        runs = []
    elif text := ctx.asked("q"):
        runs = [run for run in await _named(engine, text, owners) if _passes(run, only)]
    else:
        before = await find_run(engine.store, ctx.asked("before"))
        runs = await list_runs(engine.store, only, PAGE_RUNS + 1, before)
    older = runs[PAGE_RUNS - 1].id if len(runs) > PAGE_RUNS and not ctx.asked("q") else None
    runs = runs[:PAGE_RUNS]
    messages = {run.id: await _opening(engine, run) for run in runs}
    context = {"runs": runs, "messages": messages, "older": older, "owners": owners, "statuses": STATUSES}
    return ctx.render("runs", 400 if problems else 200, **context, problems=problems)


async def _opening(engine: Engine, run: RunRow) -> str:
    (accepted,) = await engine.store.read(run.id, limit=1)
    return str(accepted.content["text"][:OPENING_CHARS]) if accepted.content else ""


async def _named(engine: Engine, text: str, owners: list[str]) -> list[RunRow]:
    """The runs that have this request id or conversation id, or whose own id begins so."""
    store = engine.store
    runs = await list_runs(store, RunFilter(conversation=text), PAGE_RUNS)
    for run_id in await runs_with_prefix(store, text.lower(), PAGE_RUNS):
        runs += filter(None, [await find_run(store, run_id)])
    for owner in owners:
        generation = 0
        while run := await find_run(store, engine.keys.run_id(owner, text, generation)):
            runs.append(run)
            generation += 1
    return sorted(set(runs), key=lambda run: -run.started_at)


def _passes(run: RunRow, only: RunFilter) -> bool:
    return (
        only.owner in (None, run.owner)
        and only.agent in (None, run.agent)
        and run.status in (only.statuses or STATUSES)
        and (only.since is None or run.started_at >= only.since)
        and (only.until is None or run.started_at < only.until)
    )


PAGES: list[Page] = [("GET", "/runs", search, Role.operator)]
