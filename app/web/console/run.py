"""A run's pages."""

from aiohttp import web

from app.audit.replay import replay_stored
from app.audit.verify import verify_run
from app.engine.reading import load_memory, load_record
from app.log.events import Json
from app.log.runs import RunFilter, find_run, list_runs
from app.projections.record import Record
from app.projections.trace import exchange, trace
from app.web.access import Role
from app.web.console.door import Page
from app.web.console.visit import Visit, redirect
from app.web.evidence import send_export
from app.web.team.feed import follow
from app.web.wire import HttpError

PAGE_STEPS = 250
PAGE_EVENTS = 100
PAGE_TURNS = 20


def _may_see(visit: Visit, owner: str) -> bool:
    """An operator sees every run, and anyone else only those that they started."""
    return visit.may("operator") or owner == visit.caller.name


async def visible_record(visit: Visit, run_id: str | None = None) -> Record:
    record = await load_record(visit.service.engine.store, run_id or visit.request.match_info["id"])
    if not (record and _may_see(visit, record.accepted.envelope["owner"])):
        raise HttpError(404, "there is no such run")
    return record


def shown(record: Record) -> Json:
    """What every page of a run is given. `follow` is where to stream from, so as to have all text under way."""
    open_steps = [tries[-1].started.seq for tries in record.steps.values() if not tries[-1].outcome]
    address = f"/console/runs/{record.id}/stream?after={min([*open_steps, record.last.seq])}"
    return {"record": record, "run": _traced(record), "follow": None if record.ended else address}


def _traced(record: Record) -> Json:
    task = record.accepted.content
    return trace(record) | {"team": bool(task and len(task["setup"]["agents"]) > 1)}


async def turns_before(visit: Visit, record: Record) -> list[Json]:
    store = visit.service.engine.store
    only = RunFilter(conversation=record.accepted.envelope["conversation"])
    rows = await list_runs(store, only, PAGE_TURNS, await find_run(store, record.id))
    rows = [row for row in reversed(rows) if _may_see(visit, row.owner)]
    return [_traced(turn) for row in rows if (turn := await load_record(store, row.id))]


async def steps(visit: Visit) -> web.Response:
    return visit.page("run/steps", **shown(await visible_record(visit)), first=visit.number("first"), most=PAGE_STEPS)


async def step(visit: Visit) -> web.Response:
    record, seq = await visible_record(visit), visit.number("seq")
    attempt = next((a for tries in record.steps.values() for a in tries if a.started.seq == seq), None)
    if attempt is None:
        raise HttpError(404, "there is no such step")
    sent = None if record.erased else exchange(record, attempt, await load_memory(visit.service.engine.store, record))
    return visit.page("run/step", **shown(record), attempt=attempt, exchange=sent)


async def conversation(visit: Visit) -> web.Response:
    record = await visible_record(visit)
    only = RunFilter(conversation=record.accepted.envelope["conversation"])
    (latest,) = await list_runs(visit.service.engine.store, only, 1)
    return visit.page("run/conversation", **shown(record), earlier=await turns_before(visit, record), latest=latest)


async def events(visit: Visit) -> web.Response:
    record, after = await visible_record(visit), visit.number("after")
    page = await visit.service.engine.store.read(record.id, after, PAGE_EVENTS)
    return visit.page("run/events", **shown(record), events=page, after=after, most=PAGE_EVENTS)


async def proof(visit: Visit) -> web.Response:
    record, engine = await visible_record(visit), visit.service.engine
    return visit.page("run/proof", **shown(record), report=await verify_run(engine.store, engine.keys, record.id))


async def replay(visit: Visit) -> web.Response:
    record = await visible_record(visit)
    outcome = None if record.status == "running" else await replay_stored(visit.service.engine.store, record.id)
    return visit.page("run/replay", **shown(record), replay=outcome)


async def export(visit: Visit) -> web.StreamResponse:
    return await send_export(visit.service, visit.request, (await visible_record(visit)).id)


async def cancel(visit: Visit) -> web.Response:
    record = await visible_record(visit)
    await visit.service.engine.cancel(record.id, f"cancelled in the console by {visit.caller.name}")
    if "agent" in visit.form or not visit.may("operator"):
        return redirect("/playground", run=record.id, agent=visit.form.get("agent", ""), done="cancelled")
    return redirect(f"/runs/{record.id}", done="cancelled")


async def stream(visit: Visit) -> web.StreamResponse:
    return await follow(visit.service, visit.request, (await visible_record(visit)).id)


PAGES: list[Page] = [
    ("GET", "/runs/{id}", steps, Role.operator),
    *(
        ("GET", f"/runs/{{id}}/{page.__name__}", page, Role.operator)
        for page in (step, conversation, events, proof, replay, export)
    ),
    ("GET", "/runs/{id}/stream", stream, Role.user),
    ("POST", "/runs/{id}/cancel", cancel, Role.user),
]
