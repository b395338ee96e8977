"""Nodes that die, pause or lose the database."""

import asyncio
import signal
import socket
import time

import pytest
from aiohttp import web

from agentlog.engine.recovery import Recovery
from agentlog.errors import Unavailable
from agentlog.runtime.notices.sender import Notices
from tests.support.partner import stock_client, tool
from tests.support.servers import free_port, launch, location_flags, offering
from tests.support.waiting import until
from tools.postgres import Postgres


async def status_of_ping(partner):
    async with partner.post(partner.message("ping")) as response:
        await response.read()
        return response.status


async def answers(partner, status):
    return await status_of_ping(partner) == status


async def test_a_stock_client_gets_its_one_answer_from_another_node_within_15_seconds(spawn, serve, node, model, relay):
    a = await spawn(offering(model.agent()), location=node("a"))
    b = await serve(offering(model.agent()), location=node("b"))
    balancer = await relay(a.port, int(b.url.rpartition(":")[2]))
    release = model.hold()
    async with stock_client(f"http://127.0.0.1:{balancer.port}") as client:
        call = asyncio.create_task(client.call_tool(tool("bot"), {"requestId": "r1", "message": "hi"}))
        await until(lambda: model.open)
        await a.stop()
        async with asyncio.timeout(15):
            result = (await call).structured_content
    release.set()
    assert result["answer"] == "re: hi"
    types = [event.type for event in await b.events(result["runId"])]
    assert (types.count("run.recovered"), types.count("run.ended"), len(await b.runs())) == (1, 1, 1)


async def test_a_node_paused_past_its_lease_wakes_and_sends_nothing(spawn, serve, node, model):
    team = {"name": "pair", "strategy": "sequential", "agents": ["one", "two"]}
    config = offering(model.agent("one"), model.agent("two"), teams=[team])
    a, b = await spawn(config, location=node("a", lease=2)), await serve(config, location=node("b"))
    on_a, on_b, release = await a.partner(), await b.partner(), model.hold()
    async with on_a.start("pair", "hi", "r1"):
        await until(lambda: model.open)
    a.process.send_signal(signal.SIGSTOP)
    release.set()  # the reply waits in its socket: on waking, it would go straight on to the second agent
    result = await on_b.call("pair", "hi", "r1")
    events = await b.events(result["runId"])
    a.process.send_signal(signal.SIGCONT)
    await until(lambda: answers(on_a, 200))
    assert await on_a.call("pair", "hi", "r1") == result
    assert [request["model"] for request in model.requests] == ["one", "one", "two"]
    assert await b.events(result["runId"]) == events


async def test_a_node_paused_between_a_commit_and_its_dispatch_does_not_dispatch(serve, node, aiohttp_server):
    writes = []

    async def write(request):
        writes.append(await request.json())
        return web.Response(text="done")

    target = web.Application()
    target.router.add_post("/", write)
    agent = {"name": "writer", "kind": "http", "url": str((await aiohttp_server(target)).make_url("/"))}
    a = await serve(offering(agent), location=node("a", lease=1))
    forbidden, checks = a.engine.driver.forbidden, iter(range(100))

    def pause_once_the_intent_is_on_disk(record, step):
        if next(checks) == 1:
            time.sleep(1)
        return forbidden(record, step)

    a.engine.driver.forbidden = pause_once_the_intent_is_on_disk
    partner = await a.partner()
    async with partner.start("writer", "hi", "r1"):
        pass

    async def ended():
        return [run.code for run in await a.runs() if run.code]

    assert await until(ended) == ["OUTCOME_UNKNOWN"]
    assert writes == []


async def test_a_step_slower_than_the_lease_loses_nothing(serve, node, model):
    a, b = [await serve(offering(model.agent()), location=node(name, lease=1)) for name in "ab"]
    release = model.hold()
    asyncio.get_running_loop().call_later(2.5, release.set)
    result = await (await a.partner()).call("bot")
    assert (result["answer"], len(model.requests)) == ("Hello", 1)
    assert (await b.record(result["runId"])).recoveries == 0


async def test_a_request_waits_for_a_late_poll_and_meets_the_changes_that_it_brings(
    serve, node, postgres, database_url, relay
):
    wire = await relay(postgres.port)
    a = await serve(offering(), location=node("a", wire.instead_of(database_url)))
    b = await serve(offering(), location=node("b"))
    partners = [await a.partner(), await a.partner("rival-server")]
    wire.flowing.clear()
    await b.change("apps", "rival-server", enabled=False)
    await asyncio.sleep(1.2)
    statuses = asyncio.gather(*map(status_of_ping, partners))
    assert not (await asyncio.wait([statuses], timeout=0.2))[0]
    wire.flowing.set()
    assert await statuses == [200, 403]


async def test_a_cut_off_node_refuses_requests_and_returns_with_the_changes_it_missed(
    serve, node, postgres, database_url, relay
):
    wire = await relay(postgres.port)
    a = await serve(offering(), location=node("a", wire.instead_of(database_url)))
    b = await serve(offering(), location=node("b"))
    on_a = await a.partner()
    wire.flowing.clear()
    await b.change("apps", "acme-server", enabled=False)
    await asyncio.sleep(1)  # the time that a change is allowed
    assert await status_of_ping(on_a) == 503
    wire.flowing.set()
    while (status := await status_of_ping(on_a)) == 503:
        pass
    assert status == 403


async def test_a_node_outlasts_a_database_that_crashes_just_before_its_recovery(serve, node, postgres, monkeypatch):
    with Postgres() as own:
        at_start, failures = Recovery.at_start, []

        async def beside_a_crash(recovery):
            if not failures:
                await asyncio.to_thread(own.stop)
                with pytest.raises(Unavailable) as failure:
                    await at_start(recovery)
                failures.append(failure.value)
                await asyncio.to_thread(own.start)
                raise failure.value
            await at_start(recovery)

        monkeypatch.setattr(Recovery, "at_start", beside_a_crash)
        a = await serve(offering({"name": "echo", "kind": "echo"}), location=node("a", own.create()))
        await until(a.is_ready)
        assert failures and (await (await a.partner()).call("echo"))["status"] == "COMPLETED"
        await a.stop()


async def test_a_starting_node_recovers_no_run_before_its_notices_are_ready(serve, node, monkeypatch):
    begin, at_start, order = Notices.begin, Recovery.at_start, []

    async def fail_once(notices):
        order.append("notices" if order else "failure")
        if order == ["failure"]:
            raise Unavailable
        await begin(notices)

    monkeypatch.setattr(Notices, "begin", fail_once)
    monkeypatch.setattr(Recovery, "at_start", lambda recovery: order.append("recovery") or at_start(recovery))
    await serve(offering(), location=node("a"))
    assert order[:3] == ["failure", "notices", "recovery"]


async def test_sigterm_stops_a_node_that_is_waiting_for_the_database(node):
    async with node("a").open(write=True) as store:  # it fails only once the node has opened its port
        await store.execute("""
            CREATE OR REPLACE FUNCTION adopt(me text) RETURNS SETOF text LANGUAGE plpgsql AS $$
            BEGIN RAISE cannot_connect_now; END $$""")
    port = free_port()

    def is_open():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    process = await launch("serve", "--port", port, *location_flags(node("a")))
    try:
        await until(is_open)
        process.send_signal(signal.SIGTERM)
        output, _ = await asyncio.wait_for(process.communicate(), 10)
    finally:
        process.kill()
    assert (process.returncode, output) == (0, b"")


async def test_without_the_database_nothing_is_acknowledged_and_service_returns_by_itself(serve, node, model, postgres):
    with Postgres() as own:
        a = await serve(offering(model.agent()), location=node("a", own.create()))
        partner, release = await a.partner(), model.hold()
        async with partner.start("bot", "under way", "r1"):
            await until(lambda: model.open)
        await asyncio.to_thread(own.stop)
        release.set()
        async with partner.start("bot", "too late", "r2") as response:
            assert (response.status, response.headers["Retry-After"]) == (503, "1")
        await until(lambda: not a.engine.store.available)
        assert not await a.is_ready()
        await asyncio.to_thread(own.start)
        await until(lambda: answers(partner, 200))
        assert (await partner.call("bot", "under way", "r1"))["answer"] == "re: under way"
        assert (await partner.call("bot", "its id is still free", "r2"))["status"] == "COMPLETED"
        await a.stop()
