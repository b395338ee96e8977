"""Reading a stored event in the shape that its type has today. Events are hashed, so none is ever rewritten."""

from collections.abc import Callable, Iterable

from agentlog.errors import UserError
from agentlog.log import format1
from agentlog.log.definitions import Definitions
from agentlog.log.event import AnyEvent, Row
from agentlog.log.events.runs import RUN_ACCEPTED, RUN_PAUSED, STEP_STARTED

# By type and version. Each changes a freshly parsed event, which may be erased, into the next version.
UPCASTERS: dict[tuple[str, int], Callable[[AnyEvent], None]] = {
    (RUN_ACCEPTED.name, 1): format1.upcast_accepted,
    (RUN_PAUSED.name, 1): format1.upcast_paused,
    (STEP_STARTED.name, 1): format1.upcast_started,
}
NEWEST = {name: version + 1 for name, version in sorted(UPCASTERS)}  # every other type is at version 1


class UnknownEvent(UserError):
    def __init__(self, stream: str, seq: int, what: str) -> None:
        super().__init__(f"event {seq} of {stream} is {what}, which this agentlog cannot read: upgrade agentlog")


def upcast(row: Row) -> AnyEvent:
    """Raises `UnknownEvent`."""
    event, newest = row.event(), NEWEST.get(row.type, 1)
    if row.version != newest:
        if not 0 < row.version < newest:
            raise UnknownEvent(row.stream, row.seq, f"{row.type} version {row.version}")
        for version in range(row.version, newest):
            UPCASTERS[row.type, version](event)
    return event


async def decode(rows: Iterable[Row], definitions: Definitions) -> list[AnyEvent]:
    """The events in today's shapes, and each run's `setup` with its definitions in place."""
    events = [upcast(row) for row in rows]
    for event in events:
        if event.type == RUN_ACCEPTED.name and event.content and "setup" in event.content:
            event.content["setup"] = await definitions.resolve(event.content["setup"])
    return events
