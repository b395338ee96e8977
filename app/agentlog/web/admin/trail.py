"""The audit trail: the streams that say who changed what and who was turned away, merged by time."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from agentlog.catalog.fields import Definition
from agentlog.catalog.problems import validate
from agentlog.catalog.sealing import SECRETS, concealed
from agentlog.log.event import AnyEvent, iso
from agentlog.log.events import Json
from agentlog.log.events.audit import ERASURES, REFUSALS
from agentlog.log.events.catalog import CATALOG, CONFIG_APPLIED
from agentlog.web.service import Service

SOURCES = {"changes": CATALOG, "refusals": REFUSALS, "erasures": ERASURES}


class TrailQuery(Definition):
    source: Literal["changes", "refusals", "erasures"] | None = None
    limit: Annotated[int, Field(ge=1, le=500)] = 20
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,15}(\.[0-9]{1,15}){2}$")] | None = None


_QUERY = TypeAdapter(TrailQuery)


async def read_trail(service: Service, asked: Json) -> tuple[list[AnyEvent], str | None]:
    """A page, newest first, and the cursor of the next: how many events of each stream are still to come."""
    store, query = service.runtime.store, validate(_QUERY, asked)
    await service.runtime.refusals.record()
    marks = query.cursor.split(".") if query.cursor else [None] * len(SOURCES)
    left: dict[str, int] = {}
    pages = []
    for (source, stream), mark in zip(SOURCES.items(), marks, strict=True):
        last = await store.last(stream) if query.source in (None, source) else None
        left[stream] = end = min(last.seq, int(mark or last.seq)) if last else 0
        pages.append(await store.read(stream, max(0, end - query.limit), min(end, query.limit)))
    events: list[AnyEvent] = []
    while len(events) < query.limit and any(pages):
        events.append(max(filter(None, pages), key=lambda page: page[-1].at).pop())
        left[events[-1].stream] -= 1
    return events, ".".join(map(str, left.values())) if any(left.values()) else None


def trail_entry(event: AnyEvent) -> Json:
    facts = concealed(event.envelope | (event.content or {}))
    if CONFIG_APPLIED.matches(event):
        facts["entries"] = {kind: list(entries) for kind, entries in facts["entries"].items()}
    elif fields := facts.get("fields"):
        removed = {name: None for name in SECRETS if name in fields and fields[name] is None}
        facts["fields"] = concealed(fields) | removed
    place = {"stream": event.stream, "seq": event.seq, "hash": event.hash.hex()}
    return {"at": iso(event.at), "type": event.type, "actor": None, **facts, **place}
