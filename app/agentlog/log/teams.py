"""What the team API asks of the store: sessions, health, counts, and runs in outline."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from agentlog.log.event import AnyEvent, Row
from agentlog.log.events.sessions import SESSION_STREAMS
from agentlog.log.reports import HEALTH
from agentlog.log.store import PAGE, SELECT_ROWS, Store, placeholders


class SessionRow(NamedTuple):
    stream: str
    created_at: int
    last_active: int
    turns: int  # those that are completed and not erased, which later turns are told of


class Health(NamedTuple):
    """A row of the table `health`."""

    calls: int = 0
    errors: int = 0
    timeouts: int = 0
    ms: float = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cache_hits: int = 0


# A session is not idle while one of its runs is at work.
_IDLE = """last_active < ? AND NOT EXISTS (
    SELECT 1 FROM runs WHERE conversation = sessions.conversation AND (finished_at IS NULL OR finished_at >= ?))"""


async def newest_stream(store: Store, prefix: str) -> str | None:
    """Of the streams whose names are this prefix and digits, the one that sorts last."""
    sql = "SELECT stream FROM events WHERE stream >= ? AND stream < ? ORDER BY stream DESC LIMIT 1"
    return next((stream for (stream,) in await store.lookup(sql, prefix + "0", prefix + "a")), None)


async def recent_sessions(store: Store, limit: int) -> list[SessionRow]:
    sql = """
        SELECT stream, created_at, last_active, (
            SELECT count(*) FROM runs WHERE conversation = recent.conversation AND status = 'completed' AND erased = 0)
        FROM (SELECT * FROM sessions ORDER BY last_active DESC LIMIT ?) AS recent ORDER BY last_active DESC"""
    return [SessionRow(*row) for row in await store.query(sql, limit)]


async def idle_sessions(store: Store, since: int, limit: int) -> list[str]:
    sql = f"SELECT stream FROM sessions WHERE {_IDLE} ORDER BY last_active LIMIT ?"
    return [stream for (stream,) in await store.query(sql, since, since, limit)]


async def is_idle(store: Store, stream: str, since: int) -> bool:
    return bool(await store.lookup(f"SELECT 1 FROM sessions WHERE stream = ? AND {_IDLE}", stream, since, since))


async def surplus_sessions(store: Store, most: int, limit: int) -> list[str]:
    """The sessions beyond the `most` that were used most recently."""
    sql = "SELECT stream FROM sessions ORDER BY last_active DESC, stream DESC LIMIT ? OFFSET ?"
    return [stream for (stream,) in await store.query(sql, limit, most)]


async def closed_sessions(store: Store) -> AsyncIterator[str]:
    """The streams of those that are not erased."""
    sql = """
        SELECT stream FROM events WHERE stream > ? AND stream < 'session0' AND seq > 1
        AND type = 'session.closed' AND payload IS NOT NULL ORDER BY stream LIMIT ?"""
    after = SESSION_STREAMS
    while page := await store.query(sql, after, PAGE):
        for (after,) in page:
            yield after


async def wholly_erased(store: Store, conversation: str) -> bool:
    """Whether the conversation has runs, and all of them are erased."""
    return bool((await store.query("SELECT min(erased) FROM runs WHERE conversation = ?", conversation))[0][0])


async def count_sessions(store: Store, since: int) -> int:
    """How many sessions have been active at some time since `since`."""
    sql = f"SELECT (SELECT count(*) FROM sessions) - count(*) FROM sessions WHERE {_IDLE}"
    return int((await store.query(sql, since, since))[0][0])


async def count_runs(store: Store) -> int:
    return int((await store.query("SELECT coalesce(sum(total), 0) FROM quotas"))[0][0])


async def health_of(store: Store, agent_ids: Sequence[str]) -> dict[str, Health]:
    sql = f"SELECT agent, {', '.join(Health._fields)} FROM health WHERE agent IN ({placeholders(len(agent_ids))})"
    stored, recent = await store.follower.read(HEALTH, sql, *agent_ids)
    wanted = set(agent_ids)
    return {agent: Health(*counts) for agent, *counts in HEALTH.merged(stored + recent) if agent in wanted}


async def outline(store: Store, run_id: str, *, replies: bool) -> list[AnyEvent]:
    """A run's events without its fragments, its requests and, unless they are asked for, its replies."""
    unread = "'step.started'" if replies else "'step.started', 'step.finished'"
    select = SELECT_ROWS.replace("payload", f"CASE WHEN type NOT IN ({unread}) THEN payload END")
    rows = await store.query(f"{select} WHERE stream = ? AND type <> 'step.streamed' ORDER BY seq", run_id)
    return await store.decode(Row(*row) for row in rows)


async def are_erased(store: Store, streams: Sequence[str]) -> dict[str, bool]:
    """Whether each stream is erased. One that does not exist is left out."""
    sql = f"SELECT stream, payload IS NULL FROM events WHERE stream IN ({placeholders(len(streams))}) AND seq = 1"
    return {stream: bool(erased) for stream, erased in await store.query(sql, *streams)}
