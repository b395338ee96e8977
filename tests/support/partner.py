"""A partner that speaks MCP by hand, so that tests see every byte."""

import base64
import itertools
import uuid
from contextlib import asynccontextmanager
from dataclasses import dataclass

import orjson

from agentlog.catalog.fields import derived_id

PATH = "/openapi/v1/agents/mcp"
BOTH = "application/json, text/event-stream"


def basic(app, secret):
    return "Basic " + base64.b64encode(f"{app}:{secret}".encode()).decode()


def tool(name):
    return f"agent_{derived_id(name)}"


@dataclass
class Frame:
    id: str | None = None
    event: str | None = None
    retry: str | None = None
    data: str | None = None
    comment: str | None = None

    @property
    def json(self):
        return orjson.loads(self.data) if self.data else {}


async def next_frame(response):
    """The next block of an event stream, or None at its end."""
    frame = Frame()
    while line := (await response.content.readuntil(b"\n", max_size=2**24)).decode():
        if line == "\n":
            return frame
        name, _, value = line.removesuffix("\n").partition(":")
        setattr(frame, name or "comment", value.removeprefix(" "))
    return None


async def frames(response):
    found = []
    while frame := await next_frame(response):
        found.append(frame)
    return found


async def frame_where(response, wanted):
    while not wanted(frame := await next_frame(response)):
        pass
    return frame


async def result_of(response):
    """The one tool result of a response, streamed or not."""
    assert response.status == 200, await response.text()
    if response.content_type == "application/json":
        return (await response.json())["result"]
    (result,) = [frame.json["result"] for frame in await frames(response) if "result" in frame.json]
    return result


class Partner:
    def __init__(self, http, url, app="acme-server", secret=None, path=PATH):
        self.http, self.url = http, url + path
        self.headers = {"Authorization": basic(app, secret or f"{app}-secret"), "Accept": BOTH}
        self._ids = itertools.count(1)

    async def initialize(self, protocol="2025-11-25"):
        params = {"protocolVersion": protocol, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        async with self.post(self.message("initialize", params)) as response:
            assert response.status == 200, await response.text()
            self.headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
        return self

    def message(self, method, params=None, rpc_id=None):
        rpc_id = next(self._ids) if rpc_id is None else rpc_id
        return {"jsonrpc": "2.0", "id": rpc_id, "method": method, "params": params or {}}

    def request(self, method, headers=None, **options):
        """A header given as None is left out."""
        merged = {name: value for name, value in (self.headers | (headers or {})).items() if value is not None}
        return self.http.request(method, self.url, headers=merged, **options)

    def post(self, message, headers=None):
        return self.request("POST", headers, json=message)

    def start(self, agent, message="hello", request_id=None, *, token=None, rpc_id=None, headers=None, **arguments):
        """Begin a call; use as `async with`."""
        arguments = {"requestId": request_id or uuid.uuid4().hex, "message": message, **arguments}
        params = {"name": tool(agent), "arguments": arguments}
        params |= {} if token is None else {"_meta": {"progressToken": token}}
        return self.post(self.message("tools/call", params, rpc_id), headers)

    async def call(self, *args, **options):
        """The `structuredContent` of a whole call."""
        async with self.start(*args, **options) as response:
            return (await result_of(response))["structuredContent"]

    def resume(self, cursor, headers=None):
        return self.request("GET", {"Last-Event-ID": cursor, "Accept": "text/event-stream"} | (headers or {}))

    async def cancel(self, rpc_id):
        async with self.post(
            {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": rpc_id}}
        ) as response:
            return response.status

    async def tools(self):
        async with self.post(self.message("tools/list")) as response:
            return (await result_of(response))["tools"]


@asynccontextmanager
async def stock_client(url, app="acme-server", secret=None, path=PATH):
    """The official client, with default settings."""
    import httpx2
    from mcp import Client

    async with Client(url + path, auth=httpx2.BasicAuth(app, secret or f"{app}-secret")) as client:
        yield client
