"""Our own client, beyond the scenarios that every client passes."""

import asyncio
from time import monotonic

import pytest
from aiohttp import web

from agentlog import limits
from agentlog.client import CallFailed, Client, Progress, Rejected, Unreachable
from agentlog.protocol import V1_PATH, V2_PATH
from agentlog.web.mcp import sessions
from tests.clients.drivers import APP, SECRET
from tests.support.partner import Partner
from tests.support.servers import free_port, offering
from tests.support.waiting import until

either_endpoint = pytest.mark.parametrize("path", [V1_PATH, V2_PATH], ids=["v1", "v2"])


async def halfway(client, **options):
    heard = []
    call = asyncio.create_task(client.call("bot", "hi", on_progress=heard.append, **options))
    await until(lambda: len(heard) == 2)
    return call, heard


async def end_session(server, client):
    async with Partner(server.http, server.url).request("DELETE", {"Mcp-Session-Id": client._connection.session}) as r:
        assert r.status == 204


async def test_it_continues_a_conversation_and_keeps_each_receipt(serve, model):
    server = await serve(offering(model.agent()))
    async with Client(server.url + "/", APP, SECRET) as client:
        (agent,) = await client.agents()
        first = await client.call(agent.name, "one")
        second = await client.call(agent.id, "two", conversation_id=first.conversation_id)
    assert [message["content"] for message in model.requests[1]["messages"]][-3:] == ["one", "re: one", "two"]
    last = (await server.events(second.run_id))[-1]
    assert second.receipt == {"runId": second.run_id, "seq": last.seq, "hash": last.hash.hex()}


@either_endpoint
async def test_many_calls_at_once_share_a_client_and_each_gets_its_own_answer(serve, path):
    server = await serve(offering())
    async with Client(server.url + path, APP, SECRET) as client:
        results = await asyncio.gather(*(client.call("echo", str(n)) for n in range(120)))
    assert [result.answer for result in results] == [f"echo echo: {n}" for n in range(120)]


@either_endpoint
async def test_it_hears_each_piece_once_though_the_server_is_killed(spawn, model, path):
    server = await spawn(offering(model.agent()))
    model.hold()
    async with Client(server.url + path, APP, SECRET) as client:
        call, heard = await halfway(client)
        await server.restart()
        assert (await call).answer == "re: hi"
    texts = [Progress("answering", text, 0) for text in ("Hel", "re: hi")]
    assert heard == [Progress("accepted"), texts[0], Progress("recovered"), texts[1]]
    assert len(await server.runs()) == 1


@pytest.mark.parametrize("dropped", [True, False])
async def test_it_can_still_cancel_after_losing_its_session(serve, model, monkeypatch, dropped):
    monkeypatch.setattr(sessions, "CACHE_SECONDS", 0)
    server, cancel = await serve(offering(model.agent())), asyncio.Event()
    model.hold()
    async with Client(server.url, APP, SECRET) as client:
        call, heard = await halfway(client, cancel=cancel)
        await end_session(server, client)
        if dropped:
            await server.service.streams.finish()
        cancel.set()
        with pytest.raises(CallFailed, match="EXECUTION_CANCELLED"):
            await call
    assert (len(heard), len(await server.runs())) == (2, 1)


async def test_giving_up_the_wait_leaves_the_run_going(serve, model):
    server, release = await serve(offering(model.agent())), model.hold()
    async with Client(server.url, APP, SECRET) as client:
        call, _ = await halfway(client, request_id="r1")
        call.cancel()
        await until(lambda: not server.service.streams.listeners)
        release.set()
        assert (await client.call("bot", "hi", request_id="r1")).answer == "Hello"


async def test_a_quiet_stream_uses_up_no_patience(serve, model):
    server, release = await serve(offering(model.agent())), model.hold()
    async with Client(server.url, APP, SECRET, patience=0.2, on_retry=lambda *_: release.set()) as client:
        call, _ = await halfway(client)
        await server.service.streams.finish()  # which first waits for longer than that
        assert (await call).answer == "Hello"


async def test_it_waits_as_long_as_retry_after_says(serve):
    server, waits = await serve(offering(limits={"requests_per_minute": 60})), []
    async with Client(server.url, APP, SECRET, on_retry=lambda *retry: waits.append(retry)) as client:
        while not waits:
            began = monotonic()
            await client.agents()
        assert monotonic() - began >= 1
    assert [reason for reason, _ in waits] == ["RATE_LIMITED"]


async def test_a_wait_beyond_its_patience_is_not_begun(serve):
    server = await serve(offering(limits={"requests_per_minute": 1}))
    async with Client(server.url, APP, SECRET, patience=30) as client, asyncio.timeout(20):
        with pytest.raises(Unreachable, match="RATE_LIMITED"):
            await client.agents()


async def test_it_tries_again_while_a_run_has_too_many_listeners(serve, model, monkeypatch):
    monkeypatch.setattr(limits, "RETRY_LISTENERS", 1)
    server, release = await serve(offering(model.agent())), model.hold()
    async with Client(server.url, APP, SECRET, on_retry=lambda *_: release.set()) as client:
        call, _ = await halfway(client, request_id="r1")
        assert await client.call("bot", "hi", request_id="r1") == await call


@either_endpoint
async def test_it_fetches_an_answer_that_is_too_long_for_a_stream(serve, model, path):
    server, answer = await serve(offering(model.agent())), "长" * 500_000
    model.script.append(answer)
    async with Client(server.url + path, APP, SECRET) as client:
        assert (await client.call("bot", "hi")).answer == answer
    assert len(model.requests) == 1


@either_endpoint
async def test_what_no_retry_would_change_is_raised_at_once(serve, path):
    server = await serve(offering())
    async with Client(server.url + path, APP, "wrong") as wrong, Client(server.url + path, APP, SECRET) as right:
        with pytest.raises(Rejected, match="INVALID_CREDENTIALS"):
            await wrong.call("echo", "hi")
        with pytest.raises(CallFailed, match="AGENT_NOT_AVAILABLE"):
            await right.call("没有\r\nX: y", "hi")


async def test_an_unreachable_server_leaves_the_request_id_to_try_again_with():
    async with Client(f"http://127.0.0.1:{free_port()}", APP, SECRET, patience=0.2) as client:
        with pytest.raises(Unreachable) as raised:
            await client.call("echo", "hi")
    assert len(raised.value.request_id) == 32


@pytest.mark.parametrize(("status", "code"), [(200, "INVALID_RESPONSE"), (307, "HTTP_307"), (404, "HTTP_404")])
async def test_it_says_so_when_the_address_is_some_other_server(aiohttp_raw_server, status, code):
    paths = []

    async def page(request):
        paths.append(request.path)
        return web.Response(status=status, text="<html>", headers={"Location": "/elsewhere"})

    async with Client(str((await aiohttp_raw_server(page)).make_url("/base")), APP, SECRET) as client:
        with pytest.raises(Rejected, match=code):
            await client.agents()
    assert paths == ["/base" + V1_PATH]


async def test_a_listeners_own_timeout_is_raised_and_not_taken_for_the_servers(serve):
    def forward(news):
        raise TimeoutError("the listener's own")

    async with Client((await serve(offering())).url, APP, SECRET) as client:
        with pytest.raises(TimeoutError, match="the listener's own"):
            await client.call("echo", "hi", on_progress=forward)


@pytest.mark.parametrize("retry_after", ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"])
async def test_it_gives_up_at_once_when_told_to_wait_longer_than_its_patience(retry_after, aiohttp_server):
    async def busy(request):
        return web.Response(status=503, headers={"Retry-After": retry_after})

    site, retries = web.Application(), []
    site.router.add_post(V1_PATH, busy)
    url = str((await aiohttp_server(site)).make_url(""))
    async with Client(url, APP, SECRET, patience=5, on_retry=lambda *retry: retries.append(retry)) as client:
        with pytest.raises(Unreachable, match="HTTP_503"):
            await client.agents()
    assert retries == []
