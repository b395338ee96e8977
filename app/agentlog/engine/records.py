"""Reading runs and conversations from the store."""

from agentlog.log.event import AnyEvent
from agentlog.log.events.runs import RUN_ACCEPTED
from agentlog.log.runs import earlier_turns
from agentlog.log.store import PAGE, Store
from agentlog.projections.memory import FORKED, Turns, turns_of
from agentlog.projections.record import Record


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


async def load_memory(store: Store, record: Record, messages: int | None = None) -> Turns:
    """What the run's conversation remembers before it: all, or at least that many messages. Erased turns are gone."""
    admission = record.accepted.envelope
    if admission["turn"] == 1:
        copied = record.accepted.payload.get("memory")
        return {FORKED: copied} if copied else {}
    turns = admission["turn"] if messages is None else (messages + 1) // 2
    return turns_of(await earlier_turns(store, admission["conversation"], admission["turn"], turns)) if turns else {}
