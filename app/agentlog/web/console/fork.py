"""Running again from a step, with a change, and the fork beside its parent."""

from aiohttp import web

from agentlog.audit.comparison import compare_step, compared_steps
from agentlog.audit.fork import Changes, changeable
from agentlog.audit.intact import check_earlier_turns
from agentlog.audit.source import Source
from agentlog.errors import Refused, UserError
from agentlog.log.runs import RunRow, find_run
from agentlog.projections.record import Record
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext
from agentlog.web.console.formats import with_plain_line_ends
from agentlog.web.console.run import chosen_step, render_tab, tab
from agentlog.web.console.run_access import read_run
from agentlog.web.tokens import Role
from agentlog.web.wire import HttpError

PAGE_PARTS = 50


async def fork(ctx: PageContext, row: RunRow) -> web.Response:
    """The form, and what it asks for. It has the recorded values, and only those that were edited are changes."""
    record, run = await read_run(ctx, row)
    attempt, step = chosen_step(record, run, ctx.number("seq"))
    if record.erased:
        raise HttpError(400, "this run has been erased, so it cannot be run again")
    recorded, status, problem = changeable(record, attempt), 200, None
    if ctx.request.method == "POST":
        try:
            fork_id = await _start(ctx, row, _changes(ctx, step.name, recorded))
            return ctx.redirect(f"/runs/{fork_id}/compare")
        except Refused as refusal:
            status, problem = refusal.http_status or 400, refusal.code.description
        except UserError as error:
            status, problem = 400, str(error)
    return render_tab(ctx, "fork", row, run, status, step=step, values=recorded | dict(ctx.form), problem=problem)


def _changes(ctx: PageContext, step: str, recorded: dict[str, str]) -> Changes:
    """A browser rewrites line ends, which is no edit."""
    form = ctx.form
    sent = {name: with_plain_line_ends(form[name]) for name in recorded if name in form}
    edited = {name: text for name, text in sent.items() if text != with_plain_line_ends(recorded[name])}
    for name, label in (("prompt", "message"), ("model", "model")):
        if name in edited and not edited[name].strip():
            raise UserError(f"the {label} cannot be empty")
    return Changes(at=step, result=form.get("result") or None, allow_writes="allow_writes" in form, **edited)


async def _start(ctx: PageContext, parent: RunRow, changes: Changes) -> str:
    await ctx.service.runtime.reads.note_with_earlier_turns(ctx.caller.name, "fork", parent.id)
    return await ctx.operations.fork(await Source.stored(ctx.service.runtime.store, parent.id), changes)


async def comparison(ctx: PageContext, row: RunRow) -> web.Response:
    record, run = await read_run(ctx, row)
    parent_row = await find_run(ctx.service.runtime.store, run.parent) if run.parent else None
    if parent_row is None:
        raise HttpError(404, "this run is no fork of a run in this log")
    parent_record, parent = await read_run(ctx, parent_row)
    names, parts = ctx.paged(compared_steps(parent_record, record), PAGE_PARTS), []
    if not (record.erased or parent_record.erased):
        sides = await _source(ctx, parent_row, parent_record), await _source(ctx, row, record)
        parts = [compare_step(*sides, name) for name in names.items]
    return render_tab(ctx, "compare", row, run, parent=parent, parts=parts, names=names)


async def _source(ctx: PageContext, row: RunRow, record: Record) -> Source:
    """Its requests quote the earlier turns."""
    store = ctx.service.runtime.store
    await ctx.service.runtime.reads.note_with_earlier_turns(ctx.caller.name, "show", row.id)
    await check_earlier_turns(store, row)
    return await Source.of(store, record)


PAGES: list[Page] = [
    *((method, "/runs/{id}/fork", tab(fork), Role.admin) for method in ("GET", "POST")),
    ("GET", "/runs/{id}/compare", tab(comparison), Role.operator),
]
