"""One set of scenarios, with every client on every endpoint."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

import pytest
from aiohttp import web

from agentlog.protocol import V1_PATH, V2_PATH
from tests.clients.drivers import Lost, ours, python, typescript
from tests.support.servers import offering
from tests.support.waiting import until

SESSIONS, STATELESS = "2025-11-25", "2026-07-28"


class Row(NamedTuple):
    client: str
    connect: Callable
    endpoint: str
    version: str
    by_itself: bool = True  # it outlasts a lost connection, and its cancellation stops the run

    def __str__(self):
        cancel, lost = ("stops the run", "recovers by itself") if self.by_itself else ("ends the request", "call again")
        return f"| {self.client} | {self.endpoint} | {self.version} | yes | {cancel} | {lost} |"


ROWS = [
    Row("agentlog's own", ours, "v1", SESSIONS),
    Row("agentlog's own", ours, "v2", STATELESS),
    Row("Python `mcp` 2.x", python, "v1", SESSIONS),
    Row("Python `mcp` 2.x", python, "v2", STATELESS, by_itself=False),
    Row("`@modelcontextprotocol/sdk` 1.x", typescript("sdk"), "v1", SESSIONS),
    Row("`@modelcontextprotocol/sdk` 1.x", typescript("sdk"), "v2", SESSIONS),
    Row("`@modelcontextprotocol/client` 2.x", typescript("client"), "v1", SESSIONS),
    Row("`@modelcontextprotocol/client` 2.x", typescript("client"), "v2", SESSIONS),
    Row("`@modelcontextprotocol/client` 2.x, mode `auto`", typescript("client", "auto"), "v1", SESSIONS),
    Row("`@modelcontextprotocol/client` 2.x, mode `auto`", typescript("client", "auto"), "v2", STATELESS, False),
]


class Scenarios:
    def __init__(self, server, model, client, row):
        self.server, self.model, self.client, self.row = server, model, client, row

    async def halfway(self, request_id):
        release, heard = self.model.hold(), []
        call = asyncio.create_task(self.client.call("bot", "hi", request_id, heard))
        await until(lambda: "Hel" in heard or (call.done() and call.result()))
        return call, release, heard

    async def after_loss(self, call, request_id):
        if self.row.by_itself:
            return await call
        with pytest.raises(Lost):
            await call
        return await self.client.call("bot", "hi", request_id, [])

    async def listing(self):
        assert await self.client.names() == ["bot"]

    async def calling(self):
        text = "你好 \u2028\u2029\u0085\r\n🙂!"
        result = await self.client.call("bot", text, "call", [])
        assert (result["status"], result["answer"], result["requestId"]) == ("COMPLETED", f"re: {text}", "call")

    async def progress(self):
        call, release, heard = await self.halfway("progress")
        assert heard == ["accepted", "Hel"]
        release.set()
        assert (await call)["answer"] == "Hello"

    async def error_results(self):
        self.model.script.append(web.json_response({"error": {"message": "no"}}, status=400))
        failed = await self.client.call("bot", "hi", "errors", [])
        conflict = await self.client.call("bot", "other", "errors", [])
        assert (failed["errorCode"], conflict["errorCode"]) == ("EXECUTION_FAILED", "IDEMPOTENCY_CONFLICT")

    async def cancelling(self):
        call, release, _ = await self.halfway("cancel")
        self.client.cancel()
        await asyncio.gather(call, return_exceptions=True)
        await until(lambda: not self.server.service.streams.listeners)
        if self.row.by_itself:
            await until(lambda: not self.server.engine.driver.journals)
        release.set()
        again = await self.client.call("bot", "hi", "cancel", [])
        assert again["status"] == ("CANCELLED" if self.row.by_itself else "COMPLETED")

    async def dropped_connection(self):
        call, release, heard = await self.halfway("drop")
        await self.server.service.streams.finish()
        release.set()
        assert (await self.after_loss(call, "drop"))["answer"] == "Hello"
        assert heard.count("Hel") == 1

    async def restart(self):
        call, release, _ = await self.halfway("restart")
        self.model.script.append("Hello again")
        await self.server.restart()
        release.set()
        assert (await self.after_loss(call, "restart"))["answer"] == "Hello again"
        await self.listing()


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row.client} on {row.endpoint}")
async def test_the_client_passes_every_scenario(serve, model, row):
    server = await serve(offering(model.agent(), server={"sse_retry_seconds": 1}))
    async with row.connect(server.url, {"v1": V1_PATH, "v2": V2_PATH}[row.endpoint]) as client, asyncio.timeout(45):
        assert client.version in (row.version, None)
        scenarios = Scenarios(server, model, client, row)
        await scenarios.listing()
        await scenarios.calling()
        await scenarios.progress()
        await scenarios.error_results()
        await scenarios.cancelling()
        await scenarios.dropped_connection()
        await scenarios.restart()
    assert len(await server.runs()) == 6
    assert len(model.requests) == 7  # only the attempt that the restart cut short was made again
