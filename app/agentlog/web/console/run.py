"""A run's pages."""

from aiohttp import web

from agentlog.audit.replay import replay_stored
from agentlog.audit.verify import verify_run
from agentlog.engine.records import load_memory, load_record
from agentlog.log.events import Json
from agentlog.log.runs import find_run, last_turn
from agentlog.log.search import RunFilter
from agentlog.projections.record import Record
from agentlog.projections.trace import exchange
from agentlog.projections.view import RunView, run_view
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext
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


async def _visible_record(ctx: PageContext, run_id: str | None = None) -> Record:
    record = await load_record(ctx.service.runtime.store, run_id or ctx.request.match_info["id"])
    if not (record and _may_see(ctx, record.accepted.envelope["owner"])):
        raise HttpError(404, "there is no such run")
    return record


async def visible_run(ctx: PageContext, run_id: str | None = None) -> RunView:
    """For a page that shows it, so the read is recorded."""
    record = await _visible_record(ctx, run_id)
    await ctx.service.runtime.reads.note(ctx.caller.name, "show", [record.id])
    return run_view(record)


def run_context(ctx: PageContext, run: RunView) -> Json:
    """What a run's templates need. `follow` streams from the oldest running step, so none of its text is missed."""
    after = min((step.seq for step in run.latest_attempts if step.status == "running"), default=run.last_seq)
    return {"run": run, "follow": None if run.ended else f"{ctx.root}/runs/{run.id}/stream?after={after}"}


async def turns_before(ctx: PageContext, run: RunView) -> list[RunView]:
    """The latest turns before this one that the caller may see, oldest first."""
    store = ctx.service.runtime.store
    page = await ctx.operations.find(
        RunFilter(conversation=run.conversation), PAGE_TURNS, await find_run(store, run.id)
    )
    rows = [row for row in reversed(page.runs) if _may_see(ctx, row.owner)]
    await ctx.service.runtime.reads.note(ctx.caller.name, "show", [row.id for row in rows])
    return [run_view(turn) for row in rows if (turn := await load_record(store, row.id))]


async def steps(ctx: PageContext) -> web.Response:
    return ctx.render(
        "run/steps", **run_context(ctx, await visible_run(ctx)), first=ctx.number("first"), most=PAGE_STEPS
    )


async def step(ctx: PageContext) -> web.Response:
    record, seq = await _visible_record(ctx), ctx.number("seq")
    attempt = next((a for tries in record.steps.values() for a in tries if a.started.seq == seq), None)
    if attempt is None:
        raise HttpError(404, "there is no such step")
    await ctx.service.runtime.reads.note_with_earlier_turns(ctx.caller.name, "show", record.id)
    sent = None if record.erased else exchange(record, attempt, await load_memory(ctx.service.runtime.store, record))
    run = run_view(record)
    (chosen,) = (each for each in run.steps if each.seq == seq)
    return ctx.render("run/step", **run_context(ctx, run), step=chosen, exchange=sent)


async def conversation(ctx: PageContext) -> web.Response:
    run = await visible_run(ctx)
    latest = await last_turn(ctx.service.runtime.store, run.conversation)
    return ctx.render("run/conversation", **run_context(ctx, run), earlier=await turns_before(ctx, run), latest=latest)


async def events(ctx: PageContext) -> web.Response:
    run, after = await visible_run(ctx), ctx.number("after")
    page = [row.event() for row in await ctx.service.runtime.store.rows(run.id, after, PAGE_EVENTS)]
    return ctx.render("run/events", **run_context(ctx, run), events=page, after=after, most=PAGE_EVENTS)


async def proof(ctx: PageContext) -> web.Response:
    run, runtime = await visible_run(ctx), ctx.service.runtime
    return ctx.render(
        "run/proof", **run_context(ctx, run), report=await verify_run(runtime.store, runtime.keys, run.id)
    )


async def replay(ctx: PageContext) -> web.Response:
    run = await visible_run(ctx)
    await ctx.service.runtime.reads.note_with_earlier_turns(ctx.caller.name, "show", run.id)
    outcome = None if run.status == "running" else await replay_stored(ctx.service.runtime.store, run.id)
    return ctx.render("run/replay", **run_context(ctx, run), replay=outcome)


async def export(ctx: PageContext) -> web.StreamResponse:
    return await send_export(ctx.service, ctx.request, ctx.caller, (await _visible_record(ctx)).id)


async def cancel(ctx: PageContext) -> web.Response:
    record = await _visible_record(ctx)
    await ctx.operations.cancel(record.id, f"cancelled in the console by {ctx.caller.name}")
    if "agent" in ctx.form or not ctx.may("operator"):
        return ctx.redirect("/playground", run=record.id, agent=ctx.form.get("agent", ""), done="cancelled")
    return ctx.redirect(f"/runs/{record.id}", done="cancelled")


async def stream(ctx: PageContext) -> web.StreamResponse:
    return await follow(ctx.service, ctx.request, ctx.caller, (await _visible_record(ctx)).id)


PAGES: list[Page] = [
    ("GET", "/runs/{id}", steps, Role.operator),
    *(
        ("GET", f"/runs/{{id}}/{page.__name__}", page, Role.operator)
        for page in (step, conversation, events, proof, replay, export)
    ),
    ("GET", "/runs/{id}/stream", stream, Role.user),
    ("POST", "/runs/{id}/cancel", cancel, Role.user),
]
