"""Loading runs for pages: who may see one, the record of the read, and the refusal to show one that was altered."""

from typing import NamedTuple

from agentlog.audit.chain import Tampered
from agentlog.audit.intact import intact_events, intact_start
from agentlog.log.event import AnyEvent
from agentlog.log.events import Json
from agentlog.log.runs import RunRow, find_run, origins
from agentlog.log.search import RunFilter
from agentlog.log.store import Store
from agentlog.projections.record import Record
from agentlog.projections.summary import RunSummary, run_summary
from agentlog.projections.view import RunView, run_view, streamed_texts
from agentlog.web.console.context import PageContext
from agentlog.web.wire import HttpError

PAGE_TURNS = 20


class AlteredTurn(NamedTuple):
    id: str
    turn: int
    problem: str


class ListedRun(NamedTuple):
    row: RunRow
    summary: RunSummary | None  # None if its first event has been altered


async def visible_row(ctx: PageContext, run_id: str | None = None) -> RunRow:
    row = await find_run(ctx.service.runtime.store, run_id or ctx.request.match_info["id"])
    if not (row and await visible(ctx, [row])):
        raise HttpError(404, "there is no such run")
    return row


async def visible(ctx: PageContext, rows: list[RunRow]) -> list[RunRow]:
    """An operator sees every run, and anyone else only those that they started."""
    if ctx.may("operator") or not rows:
        return rows
    found = await origins(ctx.service.runtime.store, [row.id for row in rows])
    return [row for row in rows if found[row.id].owner == ctx.caller.name]


async def read_run(ctx: PageContext, row: RunRow) -> tuple[Record, RunView]:
    """For a page that shows it, so the read is recorded. Raises `Tampered`."""
    await ctx.service.runtime.reads.note(ctx.caller.name, "show", [row.id])
    return _folded(await intact_events(ctx.service.runtime.store, row))


def _folded(events: list[AnyEvent]) -> tuple[Record, RunView]:
    record = Record.of(events)
    return record, run_view(record, streamed=streamed_texts(events))


async def visible_run(ctx: PageContext, run_id: str | None = None) -> RunView:
    return (await read_run(ctx, await visible_row(ctx, run_id)))[1]


def run_context(ctx: PageContext, run: RunView) -> Json:
    """What a run's templates need. `follow` streams from the oldest running step, so none of its text is missed."""
    after = min((step.seq for step in run.latest_attempts if step.status == "running"), default=run.last_seq)
    return {"run": run, "follow": None if run.ended else f"{ctx.root}/runs/{run.id}/stream?after={after}"}


async def turns_before(ctx: PageContext, run: RunView) -> list[RunView | AlteredTurn]:
    """The latest turns before this one that the caller may see, oldest first."""
    store = ctx.service.runtime.store
    only = RunFilter(conversation=run.conversation)
    rows = await visible(ctx, (await ctx.operations.find(only, PAGE_TURNS, await find_run(store, run.id))).runs)
    await ctx.service.runtime.reads.note(ctx.caller.name, "show", [row.id for row in rows])
    return [await _turn(store, row) for row in reversed(rows)]


async def _turn(store: Store, row: RunRow) -> RunView | AlteredTurn:
    try:
        return _folded(await intact_events(store, row))[1]
    except Tampered as fault:
        return AlteredTurn(row.id, row.turn, str(fault))


async def listed(ctx: PageContext, rows: list[RunRow]) -> list[ListedRun]:
    """For a list, so the reads are recorded."""
    await ctx.service.runtime.reads.note(ctx.caller.name, "search", [row.id for row in rows])
    return [ListedRun(row, await _summary(ctx.service.runtime.store, row)) for row in rows]


async def _summary(store: Store, row: RunRow) -> RunSummary | None:
    try:
        return run_summary(await intact_start(store, row), row)
    except Tampered:
        return None
