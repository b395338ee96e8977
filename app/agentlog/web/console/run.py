"""A run's pages."""

from aiohttp import web

from agentlog.audit.replay import replay_stored
from agentlog.audit.verify import verify_run
from agentlog.engine.records import load_memory, load_record
from agentlog.log.events import Json
from agentlog.log.runs import RunFilter, find_run, list_runs
from agentlog.projections.record import Record
from agentlog.projections.trace import exchange, trace
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext, redirect
from agentlog.web.evidence import send_export
from agentlog.web.team.feed import follow
from agentlog.web.tokens import Role
from agentlog.web.wire import HttpError

PAGE_STEPS = 250
PAGE_EVENTS = 100
PAGE_TURNS = 20


def _may_see(ctx: PageContext, owner: str) -> bool:
    """An operator sees every run, and anyone else only those that they started."""
    return ctx.may("operator") or owner == ctx.caller.name


async def visible_record(ctx: PageContext, run_id: str | None = None) -> Record:
    record = await load_record(ctx.service.engine.store, run_id or ctx.request.match_info["id"])
    if not (record and _may_see(ctx, record.accepted.envelope["owner"])):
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


async def turns_before(ctx: PageContext, record: Record) -> list[Json]:
    store = ctx.service.engine.store
    only = RunFilter(conversation=record.accepted.envelope["conversation"])
    rows = await list_runs(store, only, PAGE_TURNS, await find_run(store, record.id))
    rows = [row for row in reversed(rows) if _may_see(ctx, row.owner)]
    return [_traced(turn) for row in rows if (turn := await load_record(store, row.id))]


async def steps(ctx: PageContext) -> web.Response:
    return ctx.render("run/steps", **shown(await visible_record(ctx)), first=ctx.number("first"), most=PAGE_STEPS)


async def step(ctx: PageContext) -> web.Response:
    record, seq = await visible_record(ctx), ctx.number("seq")
    attempt = next((a for tries in record.steps.values() for a in tries if a.started.seq == seq), None)
    if attempt is None:
        raise HttpError(404, "there is no such step")
    sent = None if record.erased else exchange(record, attempt, await load_memory(ctx.service.engine.store, record))
    return ctx.render("run/step", **shown(record), attempt=attempt, exchange=sent)


async def conversation(ctx: PageContext) -> web.Response:
    record = await visible_record(ctx)
    only = RunFilter(conversation=record.accepted.envelope["conversation"])
    (latest,) = await list_runs(ctx.service.engine.store, only, 1)
    return ctx.render("run/conversation", **shown(record), earlier=await turns_before(ctx, record), latest=latest)


async def events(ctx: PageContext) -> web.Response:
    record, after = await visible_record(ctx), ctx.number("after")
    page = await ctx.service.engine.store.read(record.id, after, PAGE_EVENTS)
    return ctx.render("run/events", **shown(record), events=page, after=after, most=PAGE_EVENTS)


async def proof(ctx: PageContext) -> web.Response:
    record, engine = await visible_record(ctx), ctx.service.engine
    return ctx.render("run/proof", **shown(record), report=await verify_run(engine.store, engine.keys, record.id))


async def replay(ctx: PageContext) -> web.Response:
    record = await visible_record(ctx)
    outcome = None if record.status == "running" else await replay_stored(ctx.service.engine.store, record.id)
    return ctx.render("run/replay", **shown(record), replay=outcome)


async def export(ctx: PageContext) -> web.StreamResponse:
    return await send_export(ctx.service, ctx.request, (await visible_record(ctx)).id)


async def cancel(ctx: PageContext) -> web.Response:
    record = await visible_record(ctx)
    await ctx.service.engine.cancel(record.id, f"cancelled in the console by {ctx.caller.name}")
    if "agent" in ctx.form or not ctx.may("operator"):
        return redirect("/playground", run=record.id, agent=ctx.form.get("agent", ""), done="cancelled")
    return redirect(f"/runs/{record.id}", done="cancelled")


async def stream(ctx: PageContext) -> web.StreamResponse:
    return await follow(ctx.service, ctx.request, (await visible_record(ctx)).id)


PAGES: list[Page] = [
    ("GET", "/runs/{id}", steps, Role.operator),
    *(
        ("GET", f"/runs/{{id}}/{page.__name__}", page, Role.operator)
        for page in (step, conversation, events, proof, replay, export)
    ),
    ("GET", "/runs/{id}/stream", stream, Role.user),
    ("POST", "/runs/{id}/cancel", cancel, Role.user),
]
