"""What MCP's HTTP transports ask of a client: resuming, redirects, cancelling, listening, replying and leaving."""

import asyncio
import gzip
import inspect
import json
from dataclasses import replace
from time import monotonic
from types import SimpleNamespace

import pytest
from aiohttp import web

from agentlog import limits
from agentlog.catalog.entries import Hub as HubEntry
from agentlog.hubs.client import HubClient
from agentlog.hubs.grants import Link
from agentlog.outbound.addresses import OpenAddress
from agentlog.outbound.calls import CallFailed, NotAuthorized
from agentlog.outbound.http import Http
from agentlog.redaction import conceal_while_used
from tests.hubs.support import DROP, Hub, desk, refund, text
from tests.support.waiting import until

TOKEN = "token-of-the-streamable-tests"
STATELESS = "2026-07-28"
PRIMING = b"id: 1\nretry: 50\ndata:\n\n"


def event(**message):
    return b"data: %b\n\n" % json.dumps({"jsonrpc": "2.0", **message}).encode()


def stream(*events, **options):
    return web.Response(body=b"".join(events), content_type="text/event-stream", **options)


def redirect(location, status=307):
    return web.Response(status=status, headers={"Location": location})


async def open_stream(request, *events):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(b"".join(events))
    return response


class WatchedHub(Hub):
    """Notes each request. One whose kind is in `handlers` goes there, and on to the hub if that returns None.

    A request's kind is its JSON-RPC method, `reply`, `listen`, `resume` or `DELETE`.
    """

    def __init__(self):
        super().__init__()
        self.seen, self.handlers = [], {}
        self.app = web.Application()
        self.app.router.add_route("*", "/{path:.*}", self._handle)

    def requests(self, kind):
        return [request for request in self.seen if request.kind == kind]

    async def _handle(self, request):
        message = await request.json() if request.method == "POST" else {}
        kind = message.get("method", "reply") if message else request.method
        if kind == "GET":
            kind = "resume" if "Last-Event-ID" in request.headers else "listen"
        self.seen.append(seen := SimpleNamespace(kind=kind, message=message, headers=request.headers, http=request))
        response = self.handlers.get(kind, lambda seen: None)(seen)
        response = await response if inspect.isawaitable(response) else response
        if response is DROP:
            request.transport.close()
            return web.Response()
        return await self.usual(seen) if response is None else response

    async def usual(self, seen):
        if seen.kind in ("listen", "resume", "reply"):
            return web.Response(status=202 if seen.kind == "reply" else 405)
        return await (self._delete if seen.kind == "DELETE" else self._post)(seen.http)


@pytest.fixture
async def hub(aiohttp_server):
    hub = WatchedHub()
    hub.url = str((await aiohttp_server(hub.app)).make_url("/mcp"))
    entry = HubEntry(id="pos", url=hub.url, auth="bearer", token=TOKEN)
    hub.link = Link("app", entry, OpenAddress(hub.url), conceal_while_used(TOKEN))
    return hub


@pytest.fixture
async def client(hub):
    http = Http(["127.0.0.1"])
    yield (client := HubClient(http))
    await client.close()
    await http.close()
    assert not [task for task in asyncio.all_tasks() if "StreamableHttp" in task.get_coro().__qualname__]


@pytest.fixture
def call(hub, client):
    async def call():
        return (await client.call(hub.link, "refund", {"order": "7"})).text

    return call


async def failure_of(call):
    with pytest.raises(CallFailed) as raised:
        await call()
    return raised.value


def in_turn(*replies):
    waiting = list(replies)
    return lambda seen: waiting.pop(0) if waiting else None


async def test_a_stream_is_resumed_from_its_last_whole_event_after_the_time_that_it_gave(hub, call):
    hub.script.append(stream(b"id: a\nretry: 120\ndata:\n\n", b"id: never-ended\ndata: {"))
    ends = [b"id: b\ndata:\n\n", b": nothing yet\n\n"]
    hub.handlers["resume"] = lambda seen: stream(ends.pop(0) if ends else event(id=hub.last_id, result=text("done")))
    began = monotonic()
    assert await call() == "done"
    assert monotonic() - began >= 0.35
    resumed = [request.headers for request in hub.requests("resume")]
    assert [headers["Last-Event-ID"] for headers in resumed] == ["a", "b", "b"]
    assert all(headers["Mcp-Session-Id"] in hub.sessions and TOKEN in headers["Authorization"] for headers in resumed)
    assert len(hub.calls) == 1


async def test_a_resumed_stream_cannot_give_a_call_the_answer_of_another(hub, call):
    hub.script.append(stream(PRIMING))
    hub.handlers["resume"] = lambda seen: stream(
        event(id=hub.last_id - 1, result=text("another's")),
        event(id=None, error={"code": -32602, "message": "no such event"}),
        event(id=str(hub.last_id), result=text("its own")),
    )
    assert await call() == "its own"


@pytest.mark.parametrize("status", [200, 401, 404, 405, DROP])
async def test_a_failed_resumption_does_not_show_that_nothing_ran(hub, call, status):
    hub.script.append(stream(PRIMING))
    hub.handlers["resume"] = lambda seen: DROP if status is DROP else web.Response(status=status)
    failure = await failure_of(call)
    assert (failure.unknown, failure.unsent, len(hub.calls)) == (True, False, 1)


async def test_so_a_write_ends_its_run_with_an_unknown_outcome(hub, model, serve):
    hub.script.append(stream(PRIMING))
    hub.handlers["resume"] = lambda seen: web.Response(status=404)
    model.script.append(refund())
    result = await (await (await serve(desk(model, hub.url))).partner()).call("bot")
    assert (result["errorCode"], len(hub.calls), len(hub.requests("resume"))) == ("OUTCOME_UNKNOWN", 1, 2)


async def test_the_answer_to_initialize_is_resumed_in_the_session_that_it_began(hub, call):
    hub.sessions.add("begun")
    hub.handlers["initialize"] = lambda seen: stream(PRIMING, headers={"Mcp-Session-Id": "begun"})
    result = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "hub", "version": "1"}}
    hub.handlers["resume"] = lambda seen: stream(event(id=hub.requests("initialize")[0].message["id"], result=result))
    assert await call() == "refund 7: done"
    assert hub.requests("resume")[0].headers["Mcp-Session-Id"] == "begun"


@pytest.mark.parametrize(
    ("location", "status", "path"),
    [("/mcp/", 307, "/mcp/"), ("moved?sig=a%2Fb%7E", 308, "/moved?sig=a%2Fb%7E"), ("/é 1", 307, "/%C3%A9%201")],
)
async def test_a_redirect_that_keeps_the_origin_and_the_method_is_followed(hub, call, location, status, path):
    hub.handlers["tools/call"] = in_turn(redirect(location, status))
    assert await call() == "refund 7: done"
    followed = hub.requests("tools/call")[1]
    assert (followed.http.raw_path, followed.headers["Authorization"], len(hub.calls)) == (path, f"Bearer {TOKEN}", 1)


@pytest.mark.parametrize(
    ("location", "status"),
    [
        ("{other}?key=hidden#token=hidden", 307),
        ("//user:hidden@{host}/mcp", 307),
        ("//:hidden@{host}/mcp", 307),
        ("https://{host}/mcp", 308),
        ("/done", 302),
        ("/done", 303),
    ],
)
async def test_any_other_redirect_is_named_and_not_followed(hub, call, start_hub, location, status):
    other = await start_hub()
    location = location.format(other=other.url, host=hub.url.split("/")[2])
    hub.handlers["tools/call"] = in_turn(redirect(location, status))
    failure = await failure_of(call)
    assert "is not followed" in str(failure) and "hidden" not in str(failure)
    assert (failure.unknown, len(hub.requests("tools/call")), other.methods) == (True, 1, [])


async def test_redirects_without_end_are_given_up(hub, call):
    hub.handlers["tools/call"] = lambda seen: redirect("/mcp")
    assert "HTTP 307" in str(await failure_of(call))
    assert len(hub.requests("tools/call")) == limits.HUB_REDIRECTS + 1


async def test_an_error_that_quotes_the_request_shows_no_token(hub, call):
    hub.handlers["tools/call"] = lambda seen: web.Response(status=400, text=f"bad key {TOKEN}")
    assert str(await failure_of(call)) == "hub 'pos' answered HTTP 400: bad key [redacted]"


@pytest.mark.parametrize(
    ("head", "kind"),
    [
        (b"401 Non autoris\xe9", NotAuthorized),
        (b"429 Trop de requ\xeates", CallFailed),
        (b"307 Moved\r\nLocation: /d\xe9plac\xe9", CallFailed),
    ],
)
async def test_a_status_counts_though_its_headers_are_not_utf_8(hub, call, head, kind):
    def answer(seen):
        seen.http.transport.write(b"HTTP/1.1 %b\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % head)
        return DROP

    hub.handlers["tools/call"] = answer
    with pytest.raises(kind) as raised:
        await call()
    assert kind is NotAuthorized or b"HTTP " + head[:3] in str(raised.value).encode()


@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream"])
async def test_a_compressed_answer_keeps_its_huge_integers(hub, client, content_type):
    def answer(seen):
        body = event(id=seen.message["id"], result={"structuredContent": seen.message["params"]["arguments"]})
        body = body.removeprefix(b"data: ") if content_type == "application/json" else body
        return web.Response(body=gzip.compress(body), content_type=content_type, headers={"Content-Encoding": "gzip"})

    hub.handlers["tools/call"] = answer
    link = replace(hub.link, headers={"X-Shop": "Café 名"})
    assert json.loads((await client.call(link, "refund", {"id": 2**70 + 1})).text) == {"id": 2**70 + 1}
    assert hub.requests("tools/call")[0].headers["X-Shop"] == "Café 名"


async def test_a_load_balancers_cookie_is_sent_back_in_its_own_session_alone(hub, client, call):
    async def stick(seen):
        response = await hub.usual(seen)
        response.headers["Set-Cookie"] = "node=a/b+c==; Path=/"
        return response

    hub.handlers["initialize"] = stick
    await call()
    del hub.handlers["initialize"]
    await client.call(replace(hub.link, app="other"), "refund", {})
    assert [request.headers.get("Cookie") for request in hub.requests("tools/call")] == ["node=a/b+c==", None]


async def test_a_cancelled_call_is_named_to_the_hub_before_its_session_ends(hub, call):
    hub.script.append(asyncio.Event())
    calling = asyncio.create_task(call())
    await until(lambda: hub.calls)
    calling.cancel()
    await until(lambda: not hub.sessions)
    sent, notice, end = [request for request in hub.seen if request.kind != "listen"][-3:]
    assert (notice.kind, end.kind) == ("notifications/cancelled", "DELETE")
    assert notice.message["params"]["requestId"] == sent.message["id"]
    assert calling.cancelled()


def discovered(seen):
    result = {"supportedVersions": [STATELESS], "capabilities": {}, "resultType": "complete"}
    return stream(event(id=seen.message["id"], result=result))


async def test_in_the_stateless_protocol_only_the_closed_connection_cancels(hub, client, call):
    async def work(seen):
        await open_stream(seen.http, b": working\n\n")
        await asyncio.Event().wait()

    hub.handlers |= {"server/discover": discovered, "tools/call": work}
    calling = asyncio.create_task(call())
    (sent,) = await until(lambda: hub.requests("tools/call"))
    calling.cancel()
    await until(lambda: sent.http.transport is None)
    await client.close()
    assert [request.kind for request in hub.seen] == ["server/discover", "tools/call"]


async def test_a_stateless_hub_that_was_slow_to_start_is_asked_again(hub, call, monkeypatch):
    monkeypatch.setattr("mcp.client.session.DISCOVER_TIMEOUT_SECONDS", 0.3)
    error = {"code": -32022, "message": "unsupported", "data": {"supported": [STATELESS], "requested": "2025-11-25"}}
    hub.handlers |= {
        "server/discover": lambda seen: discovered(seen) if hub.requests("initialize") else asyncio.Event().wait(),
        "initialize": lambda seen: web.json_response({"id": seen.message["id"], "error": error}, status=400),
        "tools/call": lambda seen: stream(event(id=seen.message["id"], result=text("done"))),
    }
    assert await call() == "done"


@pytest.mark.parametrize("status", [401, 404])
async def test_a_refused_cancellation_does_not_show_that_its_call_never_ran(hub, call, status):
    """On the old transport, where the SDK sends the cancellation from the caller's task."""
    streams = []

    async def listen(seen):
        streams.append(await open_stream(seen.http, "event: endpoint\ndata: /boîte 1\n\n".encode()))
        await asyncio.Event().wait()

    async def initialize(seen):
        if seen.http.path != "/boîte 1":
            return web.Response(status=405)
        await streams[0].write(b"data: %b\n\n" % (await hub.usual(seen)).body)
        return web.Response(status=202)

    hub.handlers |= {"listen": listen, "initialize": initialize}
    hub.handlers |= dict.fromkeys(["notifications/initialized", "tools/call"], lambda seen: web.Response(status=202))
    hub.handlers["notifications/cancelled"] = lambda seen: web.Response(status=status)
    calling = asyncio.create_task(call())
    await until(lambda: hub.requests("tools/call") or calling.done())
    calling.cancel()  # as its timeout does
    await asyncio.wait([calling])
    assert calling.cancelled() and hub.requests("notifications/cancelled")


async def test_the_listening_stream_is_reopened_and_brings_changes_and_pings(hub, client):
    listed = asyncio.Event()

    async def resume(seen):
        await listed.wait()
        await open_stream(seen.http, event(method="notifications/tools/list_changed"), event(id="p", method="ping"))
        await asyncio.Event().wait()

    hub.handlers |= {"listen": lambda seen: stream(PRIMING), "resume": resume}
    await client.list_tools(hub.link, 0)
    assert client.listed_since("app", hub.link.hub, 0)
    listed.set()
    (reply,) = await until(lambda: hub.requests("reply"))
    assert reply.message == {"jsonrpc": "2.0", "id": "p", "result": {}}
    await until(lambda: not client.listed_since("app", hub.link.hub, 0))
    await client.close()
    await until(lambda: hub.requests("resume")[0].http.transport is None)


async def test_a_hub_may_ping_log_and_ask_in_mid_call(hub, call):
    async def work(seen):
        response = await open_stream(
            seen.http,
            event(method="notifications/message", params={"level": "info", "data": "working"}),
            event(method="notifications/progress", params={"progressToken": 1, "progress": 1}),
            event(id=seen.message["id"], method="ping"),
            event(id=2**70, method="roots/list"),
        )
        await until(lambda: len(hub.requests("reply")) == 2)
        await response.write(event(id=seen.message["id"], result=text("done")))
        return response

    hub.handlers |= {"tools/call": work, "reply": in_turn(web.Response(status=500))}
    assert await call() == "done"
    replies = {request.message["id"]: request for request in hub.requests("reply")}
    assert "error" in replies.pop(2**70).message
    (pong,) = replies.values()
    assert (pong.message["result"], pong.headers["MCP-Protocol-Version"]) == ({}, "2025-11-25")


@pytest.mark.parametrize("answer", [None, 405, DROP])
async def test_a_session_is_deleted_when_it_closes_whatever_the_hub_says_to_that(hub, client, call, answer):
    hub.handlers["DELETE"] = lambda seen: web.Response(status=answer) if answer == 405 else answer
    await call()
    (session,) = hub.sessions
    await client.close()
    headers = hub.requests("DELETE")[0].headers
    assert (headers["Mcp-Session-Id"], headers["MCP-Protocol-Version"]) == (session, "2025-11-25")
