"""The follower counts each event exactly once, and readers never have to wait for it."""

import asyncio
import sys
from contextlib import asynccontextmanager
from itertools import count

import pytest

from agentlog.log import follower
from agentlog.log.event import EventType
from agentlog.log.location import Location
from agentlog.log.reports import REPORTS, TALLIES
from agentlog.log.successes import count_successes, successes, successes_before
from agentlog.log.teams import Health, health_of
from agentlog.log.totals import Span, Totals, totals_by
from tests.support.logs import accept, derived, end
from tests.support.servers import environment
from tests.support.waiting import until

# Follows in small commits, and says when it has made the first.
FOLLOWING = """
import asyncio, pathlib, sys
from agentlog.log import follower, location, reports

async def main():
    follower.PAGE = follower.STRIDE = 3
    async with location.Location(pathlib.Path(sys.argv[1]), sys.argv[2] or None).open(write=True) as store:
        task = asyncio.create_task(store.follower.catch_up(reports.TALLIES))
        before = await store.query("SELECT position FROM reports")
        while await store.query("SELECT position FROM reports WHERE position > 0") in ([], before):
            pass
        print("following", flush=True)
        await task

asyncio.run(main())
"""


async def perform(store, names, owner="operator:o'neil"):
    for name in names:
        origin = "operator" if ":" in owner else "partner"
        run = accept(store, f"run{name}", owner=owner, agent="bot", origin=origin, strategy="debate", session="s")
        run.append(EventType("approval.decided"), {"request": 1, "actor": "person:ada"}, {})
        usage = {"prompt_tokens": 2, "completion_tokens": 1}
        run.append(EventType("step.finished"), {"agent_id": "bot", "ms": 0.5, "usage": usage}, {})
        end(run)
    await store.flush()


async def assert_counted(store, runs):
    assert await totals_by(store, Span(), "agent") == [("bot", Totals(runs, 0, 1.5 * runs, 1.5, 3 * runs, runs / 4))]
    assert await health_of(store, ["bot", "other"]) == {"bot": Health(runs, 0, 0, runs / 2, 2 * runs, runs, 0)}
    assert await successes(store, 0, runs + 1) == [(n + 1, f"run{n}") for n in range(runs)]
    assert await count_successes(store) == runs


async def stored_runs(store):
    return (await store.query("SELECT coalesce(sum(runs), 0) FROM tallies WHERE hours = 24"))[0][0]


@asynccontextmanager
async def following(store):
    task = asyncio.create_task(store.follower.run())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


@pytest.fixture
def small_steps(monkeypatch):
    for name, value in {"PAGE": 4, "STRIDE": 8, "REST_SECONDS": 0.01}.items():
        monkeypatch.setattr(follower, name, value)


async def test_readers_count_every_ended_run_however_far_the_follower_has_come(store, location):
    await perform(store, range(3))
    await assert_counted(store, 3)
    await store.follower.catch_up(*REPORTS)
    await perform(store, range(3, 5))
    async with location.open(write=False) as reader:
        for either in (store, reader):
            await assert_counted(either, 5)
            assert [await successes_before(either, position) for position in (1, 5, 17, 99)] == [0, 1, 4, 5]
    assert await stored_runs(store) == 3


async def test_a_span_selects_among_stored_and_recent_runs_alike(store):
    await perform(store, "ab", owner="one")
    await perform(store, "c", owner="two")
    for _ in range(2):
        assert [(owner, t.runs) for owner, t in await totals_by(store, Span(1), "owner")] == [("one", 2), ("two", 1)]
        assert [totals.runs for _, totals in await totals_by(store, Span(owner="two"), "period")] == [1]
        for nothing in (Span(first=2**40), Span(agent="other")):
            assert await totals_by(store, nothing, "owner") == []
        assert await count_successes(store) == 0
        await store.follower.catch_up(*REPORTS)


async def test_only_an_operators_completed_run_is_a_success(store):
    end(accept(store, "partner", origin="partner", company="acme"))
    end(accept(store, "fork", origin="fork", owner="operator:fork", parent="partner"))
    end(accept(store, "failed", origin="operator", owner="operator:a"), status="failed")
    end(accept(store, "completed", origin="operator", owner="operator:a"))
    await store.flush()
    assert await successes(store, 0) == [(1, "completed")]


async def test_a_commit_from_a_position_that_has_moved_changes_nothing(store, monkeypatch):
    commits, advance = [], store.advance_report
    monkeypatch.setattr(store, "advance_report", lambda *commit: commits.append(commit) or advance(*commit))
    accept(store, "as an app", origin="operator", owner="operator:a", on_behalf="app")
    await perform(store, range(2))
    await store.follower.catch_up(*REPORTS)
    assert len(commits) == len(REPORTS)
    for commit in commits:
        await advance(*commit)
    await assert_counted(store, 2)


async def test_followers_that_are_killed_count_nothing_twice(location):
    async with location.open(write=True) as store:
        await perform(store, range(1000))
    for _ in range(3):
        command = [sys.executable, "-c", FOLLOWING, location.data_dir, location.database_url or ""]
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE, env=environment())
        assert await process.stdout.readline()
        process.kill()
        await process.communicate()
    async with location.open(write=True) as store:
        assert await stored_runs(store) > 0
        await store.follower.catch_up(*REPORTS)
        assert await stored_runs(store) == 1000
        await assert_counted(store, 1000)


async def test_nodes_that_follow_and_rebuild_at_once_count_nothing_twice(tmp_path, database_url, small_steps):
    a, b, c = (Location(tmp_path / name, database_url).open(write=True) for name in "abc")
    async with a as first, b as second, c as writer, following(first), following(second):
        for start in range(0, 60, 10):
            await perform(writer, range(start, start + 10))
            await asyncio.gather(*(store.follower.catch_up(*REPORTS) for store in (first, second)), writer.rebuild())
            await assert_counted(second, start + 10)
        await perform(writer, [60])  # only the others follow, so they must hear of it

        async def followed():
            return await stored_runs(writer) == 61

        await until(followed)


async def test_an_idle_follower_asks_the_store_nothing_until_a_commit(store, small_steps):
    rounds = []
    store.follower.after_round.append(lambda: rounds.append(None))
    async with following(store):
        await until(lambda: rounds)
        await asyncio.sleep(20 * follower.REST_SECONDS)
        assert len(rounds) == 1
        await perform(store, [0])
        await until(lambda: stored_runs(store))
        assert len(rounds) > 1


async def test_a_log_that_never_falls_quiet_has_its_reports_stored_all_the_same(store, small_steps, monkeypatch):
    monkeypatch.setattr(follower, "WORTH_A_ROUND", 20)
    settled, numbers = store.settled, count()

    async def growing():
        await perform(store, [next(numbers)])
        return await settled()

    monkeypatch.setattr(store, "settled", growing)
    async with following(store):
        await until(lambda: stored_runs(store))


async def test_a_reader_far_behind_stores_what_it_folds_and_a_rebuild_mends_a_report(store, small_steps):
    await perform(store, range(20))
    tables = await derived(store)
    assert await stored_runs(store) == 20
    await store.execute(f"UPDATE {TALLIES.table} SET runs = 0")
    await store.execute("DELETE FROM reports")
    await store.rebuild()
    assert (await stored_runs(store), await derived(store)) == (20, tables)
