"""Any node takes any request."""

import asyncio
import json

import pytest

from agentlog.runtime.runtime import open_runtime
from tests.console.support import Visitor
from tests.support.admin import TOKENS
from tests.support.partner import Partner, frame_where, next_frame, result_of
from tests.support.servers import offering
from tests.support.waiting import until


@pytest.fixture
def pair(serve, node, model):
    """Starts two nodes. Gives them, and for each a partner that is in one and the same session."""

    async def start(**options):
        a, b = [await serve(offering(model.agent(), **options), location=node(name)) for name in "ab"]
        on_a, on_b = await a.partner(), Partner(b.http, b.url)
        on_b.headers = on_a.headers
        return a, b, on_a, on_b

    return start


async def test_a_call_is_resumed_on_another_node_while_it_runs(pair, model):
    *_, on_a, on_b = await pair()
    release = model.hold()
    async with on_a.start("bot", token=1) as response:
        cursor = (await frame_where(response, lambda f: f.json.get("params", {}).get("message") == "Hel")).id
    async with on_b.resume(cursor) as response:
        release.set()
        assert (await result_of(response))["structuredContent"]["answer"] == "Hello"
    assert len(model.requests) == 1


async def test_twenty_twins_across_nodes_are_one_run_and_one_charge(pair, model):
    a, _, *partners = await pair(limits={"runs_per_day": 1})
    results = await asyncio.gather(*(partners[n % 2].call("bot", "hi", "r1") for n in range(20)))
    assert {(result["status"], result["runId"]) for result in results} == {("COMPLETED", (await a.runs())[0].id)}
    assert len(model.requests) == 1
    for partner in partners:
        assert (await partner.call("bot", "other", "r1"))["errorCode"] == "IDEMPOTENCY_CONFLICT"
        assert (await partner.call("bot", "hi", "r2"))["errorCode"] == "QUOTA_EXCEEDED"


async def test_a_cancellation_reaches_the_node_that_drives_the_run(pair, model):
    *_, on_a, on_b = await pair()
    release = model.hold()
    async with on_a.start("bot", rpc_id="mine") as response:
        await until(lambda: model.open)
        assert await on_b.cancel("mine") == 202
        assert (await result_of(response))["structuredContent"]["errorCode"] == "EXECUTION_CANCELLED"
    release.set()


async def test_the_turns_of_a_conversation_run_in_order_across_nodes(pair, model):
    _, _, *partners = await pair()
    conversation = (await partners[0].call("bot", "first"))["conversationId"]
    results = await asyncio.gather(
        *(partners[n % 2].call("bot", f"turn {n}", conversationId=conversation) for n in range(6))
    )
    assert [result["answer"] for result in results] == [f"re: turn {n}" for n in range(6)]
    asked = [[m["content"] for m in request["messages"] if m["role"] == "user"] for request in model.requests]
    assert asked == [asked[-1][:n] for n in range(1, 8)]


async def test_revocation_reaches_another_node_and_its_open_streams_within_a_second(pair, model):
    a, _, _, on_b = await pair()
    release = model.hold()
    async with on_b.start("bot") as response:
        await next_frame(response)
        await a.change("apps", "acme-server", enabled=False)
        async with asyncio.timeout(1):
            with pytest.raises(Exception, match="payload is not completed"):
                await response.read()
    async with on_b.post(on_b.message("ping")) as response:
        assert (response.status, (await response.json())["code"]) == (403, "APPLICATION_DISABLED")
    release.set()


async def test_a_session_closed_on_one_node_is_closed_on_all(pair):
    *_, on_a, on_b = await pair()
    async with on_a.request("DELETE") as response:
        assert response.status == 204
    async with on_b.post(on_b.message("ping")) as response:
        assert response.status == 404


async def test_servers_share_a_rate_limit_and_commands_take_no_share(pair, node):
    a, b, _, on_b = await pair(limits={"requests_per_minute": 10})
    async with open_runtime(node("command"), "run") as command:
        await until(lambda: a.engine.store.nodes == b.engine.store.nodes == command.store.nodes == 2)
        statuses = []
        for _ in range(6):
            async with on_b.post(on_b.message("ping")) as response:
                statuses.append(response.status)
    assert statuses == [200] * 5 + [429]
    await a.stop()
    await until(lambda: b.engine.store.nodes == 1)


async def test_every_node_takes_the_admin_token_of_any(pair, http):
    a, b, *_ = await pair()
    token = (a.location.data_dir / "admin.token").read_text().strip()
    async with http.get(f"{b.url}/admin/v1/apps", headers={"Authorization": f"Bearer {token}"}) as response:
        assert response.status == 200


async def test_a_stopped_node_hands_its_runs_over_without_waiting_for_the_lease(pair, model):
    a, _, on_a, on_b = await pair()
    release = model.hold()
    async with on_a.start("bot", "hi", "r1"):
        await until(lambda: model.open)
    await a.stop()
    async with asyncio.timeout(5):
        assert (await on_b.call("bot", "hi", "r1"))["answer"] == "re: hi"
    release.set()


async def test_a_command_that_writes_takes_over_no_run(serve, node, model):
    a = await serve(offering(model.agent()), location=node("a"))
    release = model.hold()
    async with (await a.partner()).start("bot"):
        await until(lambda: model.open)
    await a.stop()
    async with open_runtime(node("command"), "run") as command:
        assert await command.store.query("SELECT run FROM leases JOIN nodes ON node = id WHERE expires > now()") == []
    assert len(model.requests) == 1
    release.set()


async def test_a_console_visit_goes_on_at_another_node(serve, node):
    a, b = [await serve(offering(), location=node(name), tokens=TOKENS) for name in "ab"]
    run_id = (await (await a.partner()).call("echo", "asked of a"))["runId"]
    visitor = await Visitor(a).sign_in()
    visitor.server = b
    assert "asked of a" in (await visitor.get(f"/runs/{run_id}")).text


async def test_one_chain_of_checkpoints_covers_the_runs_of_both_nodes(pair):
    a, b, *partners = await pair()
    await asyncio.gather(*(partners[n % 2].call("bot") for n in range(20)))
    async with a.location.open(write=False) as store:
        last_run_event = (await store.query("SELECT max(position) FROM events WHERE type = 'run.ended'"))[0][0]
    await asyncio.gather(a.stop(), b.stop())  # each signs as it stops
    assert (await a.events("checkpoints"))[-1].envelope["until"] >= last_run_event
    status, output, _ = await a.command("verify", "--json")
    assert (status, json.loads(output)["ok"]) == (0, True)
