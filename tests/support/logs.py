"""Events written straight to a store."""

from agentlog.log.event import GENESIS, EventType, event_hash, payload_digest
from agentlog.log.events.runs import RUN_ACCEPTED, RUN_ENDED
from agentlog.log.reports import REPORTS
from agentlog.log.sqlite import TRIGGER_TABLES

NOTED = EventType("noted")
DERIVED_TABLES = (*TRIGGER_TABLES, *(report.table for report in REPORTS))


def note(appender, text="x"):
    return appender.append(NOTED, {}, {"text": text})


def accept(store, run_id, quota=None, **facts):
    """Queue a run's first event, and give its appender."""
    appender = store.appender(run_id)
    admission = {"origin": "partner", "owner": "app", "strategy": "solo", "conversation": run_id, "turn": 1} | facts
    appender.append(RUN_ACCEPTED, admission, {"text": "secret words"}, quota)
    return appender


def end(appender, **facts):
    appender.append(RUN_ENDED, {"status": "completed", "ms": 1.5, "tokens": 3, "cost": 0.25} | facts, {})
    return appender


async def derived(store):
    """Every derived table, as a reader finds it."""
    tables = {table: await store.query(f"SELECT * FROM {table}") for table in TRIGGER_TABLES}
    for report in REPORTS:
        stored, recent = await store.follower.read(report, f"SELECT * FROM {report.table}")
        tables[report.table] = report.merged(stored + recent)
    return {table: sorted(rows, key=lambda row: row[:4]) for table, rows in tables.items()}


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
