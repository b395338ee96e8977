"""Legal holds. The schemas' triggers refuse to erase a held run; what is here lets an erasure know beforehand."""

from collections.abc import Mapping

from agentlog.log.event import Event
from agentlog.log.events.audit import HOLD_PLACED, HOLDS, HoldFacts, Reasoned
from agentlog.log.keys import Keys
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
            holds[key] = event
        else:
            holds.pop(key, None)
    return holds


async def extend_holds(store: Store, keys: Keys, apps: Mapping[str, str]) -> None:
    """Give these new apps, each mapped to its company, the holds on subjects of that company or of every app."""
    in_force = await holds_in_force(store) if apps else {}
    for hold in [hold for hold in in_force.values() if "root" in hold.envelope]:
        for app, company in apps.items():
            target = keys.subject_in(app, hold.envelope["root"])
            if hold.envelope.get("company", company) == company and ("subject", target) not in in_force:
                facts = HoldFacts(actor=hold.envelope["actor"], hold="subject", target=target, app=app)
                in_force["subject", target] = await store.record(HOLDS, HOLD_PLACED, facts, hold.payload)


async def subject_named(store: Store, digest: str) -> str | None:
    """The text behind a digest, from the first of its runs that is not erased. A hold keeps no copy of its own."""
    sql = "SELECT id FROM runs WHERE subject = ? AND erased = 0 ORDER BY started_at LIMIT 1"
    starts = [start for (run_id,) in await store.query(sql, digest) for start in await store.read(run_id, limit=1)]
    return (starts[0].content or {}).get("subject") if starts else None
