"""A hub that needs authorization, before a run and in the middle of one."""

import asyncio

import pytest

from agentlog.client import AuthorizationRequired, Client
from agentlog.protocol import V1_PATH, V2_PATH
from tests.clients.drivers import APP, SECRET
from tests.clients.stateless import Stateless
from tests.clients.test_call_command import CREDENTIALS, started
from tests.hubs.support import authorize, desk, refund


@pytest.fixture
async def server(serve, model, shop, monkeypatch):
    """Its agent makes two refunds, and the provider revokes its token between them."""
    monkeypatch.setattr("agentlog.client.client.AUTHORIZATION_POLL_SECONDS", 0.02)
    model.script += [refund("1"), lambda _: shop.provider.access_tokens.clear() or refund("2"), "Both refunded."]
    server = await serve(desk(model, shop.url, hub={"auth": "oauth"}))
    server.refunds = shop.refunds
    return server


def link_in(result):
    return result["structuredContent"]["authorizationRequirements"][0]["authorizationUrl"]


@pytest.mark.parametrize("path", [V1_PATH, V2_PATH], ids=["v1", "v2"])
async def test_the_client_hands_over_each_link_and_goes_on_once_it_is_used(server, path):
    links = asyncio.Queue()
    async with Client(server.url + path, APP, SECRET) as client:
        call = asyncio.create_task(client.call("bot", "hi", on_authorization=links.put))
        for _ in range(2):
            await authorize((await links.get())["pos"])
        assert (await call).answer == "Both refunded."
    assert (server.refunds, len(await server.runs()), links.qsize()) == (["1", "2"], 1, 0)


@pytest.mark.parametrize("options", [{}, {"on_authorization": list, "authorization_seconds": 0.05}])
async def test_with_nobody_to_use_the_link_the_client_raises_it(server, options):
    async with Client(server.url, APP, SECRET) as client:
        with pytest.raises(AuthorizationRequired) as raised:
            await client.call("bot", "hi", **options)
    assert raised.value.links["pos"].startswith(f"{server.url}/openapi/v1/mcp/authorization/start?")


async def test_the_command_prints_the_link_and_can_wait_for_it(server):
    status, _, notes = await server.command("call", "bot", "hi", "--request-id", "r1", *CREDENTIALS)
    assert status == 1
    assert "/authorization/start?" in notes and "--request-id r1" in notes
    process = await started(server, -1, "--authorization-wait", "60")
    for _ in range(2):
        await authorize((await process.stderr.readline()).split()[-1].decode())
    assert (await process.communicate())[0] == b"Both refunded.\n"


async def test_a_pause_completes_a_task_for_good_and_the_run_goes_on_as_another(server):
    partner = Stateless(server, tasks=True)
    await authorize(link_in(await partner.task("bot", "hi", "r1")))
    first = await partner.task("bot", "hi", "r1")
    paused = await partner.finished(first)
    assert (paused["status"], paused["result"]["structuredContent"]["executionStarted"]) == ("completed", True)
    await authorize(link_in(paused["result"]))
    second = await partner.task("bot", "hi", "r1")
    done = (await partner.finished(second))["result"]["structuredContent"]
    assert (done["answer"], done["runId"], server.refunds) == ("Both refunded.", first["taskId"], ["1", "2"])
    assert second["taskId"] == (await partner.task("bot", "hi", "r1"))["taskId"] != first["taskId"]
    assert (await partner.get(first))["result"]["_meta"] == paused["result"]["_meta"]
