"""Events written straight to a store."""

from agentlog.log.event import GENESIS, EventType, event_hash, payload_digest
from agentlog.log.events.runs import RUN_ACCEPTED, RUN_ENDED
from agentlog.log.sqlite import DERIVED_TABLES

NOTED = EventType("noted")


def note(appender, text="x"):
    return appender.append(NOTED, {}, {"text": text})


def accept(store, run_id, quota=None, **facts):
    """Queue a run's first event, and give its appender."""
    appender = store.appender(run_id)
    admission = {"owner": "app", "strategy": "solo", "conversation": run_id, "turn": 1} | facts
    appender.append(RUN_ACCEPTED, admission, {"text": "secret words"}, quota)
    return appender


def end(appender, **facts):
    appender.append(RUN_ENDED, {"status": "completed", "ms": 1.5, "tokens": 3, "cost": 0.25} | facts, {})
    return appender


async def derived(store):
    return {table: sorted(await store.query(f"SELECT * FROM {table}"), key=lambda r: r[:4]) for table in DERIVED_TABLES}


async def all_rows(store):
    return await store.scan(0, await store.settled(), 1_000_000)


def is_chain(rows):
    previous = GENESIS
    for seq, row in enumerate(rows, 1):
        digest = payload_digest(row.salt, row.payload)
        previous = event_hash(previous, digest, row.stream, seq, row.type, row.version, row.at, row.envelope)
        if (row.seq, row.digest, row.hash) != (seq, digest, previous):
            return False
    return bool(rows)
