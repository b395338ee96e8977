"""A server for the suite to test, behind a proxy that makes up for what the suite cannot be told.

The suite sends no Authorization header, and calls tools with names of its own. The proxy adds the header, and turns
a call of such a tool into a call of an agent that behaves like it. Responses pass through untouched.
"""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import orjson
from aiohttp import web
from aiohttp.test_utils import TestServer, unused_port

from agentlog.log.location import Location
from tests.support.model import Model, says
from tests.support.partner import basic, tool
from tests.support.servers import Served, offering

# The suite's tools, and what the agent is asked in their place.
STAND_INS = {
    "greet": "0",
    "test_simple_text": "0",
    "test_logging_tool": "0",
    "test_streaming_elicitation": "0",
    "test_tool_with_progress": "0.3",
    "test_reconnection": "0.3",
    "slow_compute": "{seconds}",
    "test_error_handling": "fail",
    "failing_job": "fail",
}
HOP_BY_HOP = {"connection", "content-length", "keep-alive", "transfer-encoding"}


def reply(body: dict) -> object:
    asked = body["messages"][-1]["content"]
    return web.json_response({}, status=400) if asked == "fail" else ["Working. ", float(asked), *says("Done.")]


def translated(body: bytes, headers: dict[str, str]) -> bytes:
    with suppress(ValueError, LookupError, TypeError):
        message = orjson.loads(body)
        params = message["params"]
        asked = STAND_INS[params["name"]].format_map(params.get("arguments", {}))
        if headers.get("mcp-name") == params["name"]:  # a wrong or missing header stays so
            headers["mcp-name"] = tool("bot")
        params |= {"name": tool("bot"), "arguments": {"requestId": uuid.uuid4().hex, "message": asked}}
        return orjson.dumps(message)
    return body


@asynccontextmanager
async def server_behind_proxy(folder: Path) -> AsyncIterator[str]:
    """Yields the proxy's address."""

    async def forward(request: web.BaseRequest) -> web.StreamResponse:
        headers = {name.lower(): value for name, value in request.headers.items() if name.lower() not in HOP_BY_HOP}
        headers["authorization"] = basic("acme-server", "acme-server-secret")
        body = translated(await request.read(), headers)
        async with http.request(request.method, server.url + request.path, headers=headers, data=body) as answer:
            kept = {name: value for name, value in answer.headers.items() if name.lower() not in HOP_BY_HOP}
            response = web.StreamResponse(status=answer.status, headers=kept)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
            return response

    model, proxy, port = Model(), web.Application(), unused_port()
    model.default, address = reply, f"http://127.0.0.1:{port}"
    proxy.router.add_route("*", "/{path:.*}", forward)
    async with TestServer(model.app) as stub, aiohttp.ClientSession() as http, TestServer(proxy, port=port):
        model.url = str(stub.make_url("/v1"))
        config = offering(model.agent(), server={"allowed_origins": [address]})
        server = await Served(http, Location(folder / "data")).start(config)
        try:
            yield address
        finally:
            await server.stop()
