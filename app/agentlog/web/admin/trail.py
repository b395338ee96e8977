"""The audit trail: the streams that say who changed, read, cancelled or erased what, merged by time."""

from datetime import UTC, datetime
from typing import Annotated, Literal

import orjson
from pydantic import Field, TypeAdapter

from agentlog.catalog.fields import Definition
from agentlog.catalog.problems import validate
from agentlog.catalog.sealing import SECRETS, concealed
from agentlog.catalog.state import CatalogState
from agentlog.log.event import SECOND, AnyEvent, iso
from agentlog.log.events import Json
from agentlog.log.events.audit import ERASURES, HOLDS, KEYS, READS, REFUSALS
from agentlog.log.events.catalog import CATALOG, CONFIG_APPLIED
from agentlog.log.events.runs import CANCELLATIONS
from agentlog.log.trail import TrailFilter, newest_events
from agentlog.web.service import Service

# A cursor has a number for each, in this order, so a new source goes at the end.
SOURCES = {
    "changes": CATALOG,
    "refusals": REFUSALS,
    "erasures": ERASURES,
    "reads": READS,
    "cancellations": CANCELLATIONS,
    "holds": HOLDS,
    "keys": KEYS,
}
Text = Annotated[str, Field(min_length=1, max_length=300)]


class TrailQuery(Definition):
    source: Literal[tuple(SOURCES)] | None = None  # type: ignore[valid-type]
    actor: Text | None = None
    entry: Text | None = None  # an id, or `KIND/id`
    run: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")] | None = None
    since: datetime | None = None
    until: datetime | None = None
    limit: Annotated[int, Field(ge=1, le=500)] = 20
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,15}(\.[0-9]{1,15}){2,15}$")] | None = None


_QUERY = TypeAdapter(TrailQuery)


async def read_trail(service: Service, asked: Json) -> tuple[list[AnyEvent], str | None]:
    """A page, newest first, and the cursor of the next: the `seq` from which each stream is still to come."""
    store, query = service.runtime.store, validate(_QUERY, asked)
    await service.runtime.refusals.record()
    only = _filter(query, service.runtime.catalog)
    marks = dict(zip(SOURCES, map(int, query.cursor.split(".")), strict=False)) if query.cursor else None
    pages = []
    for source, stream in SOURCES.items():
        last = await store.last(stream) if query.source in (None, source) else None
        end = 0 if last is None else last.seq if marks is None else min(last.seq, marks.get(source, 0))
        pages.append(await newest_events(store, stream, end, only, query.limit + 1))
    events: list[AnyEvent] = []
    while len(events) < query.limit and any(pages):
        events.append(max(filter(None, pages), key=lambda page: page[0].at).pop(0))
    await service.runtime.catalog.catch_up()  # so that it knows what each of these changes replaced
    return events, ".".join(str(page[0].seq if page else 0) for page in pages) if any(pages) else None


def _filter(query: TrailQuery, catalog: CatalogState) -> TrailFilter:
    kind, _, key = (query.entry or "").rpartition("/")
    facts = {"actor": query.actor, "kind": kind, "id": key}
    if kind in ("agents", "teams") and key in catalog.named:
        facts["id"] = catalog.named[key].id
    texts = [orjson.dumps({name: value}).decode()[1:-1] for name, value in facts.items() if value]
    if query.run:
        texts.append(f'"{query.run}"')
    return TrailFilter(texts, _microseconds(query.since), _microseconds(query.until))


def _microseconds(time: datetime | None) -> int | None:
    return None if time is None else round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * SECOND)


def trail_entry(event: AnyEvent, catalog: CatalogState) -> Json:
    facts = concealed(event.envelope | (event.content or {}))
    if CONFIG_APPLIED.matches(event):
        facts["entries"] = {kind: list(entries) for kind, entries in facts["entries"].items()}
    elif fields := facts.get("fields"):
        removed = {name: None for name in SECRETS if name in fields and fields[name] is None}
        facts["fields"] = concealed(fields) | removed
        if old := catalog.replaced.get(event.seq):
            facts["old"] = concealed(old)
    place = {"stream": event.stream, "seq": event.seq, "hash": event.hash.hex()}
    return {"at": iso(event.at), "type": event.type, "actor": None, **facts, **place}
