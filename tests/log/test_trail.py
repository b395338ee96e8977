"""A filter of the audit trail reads no more of a long stream than can match."""

from agentlog.log import trail
from agentlog.log.events.audit import READS, RUNS_READ
from agentlog.log.events.runs import RUN_ACCEPTED
from agentlog.log.search import LAST
from agentlog.log.trail import TrailFilter, newest_events


async def read_runs(store, *run_ids):
    appender = store.appender(READS, await store.last(READS))
    for run_id in run_ids:
        appender.append(RUNS_READ, {"actor": "ann", "action": "show", "run_ids": [run_id]}, {})
    await appender.durable()


async def test_reads_from_before_a_run_are_not_searched_for_it_nor_any_for_an_entry(store, monkeypatch):
    await read_runs(store, *["old"] * 100)
    admission = {"origin": "partner", "owner": "app", "strategy": "solo", "conversation": "c", "turn": 1}
    await store.record("new", RUN_ACCEPTED, admission, {"text": "hi"})
    await read_runs(store, "new", *["old"] * 10, "new")
    queries, query = [], store.query
    monkeypatch.setattr(trail, "WINDOW", 5)
    monkeypatch.setattr(store, "query", lambda *given: queries.append(given) or query(*given))
    found = await newest_events(store, READS, LAST, TrailFilter(None, None, None, "new", 0, LAST), 20)
    assert ([each.mark for each in found], len(queries)) == ([112, 101], 3)
    assert await newest_events(store, READS, LAST, TrailFilter(None, "apps", "shop", None, 0, LAST), 20) == []
    assert len(queries) == 3
