"""The audit trail: the events that say who changed, approved, read, cancelled or erased what, merged by time."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from agentlog.catalog.fields import Definition
from agentlog.catalog.problems import validate
from agentlog.catalog.sealing import SECRETS, concealed
from agentlog.catalog.state import CatalogState
from agentlog.log.event import AnyEvent, iso, microseconds
from agentlog.log.events import Json
from agentlog.log.events.audit import ERASURES, HOLDS, KEYS, READS, REFUSALS
from agentlog.log.events.catalog import CATALOG, CONFIG_APPLIED
from agentlog.log.events.decisions import APPROVAL_DECIDED, OUTCOME_REVIEWED
from agentlog.log.events.runs import CANCELLATIONS
from agentlog.log.search import LAST
from agentlog.log.trail import Found, TrailFilter, newest_decisions, newest_events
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
    "decisions": None,  # each is in its run's own stream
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
    """A page, newest first, and the cursor of the next: the mark from which each source is still to come."""
    store, query = service.runtime.store, validate(_QUERY, asked)
    await service.runtime.refusals.record()
    only = _filter(query, service.runtime.catalog)
    marks = dict(zip(SOURCES, map(int, query.cursor.split(".")), strict=False)) if query.cursor else None
    pages: list[list[Found]] = []
    for source, stream in SOURCES.items():
        mark = LAST if marks is None else marks.get(source, 0)
        if query.source not in (None, source) or not mark:
            pages.append([])
        elif stream:
            pages.append(await newest_events(store, stream, mark, only, query.limit + 1))
        else:
            pages.append(await newest_decisions(store, mark, only, query.limit + 1))
    events: list[AnyEvent] = []
    while len(events) < query.limit and any(pages):
        events.append(max(filter(None, pages), key=lambda page: page[0].event.at).pop(0).event)
    await service.runtime.catalog.catch_up()  # so that it knows what each of these changes replaced
    return events, ".".join(str(page[0].mark if page else 0) for page in pages) if any(pages) else None


def _filter(query: TrailQuery, catalog: CatalogState) -> TrailFilter:
    kind, _, key = (query.entry or "").rpartition("/")
    if kind in ("agents", "teams") and key in catalog.named:
        key = catalog.named[key].id
    since = microseconds(query.since) if query.since else 0
    until = microseconds(query.until) if query.until else LAST
    return TrailFilter(query.actor, kind, key, query.run, since, until)


def trail_entry(event: AnyEvent, catalog: CatalogState) -> Json:
    facts = concealed(event.envelope | (event.content or {}))
    if CONFIG_APPLIED.matches(event):
        facts["entries"] = {kind: list(entries) for kind, entries in facts["entries"].items()}
    elif event.type in (APPROVAL_DECIDED.name, OUTCOME_REVIEWED.name):
        facts["run"] = event.stream
    elif fields := facts.get("fields"):
        removed = {name: None for name in SECRETS if name in fields and fields[name] is None}
        facts["fields"] = concealed(fields) | removed
        if old := catalog.replaced.get(event.seq):
            facts["old"] = concealed(old)
    place = {"stream": event.stream, "seq": event.seq, "hash": event.hash.hex()}
    return {"at": iso(event.at), "type": event.type, "actor": None, **facts, **place}
