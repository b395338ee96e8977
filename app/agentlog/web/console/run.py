"""A run's pages."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from aiohttp import web

from agentlog.audit.chain import Tampered
from agentlog.audit.intact import check_earlier_turns
from agentlog.audit.replay import replay_stored
from agentlog.audit.verify import verify_conversation
from agentlog.engine.records import load_memory
from agentlog.errors import MALFORMED
from agentlog.log.event import AnyEvent, Row, iso
from agentlog.log.events import Json
from agentlog.log.runs import RunRow, last_turn, turn_of
from agentlog.log.search import RunFilter
from agentlog.projections.record import Attempt, Record
from agentlog.projections.trace import exchange
from agentlog.projections.transcript import transcript_of
from agentlog.projections.view import RunView, StepView
from agentlog.web.console.auth import Handler, Page
from agentlog.web.console.context import PageContext
from agentlog.web.console.run_access import (
    PAGE_TURNS,
    listed,
    read_run,
    run_context,
    turns_before,
    visible_row,
    visible_run,
)
from agentlog.web.evidence import send_export
from agentlog.web.team.feed import follow
from agentlog.web.tokens import Role
from agentlog.web.wire import HttpError

PAGE_STEPS = 250
PAGE_EVENTS = 100
PAGE_FORKS = 10

Tab = Callable[[PageContext, RunRow], Awaitable[web.Response]]


def tab(show: Tab) -> Handler:
    """A page of one run. If it comes upon an altered event, it says so in place of what it would show."""

    async def handle(ctx: PageContext) -> web.Response:
        row = await visible_row(ctx)
        try:
            return await show(ctx, row)
        except Tampered as fault:
            return ctx.render("run/altered", row=row, run=None, follow=None, fault=fault)

    return handle


def render_tab(ctx: PageContext, name: str, row: RunRow, run: RunView, status: int = 200, **more: Any) -> web.Response:
    return ctx.render(f"run/{name}", status, row=row, **run_context(ctx, run), **more)


def chosen_step(record: Record, run: RunView, seq: int) -> tuple[Attempt, StepView]:
    for step in run.steps:
        if step.seq == seq:
            return record.steps[step.name][step.attempt - 1], step
    raise HttpError(404, "there is no such step")


async def steps(ctx: PageContext, row: RunRow) -> web.Response:
    _, run = await read_run(ctx, row)
    page = await ctx.operations.find(RunFilter(parent=row.id), PAGE_FORKS)
    forks, shown = await listed(ctx, page.runs), ctx.paged(run.steps, PAGE_STEPS)
    return render_tab(ctx, "steps", row, run, steps=shown, forks=forks, more_forks=page.next)


async def step(ctx: PageContext, row: RunRow) -> web.Response:
    record, run = await read_run(ctx, row)
    attempt, chosen = chosen_step(record, run, ctx.number("seq"))
    await ctx.service.runtime.reads.note_with_earlier_turns(ctx.caller.name, "show", row.id)
    sent = None if record.erased else await _exchange(ctx, row, record, attempt)
    transcript = transcript_of(sent["request"]) if sent else None
    return render_tab(ctx, "step", row, run, step=chosen, exchange=sent, transcript=transcript)


async def _exchange(ctx: PageContext, row: RunRow, record: Record, attempt: Attempt) -> Json:
    """A request that has its digest vouches for the turns that it quotes. Only for any other are they checked."""
    store = ctx.service.runtime.store
    with suppress(*MALFORMED):
        if (sent := exchange(record, attempt, await load_memory(store, record)))["exact"]:
            return sent
    await check_earlier_turns(store, row)
    return exchange(record, attempt, await load_memory(store, record))


async def conversation(ctx: PageContext, row: RunRow) -> web.Response:
    store, (_, run) = ctx.service.runtime.store, await read_run(ctx, row)
    latest = await last_turn(store, row.conversation) or row
    later = await turn_of(store, row.conversation, row.turn + PAGE_TURNS + 1)
    return render_tab(ctx, "conversation", row, run, earlier=await turns_before(ctx, run), later=later, latest=latest)


async def replies(ctx: PageContext) -> web.Response:
    return ctx.render("run/replies", run=await visible_run(ctx), before=ctx.number("before"))


async def _header(ctx: PageContext, row: RunRow) -> Json:
    """For the tabs that are shown also if the run has been altered."""
    try:
        return run_context(ctx, (await read_run(ctx, row))[1]) | {"row": row}
    except Tampered as fault:
        return {"row": row, "run": None, "follow": None, "fault": fault}


async def events(ctx: PageContext, row: RunRow) -> web.Response:
    header, after = await _header(ctx, row), ctx.number("after")
    rows = await ctx.service.runtime.store.rows(row.id, after, PAGE_EVENTS + 1)
    page = [(each.at, _as_stored(each)) for each in rows[:PAGE_EVENTS]]
    return ctx.render("run/events", **header, events=page, after=after, most=PAGE_EVENTS, more=len(rows) > len(page))


def _as_stored(row: Row) -> Json:
    try:
        event: AnyEvent = row.event()
        facts = {"at": iso(row.at), "hash": row.hash.hex(), "envelope": event.envelope, "payload": event.content}
    except MALFORMED:
        facts = {"envelope": str(row.envelope), "unreadable": repr(row.payload)}
    return {"seq": row.seq, "type": row.type, **facts}


async def proof(ctx: PageContext, row: RunRow) -> web.Response:
    runtime = ctx.service.runtime
    header = await _header(ctx, row)
    return ctx.render("run/proof", **header, report=await verify_conversation(runtime.store, runtime.keys, row))


async def replay(ctx: PageContext, row: RunRow) -> web.Response:
    store, (_, run) = ctx.service.runtime.store, await read_run(ctx, row)
    await ctx.service.runtime.reads.note_with_earlier_turns(ctx.caller.name, "show", row.id)
    await check_earlier_turns(store, row)
    outcome = None if run.status == "running" else await replay_stored(store, row.id)
    return render_tab(ctx, "replay", row, run, replay=outcome)


async def export(ctx: PageContext) -> web.StreamResponse:
    return await send_export(ctx.service, ctx.request, ctx.caller, (await visible_row(ctx)).id)


async def cancel(ctx: PageContext) -> web.Response:
    row = await visible_row(ctx)
    await ctx.operations.cancel(row.id, f"cancelled in the console by {ctx.caller.name}")
    done = "cancelled" if row.is_unfinished else "ended"
    if "playground" in ctx.form or not ctx.may("operator"):
        return ctx.redirect("/playground", run=row.id, done=done)
    return ctx.redirect(f"/runs/{row.id}", done=done)


async def stream(ctx: PageContext) -> web.StreamResponse:
    return await follow(ctx.service, ctx.request, ctx.caller, (await visible_row(ctx)).id)


PAGES: list[Page] = [
    ("GET", "/runs/{id}", tab(steps), Role.operator),
    *(
        ("GET", f"/runs/{{id}}/{page.__name__}", tab(page), Role.operator)
        for page in (step, conversation, events, proof, replay)
    ),
    ("GET", "/runs/{id}/export", export, Role.operator),
    ("GET", "/runs/{id}/replies", replies, Role.user),
    ("GET", "/runs/{id}/stream", stream, Role.user),
    ("POST", "/runs/{id}/cancel", cancel, Role.user),
]
