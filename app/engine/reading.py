"""Reading runs and conversations from the store."""

from app.log.event import AnyEvent
from app.log.events import RUN_ACCEPTED, Json
from app.log.runs import earlier_turns
from app.log.store import PAGE, Store
from app.projections.record import Record
from app.projections.requests import remembered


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


async def load_memory(store: Store, record: Record) -> list[Json]:
    """All that the run's conversation remembers before it. Erased turns are forgotten."""
    admission = record.accepted.envelope
    if admission["turn"] == 1:
        return record.accepted.payload.get("memory", [])
    return remembered(await earlier_turns(store, admission["conversation"], admission["turn"]))
