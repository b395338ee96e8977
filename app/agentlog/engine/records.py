"""Reading runs and conversations from the store."""

from collections import defaultdict

from agentlog.catalog.setup import Setup
from agentlog.log.event import AnyEvent
from agentlog.log.events.runs import RUN_ACCEPTED
from agentlog.log.runs import earlier_turns, events_at
from agentlog.log.store import PAGE, Store
from agentlog.projections.memory import Memory
from agentlog.projections.record import Record
from agentlog.projections.turns import TurnChooser, Turns, copied_turns

FIRST_TURNS = 16  # each further read takes twice as many


async def load_record(store: Store, run_id: str) -> Record | None:
    return await complete_record(store, await store.read(run_id))


async def complete_record(store: Store, first_page: list[AnyEvent]) -> Record | None:
    if not (first_page and RUN_ACCEPTED.matches(first_page[0])):
        return None
    record = Record.of(first_page)
    if len(first_page) == PAGE:
        async for event in store.events(record.id, record.last.seq):
            record.add(event)
    return record


async def load_quoted_turns(store: Store, record: Record) -> Turns:
    """What its writes and approvals need in order to be shown. Only users' code puts earlier turns into those."""
    intents = (attempt.started for attempts in record.steps.values() for attempt in attempts)
    decidable = (each for each in intents if "writes" in each.envelope or each.envelope["kind"] == "approval")
    return await load_memory(store, record) if any("memory" in (each.content or ()) for each in decidable) else {}


async def load_memory(store: Store, record: Record, setup: Setup | None = None) -> Turns:
    """What the run's conversation remembers before it: all of it or, given its setup, as much as it can send."""
    admission = record.accepted.envelope
    if admission["turn"] == 1:
        return copied_turns(record.accepted.payload)
    if setup and setup.remembers == 0:
        return {}
    turns: Turns = {}
    chooser, before = TurnChooser(record), admission["turn"]
    most = (setup.remembers + 1) // 2 if setup and setup.remembers else FIRST_TURNS
    while before > 1 and (page := await earlier_turns(store, admission["conversation"], before, most)):
        turns = await read_turns(store, chooser, page) | turns
        turns = copied_turns(page[-1][0].content) | turns  # only a conversation's first turn can have any
        before, most = page[-1][0].envelope["turn"], 2 * most
        if setup and Memory(turns, setup).is_full():
            break
    return turns


async def read_turns(store: Store, chooser: TurnChooser, page: list[tuple[AnyEvent, AnyEvent]]) -> Turns:
    """From the start and the end of each, newest first."""
    chosen = [turn for accepted, ended in page if (turn := chooser.choose(accepted, ended))]
    events: defaultdict[str, dict[int, AnyEvent]] = defaultdict(dict)
    for event in await events_at(store, [(turn.accepted.stream, seq) for turn in chosen for seq in turn.seqs]):
        events[event.stream][event.seq] = event
    return {turn.number: turn.read(events[turn.accepted.stream]) for turn in reversed(chosen)}
