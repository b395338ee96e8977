"""Things that happen at the same moment. Each test holds the disk, so that they always do."""

import asyncio
import random
from contextlib import contextmanager, suppress

import aiohttp
import pytest

from agentlog.errors import Unavailable
from agentlog.log.events.runs import RUN_PAUSED, RUN_RESUMED
from tests.clients.stateless import Stateless
from tests.hubs.support import authorize, desk, look, refund, requirement
from tests.support.logs import accept, all_rows, is_chain
from tests.support.model import says
from tests.support.servers import offering
from tests.support.waiting import until


@contextmanager
def held(store, event_type):
    """Holds up the commit of an event of this type until the block ends. Gives an event that says it has come."""
    insert, come, released = store.insert, asyncio.Event(), asyncio.Event()

    async def holding(batch):
        if any(event_type.matches(event) for append in batch for event in append.events):
            come.set()
            await released.wait()
        return await insert(batch)

    store.insert = holding
    try:
        yield come
    finally:
        store.insert = insert
        released.set()


async def authorized(server):
    partner = await server.partner()
    await authorize((await requirement(partner))["authorizationUrl"])
    return partner


@pytest.fixture
async def pausing(serve, model, shop):
    """A server on which the next run pauses, and an app has one run at a time."""
    model.script += [lambda _: shop.provider.access_tokens.clear() or refund()]
    server = await serve(desk(model, shop.url, hub={"auth": "oauth"}, limits={"concurrent_runs": 1}))
    await authorized(server)
    return server


async def test_a_cancellation_that_meets_a_pause_is_not_lost(pausing):
    with held(pausing.engine.store, RUN_PAUSED) as pause:
        task = await Stateless(pausing, tasks=True).task("bot")
        await pause.wait()
        cancelling = asyncio.create_task(pausing.engine.cancel(task["taskId"], "enough"))
        await asyncio.sleep(0)
    await cancelling
    assert (await pausing.record(task["taskId"])).status == "cancelled"


async def test_a_cancellation_from_another_node_that_arrives_after_a_pause_is_not_lost(pausing):
    run_id = (await (await pausing.partner()).call("bot"))["runId"]
    await pausing.engine.cancellations.announce(run_id, "enough")

    async def cancelled():
        return (await pausing.record(run_id)).status == "cancelled"

    await until(cancelled, 5)


async def test_a_cancellation_that_meets_a_resumption_over_quota_is_not_lost(pausing, model, shop):
    run_id = (await (await pausing.partner()).call("bot", "hi", "r1"))["runId"]
    partner = await authorized(pausing)
    model.hold()
    async with partner.start("bot"):
        await until(lambda: model.open)
        with held(pausing.engine.store, RUN_RESUMED) as resumption:
            retry = asyncio.create_task(partner.call("bot", "hi", "r1"))
            await resumption.wait()
            cancelling = asyncio.create_task(pausing.engine.cancel(run_id, "enough"))
            await asyncio.sleep(0)
        await asyncio.gather(cancelling, retry)
    assert ((await pausing.record(run_id)).status, shop.refunds) == ("cancelled", [])


async def test_a_run_that_ends_while_paused_is_announced_and_its_next_task_can_be_read(pausing):
    partner, ended = Stateless(pausing, tasks=True), []
    pausing.engine.driver.on_end.append(ended.append)
    first = await partner.finished(await partner.task("bot", "hi", "r1"))
    await pausing.engine.cancel(first["taskId"], "enough")
    assert (await partner.get(await partner.task("bot", "hi", "r1")))["status"] == "cancelled"
    assert [record.id for record in ended] == [first["taskId"]]


async def test_a_run_that_cannot_be_recovered_ends_and_gives_back_its_slot(serve):
    server = await serve(offering(limits={"concurrent_runs": 1}))
    await accept(server.engine.store, "f" * 32, owner="acme-server").durable()  # it has no setup
    await server.restart()
    assert (await server.record("f" * 32)).code == "EXECUTION_FAILED"
    assert (await (await server.partner()).call("echo"))["status"] == "COMPLETED"


@pytest.mark.parametrize("seed", range(2))
async def test_retries_drops_cancellations_and_a_failing_disk_leave_each_request_one_run(serve, model, seed):
    server, chance = await serve(offering(model.agent(), limits={"concurrent_runs": 8})), random.Random(seed)
    partner, store = await server.partner(), server.engine.store
    conversations = [None, *[(await partner.call("bot"))["conversationId"] for _ in range(2)]]
    model.default = lambda body: [chance.uniform(0, 0.02), *says(f"re: {body['messages'][-1]['content']}")]
    insert, faults = store.insert, {*chance.sample(range(60), 4)}
    commits = iter(range(10**9))

    async def failing(batch):
        if (n := next(commits)) not in faults:
            return await insert(batch)
        if n % 2:  # it is committed, and only the acknowledgement is lost
            await insert(batch)
        raise Unavailable

    async def insist(n):
        options = {"rpc_id": f"id{n}", "conversationId": conversations[n % 3], "token": 1}
        patience = chance.uniform(0, 0.02)  # the first try is dropped at some point
        while True:
            with suppress(TimeoutError, AssertionError, aiohttp.ClientError):  # a 503 fails the partner's assertion
                async with asyncio.timeout(patience):
                    if "runId" in (result := await partner.call("bot", f"m{n}", f"r{n}", **options)):
                        return result
            if n % 5 == 0:
                await partner.cancel(f"id{n}")
            patience = None
            await asyncio.sleep(0.05)

    store.insert = failing
    results = await asyncio.wait_for(asyncio.gather(*(insist(n // 3) for n in range(60))), 60)
    for n in range(20):
        assert results[3 * n] == results[3 * n + 1] == results[3 * n + 2]
        assert results[3 * n].get("answer") == f"re: m{n}" or (n % 5, results[3 * n]["status"]) == (0, "CANCELLED")
    await until(lambda: not server.engine.driver.journals)
    runs, rows = await server.runs(), await all_rows(store)
    for run in runs:
        stream = [row for row in rows if row.stream == run.id]
        assert is_chain(stream) and [row.seq for row in stream if row.type == "run.ended"] == [len(stream)]
    assert [tuple(row) for row in await store.query("SELECT running, total FROM quotas")] == [(0, 22)]
    by_id = {run.id: run for run in runs}
    by_message = {f"m{n}": by_id[results[3 * n]["runId"]] for n in range(20)}
    for request in model.requests[2:]:  # no turn began before the completed ones ahead of it had their answers
        *memory, asked = request["messages"]
        run = by_message[asked["content"]]
        ahead = [r for r in runs if (r.conversation, r.status) == (run.conversation, "completed") and r.turn < run.turn]
        assert len(memory) == 2 * len(ahead)


async def test_a_write_is_not_repeated_when_the_memory_behind_it_is_erased_before_recovery(serve, model, hub):
    server = await serve(desk(model, hub.url))
    partner = await server.partner()
    first = await partner.call("bot", "hello")
    same = {"conversationId": first["conversationId"]}
    model.script += [refund("7"), [asyncio.Event()], look("7"), refund("7"), "Refunded."]
    async with partner.start("bot", "refund 7", "r2", **same):
        await until(lambda: len(model.requests) == 3)
    assert (await server.command("erase", first["runId"], "--yes"))[0] == 2
    await server.runtime.eraser.repeat([first["runId"]], "an earlier release")
    await server.restart()
    result = await partner.call("bot", "refund 7", "r2", **same)
    assert (hub.called("refund"), result["status"]) == ([{"order": "7"}], "FAILED")
