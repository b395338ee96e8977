"""The projector is written twice, in each database's own SQL. Here the two must agree."""

import random

import pytest

from agentlog.log.copying import copy_log
from agentlog.log.event import HOUR, EventType
from agentlog.log.location import Location
from tests.support.logs import all_rows, derived

APPROVALS = ["approval.requested", "approval.decided"]
NEXT = {
    "running": ["step.started", "step.finished", "step.finished", "step.failed", "run.paused", "run.ended", *APPROVALS],
    "paused": ["run.resumed", "run.resumed", "run.ended", "approval.decided"],
    "ended": ["stream.erased"],
    "open": ["session.extended", "session.closed"],
    "closed": ["session.opened"],
}
STATE_AFTER = {
    "run.accepted": "running",
    "run.paused": "paused",
    "run.resumed": "running",
    "run.ended": "ended",
    "stream.erased": "erased",
    "session.opened": "open",
    "session.closed": "closed",
}


def history(rng):
    """The stream, type and envelope of each event of a plausible log. Amounts are quarters, which sum exactly."""
    states = {f"session/{n}": "closed" for n in range(3)}
    requests = {}

    def some(**facts):
        return {name: value for name, value in facts.items() if rng.random() < 0.6}

    for n in range(500):
        stream = f"run{n}" if rng.random() < 0.15 else rng.choice([s for s in states if states[s] in NEXT])
        kind = rng.choice(NEXT[states[stream]]) if stream in states else "run.accepted"
        states[stream] = STATE_AFTER.get(kind, states.get(stream))
        facts, ms = {"conversation": f"c{n}", "odd": "\0 \\u0000 汉"}, rng.randrange(400) / 4
        if kind == "run.accepted":
            facts |= {"owner": rng.choice(["a", "operator:b"]), "strategy": rng.choice(["solo", "relay"]), "turn": 1}
            facts |= some(company="c", agent=rng.choice("xy"), call="k", subject="s", session=f"session/{n % 3}")
            facts |= some(origin="operator", on_behalf="a")
        elif kind == "run.ended":
            status = rng.choice(["completed", "failed", "cancelled"])
            facts |= {"status": status, "ms": ms, "tokens": n, "cost": n / 4} | some(code="CODE")
        elif kind == "approval.requested":
            facts |= {"request": n, "app": "a", "until": n * HOUR}
            requests[stream] = n
        elif kind == "approval.decided":
            facts |= {"request": requests.get(stream, 0)} | (some(wakes=True) if states[stream] == "paused" else {})
            facts |= some(actor="person:a")
        elif kind.startswith("step."):
            usage, reason = {"prompt_tokens": n, "completion_tokens": 2}, rng.choice(["timeout", "error"])
            facts |= {"ms": ms} | some(agent_id=rng.choice("xy"), usage=usage)
            facts |= {"reason": reason} if kind == "step.failed" else some(cached=True)
        yield stream, kind, facts
    for kind, target in [("hold.placed", "run1"), ("hold.placed", "run2"), ("hold.released", "run1")]:
        yield "holds", kind, {"hold": "run", "target": target, "conversation": "c1", "turn": 1}


async def write(store, seed, monkeypatch):
    rng, appenders, clock = random.Random(seed), {}, iter(range(0, 1000 * HOUR, HOUR // 5))
    monkeypatch.setattr("agentlog.log.appender.now", lambda: next(clock))
    for stream, kind, facts in history(rng):
        appender = appenders.setdefault(stream, store.appender(stream))
        appender.append(EventType(kind), facts, {})
        if rng.random() < 0.1:
            await store.flush()
    for appender in appenders.values():
        await appender.durable()


@pytest.mark.parametrize("seed", range(3))
async def test_both_backends_derive_the_same_tables_live_copied_or_rebuilt(tmp_path, database_url, seed, monkeypatch):
    async with (
        Location(tmp_path / "file").open(write=True) as sqlite,
        Location(tmp_path / "node", database_url).open(write=True) as postgres,
    ):
        first, second = (sqlite, postgres) if seed % 2 else (postgres, sqlite)
        await write(first, seed, monkeypatch)
        await copy_log(first, second)
        assert await all_rows(first) == await all_rows(second)
        tables = await derived(sqlite)
        assert all(tables[name] for name in tables.keys() - {"sessions"})
        assert await derived(postgres) == tables
        for store in (sqlite, postgres):
            await store.execute("UPDATE runs SET status = 'wrong'")
            await store.execute("DELETE FROM health")
            await store.rebuild()
            assert await derived(store) == tables


async def test_both_backends_have_the_same_tables_and_columns(tmp_path, database_url):
    async with (
        Location(tmp_path / "file").open(write=True) as sqlite,
        Location(tmp_path / "node", database_url).open(write=True) as postgres,
    ):
        in_sqlite = await sqlite.query(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        )
        in_postgres = await postgres.query(
            """SELECT table_name, column_name FROM information_schema.columns
            WHERE table_schema = 'agentlog' AND table_name NOT IN ('format', 'nodes', 'leases', 'words')"""
        )
    assert set(in_sqlite) == set(in_postgres)
