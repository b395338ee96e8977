"""Searching the sources of the audit trail, from the newest event back."""

from typing import NamedTuple

import orjson

from agentlog.log.event import AnyEvent, Row
from agentlog.log.events.catalog import CATALOG
from agentlog.log.evidence import WINDOW, row_at
from agentlog.log.reports import DECISIONS
from agentlog.log.store import SELECT_ENVELOPES, SELECT_ROWS, Store


class TrailFilter(NamedTuple):
    actor: str | None
    kind: str | None  # of an entry of the catalog
    id: str | None  # of that entry
    run: str | None
    since: int
    until: int  # exclusive

    @property
    def names_entry(self) -> bool:
        return bool(self.kind or self.id)

    @property
    def texts(self) -> list[str]:
        """Pieces of JSON, all of which an envelope must hold."""
        facts = {"actor": self.actor, "kind": self.kind, "id": self.id}
        texts = [orjson.dumps({name: value}).decode()[1:-1] for name, value in facts.items() if value]
        return [*texts, f'"{self.run}"'] if self.run else texts


class Found(NamedTuple):
    mark: int  # its `seq` or, for a decision, its position: a search from here finds this event first
    event: AnyEvent


async def newest_events(store: Store, stream: str, mark: int, only: TrailFilter, limit: int) -> list[Found]:
    """Those that pass the filter, from the one whose `seq` is `mark` back."""
    if only.names_entry and stream != CATALOG:
        return []
    holds_texts = " AND replace(envelope, ?, '') <> envelope" * len(only.texts)
    sql = f"""
        {SELECT_ROWS} WHERE stream = ? AND seq <= ? AND seq > ? AND at >= ? AND at < ?{holds_texts}
        ORDER BY seq DESC LIMIT ?"""
    newest = await store.last(stream)
    last = min(mark, newest.seq) if newest else 0
    run_start = await row_at(store, only.run, 1) if only.run else None
    rows: list[Row] = []
    while last > 0 and len(rows) < limit:
        top = await row_at(store, stream, last)
        if run_start and top and top.position < run_start.position:
            break  # no event before a run's start can name it
        bounds = last, last - WINDOW, only.since, only.until
        rows += (Row(*row) for row in await store.query(sql, stream, *bounds, *only.texts, limit - len(rows)))
        last -= WINDOW
    return [Found(event.seq, event) for event in await store.decode(rows)]


async def newest_decisions(store: Store, mark: int, only: TrailFilter, limit: int) -> list[Found]:
    """People's decisions on any run, from the position `mark` back. Their reasons are content, and are left out."""
    if only.names_entry:
        return []
    equal = {name: value for name, value in (("run", only.run), ("actor", only.actor)) if value}
    where = "".join(f" AND {name} = ?" for name in equal)
    sql = f"SELECT position FROM decisions WHERE position <= ? AND at >= ? AND at < ?{where} ORDER BY 1 DESC LIMIT ?"
    stored, recent = await store.follower.read(DECISIONS, sql, mark, only.since, only.until, *equal.values(), limit)
    positions = [position for (position,) in stored]
    for position, at, run, actor in recent:
        is_in_range = position <= mark and only.since <= at < only.until
        if is_in_range and only.run in (None, run) and only.actor in (None, actor):
            positions.append(position)
    listed = ", ".join(map(str, sorted(positions)[-limit:])) or "NULL"
    sql = f"{SELECT_ENVELOPES} WHERE position IN ({listed}) ORDER BY position DESC"
    rows = [Row(*row) for row in await store.query(sql)]
    return [Found(row.position, event) for row, event in zip(rows, await store.decode(rows), strict=True)]
