"""Which forks hold a copy of a run: of their parent, of the turns that it remembered, and of all that it had copied."""

import asyncio
from collections.abc import AsyncIterator, Callable

from agentlog.log.event import AnyEvent
from agentlog.log.events.runs import RUN_ENDED
from agentlog.log.evidence import kept_forks, last_position, turns
from agentlog.log.holds import is_held
from agentlog.log.origin import FORK_OWNER
from agentlog.log.runs import RunRow, find_run, halts
from agentlog.log.store import Store
from agentlog.projections.turns import copied_turns, is_remembered

Selector = Callable[[RunRow], bool]


async def forks_holding(store: Store, selected: Selector) -> AsyncIterator[RunRow]:
    """The forks that are not erased, and hold a copy of a selected run. That run may be erased already."""
    for fork in await kept_forks(store):
        await asyncio.sleep(0)
        if await _holds_copy(store, fork, selected):
            yield fork


async def leftover_forks(store: Store) -> AsyncIterator[RunRow]:
    """The forks that hold text which has been erased where it came from, and that no legal hold keeps."""
    async for fork in forks_holding(store, lambda run: bool(run.erased)):
        if not await is_held(store, fork.id):
            yield fork


async def _holds_copy(store: Store, fork: RunRow, selected: Selector) -> bool:
    while fork.owner == FORK_OWNER:
        (accepted,) = await store.read(fork.id, limit=1)
        if not (parent := await find_run(store, accepted.envelope["parent"])):
            return False  # it was forked from the export of another log
        if selected(parent):
            return True
        for turn in await turns(store, parent.conversation) if parent.turn > 1 else ():
            if turn.turn < parent.turn and selected(turn) and await _copied(store, fork, accepted, turn):
                return True
        fork = parent
    return False


async def _copied(store: Store, fork: RunRow, accepted: AnyEvent, turn: RunRow) -> bool:
    """A fork lists the turns that it copied. If it is erased or of format 1, the order of events has to tell."""
    if accepted.content and "memory" not in accepted.content:
        # A history that a chat completion was given is stored in turn 1, and its turns are numbered up to 0.
        return any(max(number, 1) == turn.turn for number in copied_turns(accepted.payload))
    remembered = any(is_remembered(halt.envelope) for halt in await halts(store, turn.id, 0) if RUN_ENDED.matches(halt))
    return remembered and (not turn.erased or await last_position(store, turn.id) > fork.position)
