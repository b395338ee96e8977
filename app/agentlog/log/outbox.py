"""The table `notices`: the events that a receiver is still to be told of. A row holds no text, only a position."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple

from agentlog.log.event import AnyEvent, Row
from agentlog.log.store import PAGE, SELECT_ROWS, Store, placeholders


class OwedNotice(NamedTuple):
    position: int  # of the event
    receiver: str
    attempts: int = 0
    due: int = 0


class EventFacts(NamedTuple):
    """As much of an event as tells who is owed a notice of it."""

    position: int
    type: str
    envelope: str
    first_envelope: str  # of its stream's first event


async def events_between(store: Store, types: Collection[str], after: int, until: int) -> list[EventFacts]:
    first = "(SELECT envelope FROM events WHERE stream = event.stream AND seq = 1)"
    sql = f"""
        SELECT position, type, envelope, {first} FROM events AS event
        WHERE position > ? AND position <= ? AND type IN ({placeholders(len(types))}) ORDER BY position"""
    return [EventFacts(*row) for row in await store.query(sql, after, until, *types)] if types else []


async def add_notices(store: Store, notices: Sequence[OwedNotice]) -> None:
    for start in range(0, len(notices), PAGE):
        page = notices[start : start + PAGE]
        values = ", ".join(["(?, ?, ?, ?)"] * len(page))
        await store.execute(f"INSERT INTO notices VALUES {values} ON CONFLICT DO NOTHING", *chain.from_iterable(page))


async def receivers_due(store: Store, at: int) -> list[str]:
    """It steps from one receiver to the next along the index, so a long backlog costs nothing."""
    sql = """
        WITH RECURSIVE owed (name) AS (
            SELECT min(receiver) FROM notices
            UNION ALL SELECT (SELECT min(receiver) FROM notices WHERE receiver > name) FROM owed WHERE name IS NOT NULL)
        SELECT name FROM owed WHERE (SELECT min(due) FROM notices WHERE receiver = name) <= ?"""
    return [receiver for (receiver,) in await store.lookup(sql, at)]


async def notices_due(store: Store, receiver: str, at: int, most: int) -> list[OwedNotice]:
    sql = "SELECT * FROM notices WHERE receiver = ? AND due <= ? ORDER BY due, position LIMIT ?"
    return [OwedNotice(*row) for row in await store.lookup(sql, receiver, at, most)]


async def count_attempt(store: Store, positions: Collection[int], next_due: int) -> None:
    sql = f"UPDATE notices SET attempts = attempts + 1, due = ? WHERE position IN ({placeholders(len(positions))})"
    await store.execute(sql, next_due, *positions)


async def remove_notices(store: Store, positions: Collection[int]) -> None:
    if positions:
        await store.execute(f"DELETE FROM notices WHERE position IN ({placeholders(len(positions))})", *positions)


async def remove_receiver(store: Store, receiver: str) -> None:
    await store.execute("DELETE FROM notices WHERE receiver = ?", receiver)


async def event_at(store: Store, position: int) -> AnyEvent:
    found = await store.lookup(f"{SELECT_ROWS} WHERE position = ?", position)
    return (await store.decode([Row(*found[0])]))[0]
