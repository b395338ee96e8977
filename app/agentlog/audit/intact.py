"""Reading runs for people: only what matches its hashes. Each function raises `Tampered` for anything else."""

import asyncio
from typing import NamedTuple

from agentlog.audit.chain import BLANKED, MISSING, Tampered, check_event, checked_rows
from agentlog.log.definitions import MissingDefinition
from agentlog.log.event import GENESIS, AnyEvent, Row
from agentlog.log.evidence import erased_at, turns_up_to
from agentlog.log.runs import RunRow
from agentlog.log.store import PAGE, Store
from agentlog.projections.record import Record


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
    await check_earlier_turns(store, run)
    await intact_events(store, run)


async def check_earlier_turns(store: Store, run: RunRow) -> None:
    for turn in (await turns_up_to(store, run))[:-1] if run.turn > 1 else ():
        await intact_events(store, turn)
        await asyncio.sleep(0)


class _Checked(NamedTuple):
    intact_turns: int  # how many, from the first
    problem: str | None = None  # with the turn after those


class IntactRecords:
    """For many runs, newest first: as `check_turns`, without checking a conversation again for each of its turns."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._checked: dict[str, _Checked] = {}  # by conversation, until its first turn has been asked for
        self._checking = asyncio.Lock()

    async def load(self, run: RunRow) -> Record:
        if run.turn > 1:
            async with self._checking:
                await self._check_earlier_turns(run)
        else:
            self._checked.pop(run.conversation, None)
        return Record.of(await intact_events(self._store, run))

    async def _check_earlier_turns(self, run: RunRow) -> None:
        checked = self._checked.get(run.conversation, _Checked(0))
        if checked.intact_turns >= run.turn - 1:
            return
        if checked.problem:
            raise Tampered(checked.problem)
        for turn in (await turns_up_to(self._store, run))[:-1]:
            try:
                await intact_events(self._store, turn)
            except Tampered as fault:
                self._checked[run.conversation] = _Checked(turn.turn - 1, str(fault))
                raise
            await asyncio.sleep(0)
        self._checked[run.conversation] = _Checked(run.turn - 1)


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
