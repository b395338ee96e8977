"""Reading runs for people: only what matches its hashes. Each function raises `Tampered` for anything else."""

import asyncio

from agentlog.audit.chain import BLANKED, MISSING, Tampered, check_event, checked_rows
from agentlog.log.definitions import MissingDefinition
from agentlog.log.event import GENESIS, AnyEvent, Row
from agentlog.log.evidence import erased_at, turns_up_to
from agentlog.log.runs import RunRow, find_run
from agentlog.log.store import PAGE, Store


async def intact_events(store: Store, run: RunRow) -> list[AnyEvent]:
    return await _decoded(store, await checked_rows(store, run.id))


async def intact_start(store: Store, run: RunRow) -> AnyEvent:
    """The run's first event, which is all that a list needs."""
    if not (row := next(iter(await store.rows(run.id, limit=1)), None)):
        raise Tampered(MISSING, (run.id, 1))
    check_event(row, 0, GENESIS)
    if row.payload is None and not await erased_at(store, run.id):
        raise Tampered(BLANKED, (run.id, 1))
    return (await _decoded(store, [row]))[0]


async def check_turns(store: Store, run: RunRow) -> None:
    """The run and the turns before it: all that its export, a replay or a fork reads."""
    for turn in await turns_up_to(store, run):
        await intact_events(store, turn)
        await asyncio.sleep(0)


async def check_run(store: Store, run_id: str) -> None:
    """As `check_turns`, if the log has that run."""
    if run := await find_run(store, run_id):
        await check_turns(store, run)


async def _decoded(store: Store, rows: list[Row]) -> list[AnyEvent]:
    events = []
    try:
        for start in range(0, len(rows), PAGE):
            if start:
                await asyncio.sleep(0)
            events += await store.decode(rows[start : start + PAGE])
    except MissingDefinition as error:
        raise Tampered(str(error), (rows[0].stream, 1)) from None
    return events
