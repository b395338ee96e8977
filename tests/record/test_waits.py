"""A run that waits is a row with a deadline. These use a strategy that sleeps between two questions."""

import asyncio

import pytest

from agentlog.engine.run import together
from agentlog.engine.strategies import STRATEGIES
from agentlog.log.event import HOUR, now
from tests.audit.support import WITH_TOKENS, cli
from tests.support.partner import result_of
from tests.support.servers import offering
from tests.support.waiting import until


async def ask_sleep_ask(run):
    agent = run.setup.agents[0]
    first = await run.ask("first", agent, [run.prompt])
    if run.prompt.startswith("sleep"):
        await together(run.sleep(f"nap/{hours}", hours * 3600) for hours in (2, 1))
    return [(await run.ask("second", agent, [first.text], answering=True)).text]


@pytest.fixture
def hours_later(monkeypatch):
    monkeypatch.setitem(STRATEGIES, "solo", ask_sleep_ask)
    monkeypatch.setattr("agentlog.runtime.jobs.WAITS_SECONDS", 0.02)

    def move(hours):
        for module in ("waits", "run"):
            monkeypatch.setattr(f"agentlog.engine.{module}.now", lambda: now() + int(hours * HOUR))

    return move


async def asleep(server, pauses=1):
    async def found():
        runs = [await server.record(run.id) for run in await server.runs() if run.status == "paused"]
        return next((run for run in runs if sum(m.type == "run.paused" for m in run.marks) == pauses), None)

    return await until(found)


async def test_a_sleep_holds_no_task_or_slot_outlives_a_restart_and_ends_by_itself(serve, model, hours_later):
    server = await serve(offering(model.agent(), limits={"concurrent_runs": 1}))
    partner = await server.partner()
    async with partner.start("bot", "sleep", "r"):
        record = await asleep(server)
    await until(lambda: not server.engine.driver.tasks)
    assert (await partner.call("bot", "other"))["status"] == "COMPLETED"
    assert (await cli(server, "replay", record.id)).status == 0

    await server.restart()
    async with partner.start("bot", "sleep", "r") as retry:
        hours_later(1.5)
        assert (await asleep(server, pauses=2)).paused.envelope["until"] > record.paused.envelope["until"]
        hours_later(2.5)
        assert (await result_of(retry))["structuredContent"]["answer"] == "re: re: sleep"
    assert [body["messages"][-1]["content"] for body in model.requests] == ["sleep", "other", "re: other", "re: sleep"]
    assert (await cli(server, "replay", record.id)).status == 0


async def test_a_later_turn_queues_behind_a_sleeping_one(serve, model, hours_later):
    server = await serve(offering(model.agent()))
    partner = await server.partner()
    async with partner.start("bot", "sleep") as first:
        conversation = (await asleep(server)).accepted.envelope["conversation"]
        async with partner.start("bot", "next", conversationId=conversation) as second:
            await asyncio.sleep(0.1)
            assert len(model.requests) == 1
            hours_later(3)
            statuses = [(await result_of(turn))["structuredContent"]["status"] for turn in (first, second)]
    assert statuses == ["COMPLETED", "COMPLETED"]
    assert [message["content"] for message in model.requests[2]["messages"]] == ["sleep", "re: re: sleep", "next"]


async def test_a_sleeping_run_is_cancelled_and_a_disabled_app_gets_no_step_after_its_sleep(serve, model, hours_later):
    server = await serve(offering(model.agent()))
    partner = await server.partner()
    async with partner.start("bot", "sleep", rpc_id="call") as response:
        await asleep(server)
        await partner.cancel("call")
        assert (await result_of(response))["structuredContent"]["status"] == "CANCELLED"

    async with partner.start("bot", "sleep"):
        record = await asleep(server)
    await server.change("apps", "acme-server", enabled=False)
    hours_later(3)

    async def code():
        return (await server.record(record.id)).code

    assert (await until(code), len(model.requests)) == ("AGENT_NOT_AVAILABLE", 2)


@pytest.mark.sqlite_only
async def test_a_command_follows_a_servers_run_through_a_sleep_and_leaves_its_own_to_a_server(serve, monkeypatch):
    async def nap(run):
        await run.sleep("nap", seconds)
        return ["Awake."]

    seconds = 0.2
    monkeypatch.setitem(STRATEGIES, "broadcast", nap)
    monkeypatch.setattr("agentlog.runtime.jobs.WAITS_SECONDS", 0.02)
    monkeypatch.setattr("agentlog.cli.run.on_interrupt", lambda cancel: None)  # the command runs in a thread here
    server = await serve(offering({"name": "a"}), **WITH_TOKENS)
    ran = await cli(server, "run", "hi", "--quiet", "--token", "admin-token")
    assert (ran.status, ran.out) == (0, "Awake.\n")
    await server.stop()
    seconds = 3600
    ran = await cli(server, "run", "hi", "--quiet")
    assert ran.status == 2 and "is waiting: only `agentlog serve` can finish it" in ran.err
