"""Legal holds. The schemas' triggers refuse to erase a held run; what is here lets an erasure know beforehand."""

from agentlog.log.event import Event
from agentlog.log.events.audit import HOLD_PLACED, HOLDS, HoldFacts, Reasoned
from agentlog.log.store import Store

Placement = Event[HoldFacts, Reasoned]

_IS_HELD = """
    SELECT 1 FROM runs, holds
    WHERE runs.position = (SELECT position FROM events WHERE stream = ? AND seq = 1) AND (
        hold = 'subject' AND target = runs.subject OR hold = 'company' AND target = runs.company
        OR hold = 'conversation' AND target = runs.conversation
        OR holds.conversation = runs.conversation AND holds.turn >= runs.turn) LIMIT 1"""


async def has_holds(store: Store) -> bool:
    return store.format > 1 and bool(await store.lookup("SELECT 1 FROM holds LIMIT 1"))


async def is_held(store: Store, stream: str) -> bool:
    """The stream is a run's, or has a name that ends with a run's id."""
    return store.format > 1 and bool(await store.lookup(_IS_HELD, stream[-32:]))


async def holds_in_force(store: Store) -> dict[tuple[str, str], Placement]:
    """By kind and target, oldest first."""
    holds: dict[tuple[str, str], Placement] = {}
    async for event in store.events(HOLDS):
        key = event.envelope["hold"], event.envelope["target"]
        if HOLD_PLACED.matches(event):
            holds.setdefault(key, event)
        else:
            holds.pop(key, None)
    return holds


async def subject_named(store: Store, digest: str) -> str | None:
    """The text behind a digest, from the first of its runs that is not erased. A hold keeps no copy of its own."""
    sql = "SELECT id FROM runs WHERE subject = ? AND erased = 0 ORDER BY started_at LIMIT 1"
    starts = [start for (run_id,) in await store.query(sql, digest) for start in await store.read(run_id, limit=1)]
    return (starts[0].content or {}).get("subject") if starts else None
