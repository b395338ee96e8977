"""The queries behind checkpoints, exports and erasure."""

import asyncio
from collections.abc import AsyncIterator, Sequence

import orjson

from agentlog.log.event import Row
from agentlog.log.events.audit import CHECKPOINTS
from agentlog.log.origin import FORK_OWNER
from agentlog.log.runs import SELECT_RUNS, RunRow
from agentlog.log.store import PAGE, SELECT_ROWS, Store

WINDOW = 20_000  # positions that one query may search, so that others get their turn


async def stream_rows(store: Store, stream: str) -> list[Row]:
    """A whole stream, as it is stored."""
    rows = page = await store.rows(stream)
    while len(page) == PAGE:
        await asyncio.sleep(0)
        rows += (page := await store.rows(stream, rows[-1].seq))
    if rows and rows[0].payload and rows[-1].type == "stream.erased" and len(rows) > PAGE:
        rows[:] = [row._replace(salt=None, payload=None) for row in rows[:-1]] + rows[-1:]  # it was erased meanwhile
    return rows


async def row_at(store: Store, stream: str, seq: int) -> Row | None:
    return next((Row(*r) for r in await store.lookup(f"{SELECT_ROWS} WHERE stream = ? AND seq = ?", stream, seq)), None)


async def erased_at(store: Store, stream: str) -> int:
    """The `seq` of the event that erased a stream, or 0."""
    found = await store.lookup("SELECT seq, type FROM events WHERE stream = ? ORDER BY seq DESC LIMIT 1", stream)
    return next((int(seq) for seq, type in found if type == "stream.erased"), 0)


async def last_position(store: Store, stream: str | None = None) -> int:
    """The position of a stream's last event or, without a stream, of the last event that is not a checkpoint."""
    where = "stream = ? ORDER BY seq" if stream else "stream <> ? ORDER BY position"
    found = await store.lookup(f"SELECT position FROM events WHERE {where} DESC LIMIT 1", stream or CHECKPOINTS)
    return int(found[0][0]) if found else 0


async def first_to_sign(store: Store, after: int, until: int) -> int | None:
    """The first position in a range that holds something other than a checkpoint."""
    sql = "SELECT position FROM events WHERE position > ? AND position <= ? AND stream <> ? ORDER BY position LIMIT 1"
    return next((int(position) for (position,) in await store.lookup(sql, after, until, CHECKPOINTS)), None)


async def position_before_last(store: Store, count: int, without: Sequence[str]) -> int:
    """Where to read from, to get the last events of the log that are not of these types."""
    where = "TRUE" + " AND type <> ?" * len(without)
    sql = f"SELECT position FROM events WHERE {where} ORDER BY position DESC LIMIT 1 OFFSET ?"
    return next((int(position) for (position,) in await store.query(sql, *without, count)), 0)


async def turns(store: Store, conversation: str) -> list[RunRow]:
    sql = f"{SELECT_RUNS} WHERE conversation = ? ORDER BY turn"
    return [RunRow(*row) for row in await store.query(sql, conversation)]


async def turns_up_to(store: Store, run: RunRow) -> list[RunRow]:
    """The run, after the turns before it: all that its requests can quote."""
    sql = f"{SELECT_RUNS} WHERE conversation = ? AND turn <= ? ORDER BY turn"
    return [RunRow(*row) for row in await store.query(sql, run.conversation, run.turn)]


async def kept_forks(store: Store) -> list[RunRow]:
    """The forks that are not erased, oldest first."""
    sql = f"{SELECT_RUNS} WHERE owner = ? AND erased = 0 ORDER BY started_at"
    return [RunRow(*row) for row in await store.query(sql, FORK_OWNER)]


async def erased_streams(store: Store, since: int = 0, actor: str | None = None) -> AsyncIterator[str]:
    """In the order of their erasure: all, or those that one actor erased after a position."""
    sql = """
        SELECT stream, envelope FROM events WHERE position > ? AND position <= ? AND type = 'stream.erased'
        ORDER BY position"""
    for after in range(since, await store.settled(), WINDOW):
        for stream, envelope in await store.query(sql, after, after + WINDOW):
            if actor is None or orjson.loads(envelope)["actor"] == actor:
                yield stream


async def kept_runs(store: Store, *, after: int = 0, before: int | None = None) -> AsyncIterator[RunRow]:
    """The runs that are not erased, by position: all, or those that started before a time."""
    where, params = ("", []) if before is None else (" AND started_at < ?", [before])
    sql = f"{SELECT_RUNS} WHERE position > ? AND position <= ? AND erased = 0{where} ORDER BY position LIMIT {PAGE}"
    top = await last_position(store)
    if before is not None:
        newest = "SELECT position FROM runs WHERE started_at < ? ORDER BY started_at DESC LIMIT 1"
        top = next((position for (position,) in await store.lookup(newest, before)), 0)
    while after < top:
        page = [RunRow(*row) for row in await store.query(sql, after, min(after + WINDOW, top), *params)]
        for run in page:
            yield run
        after = page[-1].position if len(page) == PAGE else after + WINDOW
