"""Searching a stream of the audit trail, from its newest event back."""

from collections.abc import Sequence
from typing import NamedTuple

from agentlog.log.event import AnyEvent, Row
from agentlog.log.evidence import WINDOW
from agentlog.log.store import SELECT_ROWS, Store


class TrailFilter(NamedTuple):
    texts: Sequence[str]  # pieces of JSON, all of which the envelope must hold
    since: int | None
    until: int | None  # exclusive


async def newest_events(store: Store, stream: str, last: int, only: TrailFilter, limit: int) -> list[AnyEvent]:
    """Those that pass the filter, from the one whose `seq` is `last` back."""
    holds_texts = " AND replace(envelope, ?, '') <> envelope" * len(only.texts)
    sql = f"""
        {SELECT_ROWS} WHERE stream = ? AND seq <= ? AND seq > ? AND at >= ? AND at < ?{holds_texts}
        ORDER BY seq DESC LIMIT ?"""
    times = only.since or 0, 2**62 if only.until is None else only.until
    rows: list[Row] = []
    while last > 0 and len(rows) < limit:
        found = await store.query(sql, stream, last, last - WINDOW, *times, *only.texts, limit - len(rows))
        rows += (Row(*row) for row in found)
        last -= WINDOW
    return await store.decode(rows)
