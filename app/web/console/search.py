"""Finding runs."""

from datetime import UTC, datetime

from aiohttp import web

from app.engine.engine import Engine
from app.log.event import SECOND
from app.log.runs import RunFilter, RunRow, find_run, list_runs, runs_with_prefix
from app.log.totals import use_by_owner
from app.web.access import Role
from app.web.console.door import Page
from app.web.console.visit import Visit

PAGE_RUNS = 50
OPENING_CHARS = 120
STATUSES = ("running", "paused", "completed", "failed", "cancelled")


async def search(visit: Visit) -> web.Response:
    engine, times, problems = visit.service.engine, {}, {}
    for name in filter(visit.asked, ("since", "until")):
        try:
            moment = datetime.fromisoformat(visit.asked(name))
            times[name] = int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()) * SECOND
        except (ValueError, OverflowError):
            problems[name] = "must be a time, such as 2027-01-31T09:30"
    only = RunFilter(
        owner=visit.asked("app") or None,
        agent=visit.asked("agent") or None,
        statuses=(visit.asked("status"),) if visit.asked("status") else (),
        since=times.get("since"),
        until=times.get("until"),
    )
    owners = list(await use_by_owner(engine.store))
    if problems:
        runs = []
    elif text := visit.asked("q"):
        runs = [run for run in await _named(engine, text, owners) if _passes(run, only)]
    else:
        before = await find_run(engine.store, visit.asked("before"))
        runs = await list_runs(engine.store, only, PAGE_RUNS + 1, before)
    older = runs[PAGE_RUNS - 1].id if len(runs) > PAGE_RUNS and not visit.asked("q") else None
    runs = runs[:PAGE_RUNS]
    messages = {run.id: await _opening(engine, run) for run in runs}
    context = {"runs": runs, "messages": messages, "older": older, "owners": owners, "statuses": STATUSES}
    return visit.page("runs", 400 if problems else 200, **context, problems=problems)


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
