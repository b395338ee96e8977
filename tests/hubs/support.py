"""A hub that does as it is told, a model's tool calls, and a person's browser."""

import asyncio
import inspect
import itertools

import aiohttp
import orjson
from aiohttp import web
from yarl import URL

from agentlog.engine.records import load_memory
from agentlog.log.references import digest_of
from agentlog.projections.requests import exact_request
from tests.support.model import DONE, chunk
from tests.support.servers import offering

ORDER = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
DROP = object()  # closes the connection without an answer
_ids = itertools.count(1)


def text(words, **fields):
    return {"content": [{"type": "text", "text": words}], **fields}


def calls(*pairs, finish="tool_calls", **delta):
    """A model's reply that calls tools: `calls(("refund", {"order": "7"}), ...)`. Text arguments go as they are."""
    fragments = [
        {
            "index": n,
            "id": f"call-{next(_ids)}",
            "type": "function",
            "function": {"name": name, "arguments": given if isinstance(given, str) else orjson.dumps(given).decode()},
        }
        for n, (name, given) in enumerate(pairs)
    ]
    return [chunk(tool_calls=fragments, **delta), chunk(finish=finish, usage=(10, 5)), DONE]


def look(order="7"):
    return calls(("look", {"order": order}))


def refund(order="7"):
    return calls(("refund", {"order": order}))


def desk(model, url, *agents, hub=None, tools=None, **sections):
    """A config in which `bot` has the skill `desk`, with the tools `look` and `refund` of hub `pos`."""
    tools = tools or [{"hub": "pos", "name": "look", "risk": "read"}, {"hub": "pos", "name": "refund"}]
    return offering(
        *agents or [model.agent(skills=["desk"])],
        hubs=[{"id": "pos", "name": "Point of sale", "url": url, **(hub or {})}, *sections.pop("hubs", ())],
        skills=[{"id": "desk", "published": True, "tools": tools}, *sections.pop("skills", ())],
        **sections,
    )


def outcomes(record):
    """What became of each attempt at each step."""
    return {
        name: ["ok" if a.finished else a.failed.envelope["reason"] for a in attempts]
        for name, attempts in record.steps.items()
    }


async def rebuilt_requests(server, run_id):
    """The request of each step, from the log alone. Each is checked against the digest of what was sent."""
    record, requests = await server.record(run_id), {}
    async with server.location.open(write=False) as store:
        memory = await load_memory(store, record)
    for name, attempts in record.steps.items():
        requests[name] = exact_request(record, attempts[-1], memory)
        assert digest_of(requests[name]) == attempts[-1].started.payload["digest"], name
    return requests


async def requirement(partner):
    (tool,) = await partner.tools()
    (found,) = tool["_meta"]["authorizationRequirements"]
    return found


def new_browser():
    return aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True))  # `unsafe`: the host is an address


async def authorize(url):
    """Open the link, submit its form and follow the provider back. Returns the last page's status and text."""
    async with new_browser() as browser:
        async with browser.get(url) as page:
            if page.status != 200:
                return page.status, await page.text()
        async with browser.post(url) as page:
            return page.status, await page.text()


async def way_back(browser, url):
    """Go to the provider, and stop before following it back."""
    for method in ("POST", "GET"):
        async with browser.request(method, url, allow_redirects=False) as response:
            url = URL(response.headers["Location"], encoded=True)
    return url


async def visit(browser, url):
    async with browser.get(url) as page:
        return page.status


class Hub:
    """An MCP server of the 2025 kind, with sessions.

    Each call takes the next reply in `script`, and otherwise succeeds. A reply is a result, a `web.Response`, DROP,
    an `asyncio.Event` to wait for before succeeding, or a function from the call's params to one of those.
    """

    def __init__(self):
        self.url = None
        self.tools = {
            "look": {"description": "Look an order up.", "inputSchema": ORDER, "annotations": {"readOnlyHint": True}},
            "refund": {"description": "Refund an order.", "inputSchema": ORDER},
        }
        self.script, self.calls, self.methods, self.headers = [], [], [], []
        self.metas = []  # the `_meta` of each call
        self.before = {}  # by method: a reply in place of the usual one, or an event to wait for
        self.announcements = []  # notifications that go out with the next answer
        self.sessions, self.last_id = set(), None
        self.forgotten = lambda: web.Response(status=404)  # the answer to an unknown session
        self.app = web.Application()
        self.app.router.add_post("/mcp", self._post)
        self.app.router.add_delete("/mcp", self._delete)

    def called(self, name):
        return [arguments for called, arguments in self.calls if called == name]

    async def _delete(self, request):
        self.sessions.discard(request.headers["Mcp-Session-Id"])
        return web.Response()

    async def _post(self, request):
        message = await request.json()
        method, params, headers = message["method"], message.get("params", {}), {}
        self.methods.append(method)
        self.last_id = message.get("id")
        self.headers.append(request.headers)
        reply = self.before.get(method)
        if method == "initialize":
            headers["Mcp-Session-Id"] = session = f"session-{next(_ids)}"
            self.sessions.add(session)
            info = {"name": "hub", "version": "1"}
            result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
        elif request.headers.get("Mcp-Session-Id") not in self.sessions:
            return self.forgotten()
        elif "id" not in message:
            return web.Response(status=202)
        elif method == "tools/list":
            start, listed = int(params.get("cursor") or 0), [{"name": n, **tool} for n, tool in self.tools.items()]
            more = {"nextCursor": str(start + 2)} if listed[start + 2 :] else {}
            result = {"tools": listed[start : start + 2], **more}
        else:
            self.calls.append((params["name"], params["arguments"]))
            self.metas.append(params.get("_meta"))
            reply = self.script.pop(0) if self.script else None
            result = text(f"{params['name']} {params['arguments'].get('order')}: done")
        reply = reply(params) if callable(reply) else reply
        reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, asyncio.Event):
            await reply.wait()
        elif reply is DROP:
            request.transport.close()
        elif isinstance(reply, web.Response):
            return reply
        elif isinstance(reply, dict):
            result = reply
        outcome = result if "error" in result else {"result": result}
        messages = [*self.announcements, {"id": message["id"], **outcome}]
        if not self.announcements:
            return web.json_response({"jsonrpc": "2.0", **messages[0]}, headers=headers)
        self.announcements = []
        body = b"".join(b"data: %b\n\n" % orjson.dumps({"jsonrpc": "2.0", **one}) for one in messages)
        return web.Response(body=body, content_type="text/event-stream", headers=headers)
