"""Leases, the fence and commit order, between stores with no engine."""

import asyncio
import time
from contextlib import aclosing

import pytest

from agentlog.errors import Refused, Unavailable
from agentlog.log.appender import Conflict
from agentlog.log.events.runs import RUN_PAUSED, RUN_RESUMED
from agentlog.log.quotas import Quota
from tests.support.logs import NOTED, accept, end, note
from tests.support.waiting import until


async def carry_on(store, run_id):
    appender = store.appender(run_id, await store.last(run_id))
    note(appender)
    return await appender.durable()


async def test_only_its_node_may_append_to_a_running_run_and_any_node_to_a_paused_one(node):
    async with node("a").open(write=True) as a, node("b").open(write=True) as b:
        await (on_a := accept(a, "run")).durable()
        assert await b.adopt() == []
        with pytest.raises(Conflict):
            await carry_on(b, "run")
        on_a.append(RUN_PAUSED, {"hub": "h"}, {})
        await on_a.durable()
        await b.record("run", RUN_RESUMED, {}, {})
        with pytest.raises(Conflict):
            await carry_on(a, "run")
        assert (await a.adopt(), await b.adopt()) == ([], ["run"])
        await end(b.appender("run", await b.last("run"))).durable()
        assert await carry_on(a, "run")
        assert await a.query("SELECT * FROM leases") == []


async def test_a_cut_off_node_gives_up_its_runs_before_another_takes_them(node, postgres, database_url, relay):
    wire = await relay(postgres.port)
    async with node("a", wire.instead_of(database_url), 1).open(write=True) as a, node("b").open(write=True) as b:
        a.held["run"] = on_a = accept(a, "run")
        await on_a.durable()
        await b.adopt()
        wire.flowing.clear()
        await b.wait_for_orphans()
        assert isinstance(on_a.failure, Unavailable)
        assert not a.available
        assert await b.adopt() == ["run"]
        wire.flowing.set()
        await until(lambda: a.available)
        with pytest.raises(Conflict):  # b has appended nothing yet, so the `seq` is free: this is the fence
            await carry_on(a, "run")
        assert await a.adopt() == []


async def test_a_node_that_wakes_past_its_lease_knows_before_any_task_has_run(node):
    async with node("a", lease=1).open(write=True) as a:
        await accept(a, "run").durable()
        a.check_lease()
        time.sleep(1)  # the pause itself
        assert not a.available
        with pytest.raises(Unavailable):
            a.check_lease()
        await until(lambda: a.available)
        assert await a.adopt() == ["run"]


async def test_a_quota_holds_across_nodes(node):
    async with node("a").open(write=True) as a, node("b").open(write=True) as b:

        async def claim(store, name):
            try:
                return bool(await accept(store, name, Quota("app", 25, None)).durable())
            except Refused:
                return False

        async def claims(store, name):
            return sum([await claim(store, f"{name}{n}") for n in range(10)])

        assert sum(await asyncio.gather(*(claims((a, b)[n % 2], f"{n}-") for n in range(8)))) == 25
        assert await a.query("SELECT running, total FROM quotas") == [(25, 25)]


async def test_no_event_ever_appears_at_or_below_a_settled_position(node):
    async with node("a").open(write=True) as a, node("b").open(write=True) as b:

        async def write(store, size):
            appender = store.appender(f"s{size}")
            for _ in range(30):
                for _ in range(size):
                    note(appender)
                await appender.durable()

        writing, seen = asyncio.gather(write(a, 1), write(b, 100)), []
        while len(seen) < 3030:
            seen += [row.position for row in await a.scan(seen[-1] if seen else 0, await a.settled(), 5000)]
            assert seen == list(range(1, len(seen) + 1))
        await writing


@pytest.mark.parametrize("silenced", ["Node._notify", "POLL_SECONDS"])
async def test_a_follower_hears_another_node_by_polling_alone_or_by_notification_alone(node, monkeypatch, silenced):
    monkeypatch.setattr(
        f"agentlog.log.postgres.node.{silenced}", 600 if silenced == "POLL_SECONDS" else lambda _: asyncio.sleep(0)
    )
    async with node("a").open(write=True) as a, node("b").open(write=True) as b, aclosing(a.follow("s", 0)) as events:
        for _ in range(3):
            heard = asyncio.ensure_future(anext(events))
            await until(lambda: a._subscribers)
            await a.settled()  # by now the follower has read, and found nothing
            written = await b.record("s", NOTED, {}, {})
            assert await asyncio.wait_for(heard, 5) == written


async def test_a_node_is_not_current_while_its_catalog_lags(node):
    async with node("a").open(write=True) as a, node("b").open(write=True) as b:
        await b.record("catalog", NOTED, {}, {})
        async with aclosing(a.follow("catalog", 0)) as events:
            await anext(events)  # handed over, and not yet taken in
            await until(lambda: not a.available, 5)
            taking = asyncio.ensure_future(anext(events))
            await until(lambda: a.available, 5)
            await b.record("catalog", NOTED, {}, {})
            assert (await taking).seq == 2
