"""Hubs that are a little off the specification, or that use its less common parts."""

import asyncio
import base64
import json
import subprocess
import sys
import time

import pytest
from aiohttp import web

from agentlog import limits
from agentlog.catalog.pins import changed
from agentlog.catalog.problems import Invalid
from agentlog.hubs.arguments import ArgumentChecker
from agentlog.hubs.results import result_text
from agentlog.hubs.schemas import schema_problem
from agentlog.web.admin.entries import Entries
from tests.hubs.support import DROP, ORDER, calls, desk, look, outcomes, refund, text
from tests.support.servers import environment
from tests.support.waiting import until

CALL = "answer/turn/1/tool/1"
PNG = base64.b64encode(b"\x89PNG\0" * 24_000).decode()
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}


async def ask(server, model, *turns, **options):
    model.script[:] = [*turns, "Done."]
    return await (await server.partner()).call("bot", **options)


def told(model):
    return model.requests[-1]["messages"][-1]["content"]


def blob(data, kind):
    resource = {"uri": "file:///a", "mimeType": kind, "blob": base64.b64encode(data).decode()}
    return {"content": [{"type": "resource", "resource": resource}]}


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (text("1 voucher made.", structuredContent={"id": "V-1"}), '1 voucher made.\n{"id":"V-1"}'),
        (text('{"b": 2,\n "a": 1.0}', structuredContent={"a": 1, "b": 2}), '{"b": 2,\n "a": 1.0}'),
        (text('Made: {"id": 1}', structuredContent={"id": 1}), 'Made: {"id": 1}'),
        (text("5", structuredContent={"result": 5}), "5"),
        (text("x" * 200, structuredContent={"body": "x" * 200, "n": 1}), "x" * 200 + '\n{"body":"[As above.]","n":1}'),
        ({"content": [IMAGE], "structuredContent": {"content": [IMAGE]}}, "[Left out: image content.]"),
        ({"structuredContent": {"png": PNG, "width": 3}}, '{"png":"[Left out: binary content.]","width":3}'),
        (blob(b"a,b\n1,2", "text/csv"), "a,b\n1,2"),
        (blob("é".encode("latin-1"), "text/plain; charset=ISO-8859-1"), "é"),
        (blob(b"{}", "application/ld+json"), "{}"),
        (blob(b"plain", None), "plain"),
        (blob(b"\0\1", None), "[Left out: resource content.]"),
        (blob(b"%PDF", "application/pdf"), "[Left out: resource content.]"),
        ({"content": "bare"}, "bare"),
        ({"content": [{"text": {"id": 1}}, None, "more"]}, '{"id":1}\nmore'),
        ({"ok": True}, '{"ok":true}'),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_model_gets_all_that_a_result_says_once_and_no_media(result, expected):
    assert result_text(result) == expected


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream", "text/plain"])
async def test_a_writes_result_that_is_a_little_off_is_still_its_result(hub, model, serve, kind):
    server = await serve(desk(model, hub.url))
    for body, expected in [
        (rb'"jsonrpc": "2.0", "result": {"content": "a\ud83db \ud83d\ude00 \\ud83d"}', "a\ufffdb 😀 \\ud83d"),
        (b'"result": {"content": "caf\xe9\tau lait", "isError": null}, "error": null', "caf\ufffd\tau lait"),
        (b'"jsonrpc": "2.0", "result": {"structuredContent": {"n": NaN}}', '{"n":null}'),
        (b'"jsonrpc": "2.0", "result": "done"', "done"),
    ]:
        frame = b"data: %b\r\n\r\n" if "stream" in kind else b"%b"
        hub.script.append(
            lambda _, body=body, frame=frame: web.Response(
                body=frame % b'{"id": %d, %b}' % (hub.last_id, body), content_type=kind
            )
        )
        assert (await ask(server, model, refund()))["answer"] == "Done."
        assert told(model) == expected


async def test_only_the_tools_that_a_skill_uses_matter(hub, model, serve):
    hub.tools["refund"] = {"inputSchema": {"properties": [], "required": None}, "annotations": {"readOnlyHint": None}}
    hub.tools |= {"untyped": {"inputSchema": {}}, "bare": {"description": 5}, "odd": {"inputSchema": {"required": 1}}}
    assert (await ask(await serve(desk(model, hub.url)), model, refund()))["answer"] == "Done."
    assert model.requests[0]["tools"][1]["function"]["parameters"] == {"type": "object", "properties": {}}
    assert hub.called("refund") == [{"order": "7"}]


@pytest.mark.parametrize(
    ("schema", "fits", "does_not"),
    [
        ({"type": "string", "nullable": True}, None, 5),
        ({"enum": ["a"], "x-nullable": True}, None, "b"),
        ({"allOf": [{"$ref": "#/$defs/order"}], "nullable": True}, None, {}),
        ({"type": "string", "nullable": False}, "a", None),
        ({"minimum": 0, "exclusiveMinimum": True, "required": True}, 1, 0),
        ({"items": [{"type": "integer"}], "additionalItems": False}, [1], [1, 2]),
    ],
)
def test_a_schema_made_from_openapi_keeps_its_meaning(schema, fits, does_not):
    whole = {"type": "object", "properties": {"a": schema}, "$defs": {"order": ORDER}}
    assert schema_problem(whole) is None
    assert ArgumentChecker().problems(whole, {"a": fits}) is None
    assert ArgumentChecker().problems(whole, {"a": does_not})


@pytest.mark.parametrize(
    ("before", "after", "drifts"),
    [
        ({"a": {"description": "One of 40."}}, {"a": {"description": "One of 41."}}, False),
        ({"a": {"items": {"title": "A", "examples": [1]}}}, {"a": {"items": {}}}, False),
        ({"description": {"type": "string"}}, {"description": {"type": "integer"}}, True),
        ({"a": {"default": {"title": "x"}}}, {"a": {"default": {"title": "y"}}}, True),
    ],
)
def test_the_prose_of_a_schema_is_no_drift(before, after, drifts):
    pinned, listed = ({"t": {"inputSchema": {"properties": each}, "annotations": {}}} for each in (before, after))
    assert bool(changed(pinned, listed)) == drifts


@pytest.mark.parametrize("status", [404, 400])
async def test_a_write_to_a_forgotten_session_is_sent_on_a_new_one(hub, model, serve, status):
    hub.forgotten = lambda: web.json_response(
        {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "Bad Request: No valid session ID"}},
        status=status,
    )
    server = await serve(desk(model, hub.url))
    result = await ask(server, model, refund("1"), lambda body: hub.sessions.clear() or refund("2"))
    assert hub.called("refund") == [{"order": "1"}, {"order": "2"}]
    assert outcomes(await server.record(result["runId"]))["answer/turn/2/tool/1"] == ["retry", "ok"]


@pytest.mark.parametrize(
    ("second_page", "names"),
    [
        ({"tools": [{"name": "b"}]}, ["a", "b"]),
        ({"tools": [{"name": "a"}], "nextCursor": ""}, ["a"]),
        ({"error": {"code": -32602, "message": "bad cursor"}}, ["a"]),
    ],
)
async def test_an_empty_cursor_is_followed_unless_the_hub_meant_the_end(hub, model, serve, second_page, names):
    first_page = {"tools": [{"name": "a"}], "nextCursor": ""}
    hub.before["tools/list"] = lambda params: second_page if "cursor" in params else first_page
    assert list(await (await serve(desk(model, hub.url))).engine.hubs.list_tools("pos")) == names


@pytest.fixture
async def stateless(aiohttp_server):
    """A hub of the 2026 kind. Each call takes the next of its `replies`: a result, or an HTTP status."""

    async def post(request):
        message = await request.json()
        result = {"supportedVersions": ["2026-07-28"], "capabilities": {}, "ttlMs": 0, "cacheScope": "private"}
        if message["method"] == "tools/list":
            result = {"tools": [{"name": "look"}, {"name": "refund"}]}
        elif message["method"] == "tools/call":
            server.states.append(message["params"].get("requestState"))
            if isinstance(result := server.replies.pop(0), int):
                return web.Response(status=result)
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": {"resultType": "complete"} | result})

    app = web.Application()
    app.router.add_post("/mcp", post)
    server = await aiohttp_server(app)
    server.states, server.replies = [], []
    return server


async def test_a_call_that_comes_back_with_only_a_state_goes_on(stateless, model, serve):
    server = await serve(desk(model, str(stateless.make_url("/mcp"))))
    again = [{"resultType": "input_required", "requestState": state} for state in ("s1", "s2")]
    stateless.replies += [*again, text("refunded"), again[0], 429]
    await ask(server, model, refund())
    assert (told(model), stateless.states) == ("refunded", [None, "s1", "s2"])
    assert (await ask(server, model, refund()))["errorCode"] == "OUTCOME_UNKNOWN"


async def test_retry_after_is_waited_for_by_a_read_and_told_of_a_write(hub, model, serve):
    server, times = await serve(desk(model, hub.url)), []

    def busy(params):
        times.append(time.monotonic())
        return web.Response(status=429, headers={"Retry-After": "1"})

    hub.script += [busy, lambda params: times.append(time.monotonic()), busy]
    await ask(server, model, look(), refund())
    assert times[1] - times[0] > 0.9
    assert "try again in 1 s" in told(model) and len(hub.called("refund")) == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"auth": "bearer", "token": "stale-token"}, {"token": "fresh-token"}),
        ({"headers": {"X-Api-Key": "stale-token"}}, {"headers": {"X-Api-Key": "fresh-token"}}),
    ],
)
async def test_a_401_to_the_hubs_own_credentials_is_known_until_they_change(hub, model, serve, old, new):
    server = await serve(desk(model, hub.url, hub=old | {"shared": True}))
    hub.script.append(lambda params: web.Response(status=401))
    paused = await ask(server, model, refund(), request_id="r1")
    (needs,) = paused["authorizationRequirements"]
    assert (paused["errorCode"], needs["status"]) == ("MCP_AUTHORIZATION_REQUIRED", "REAUTH_REQUIRED")
    assert "authorizationUrl" not in needs
    assert "runId" not in await (await server.partner("rival-server")).call("bot")
    await server.change("hubs", "pos", **new)
    assert (await ask(server, model, request_id="r1"))["answer"] == "Done."
    assert any("fresh-token" in value for value in hub.headers[-1].values())
    assert "-token" not in str([event.payload for event in await server.events("catalog")])


async def test_credentials_that_the_hub_takes_again_are_active_again(hub, model, serve, monkeypatch):
    monkeypatch.setattr("agentlog.hubs.access.UPKEEP_SECONDS", 0.05)
    server = await serve(desk(model, hub.url, hub={"auth": "bearer", "token": "a-token", "shared": True}))
    hub.script.append(lambda params: web.Response(status=401))
    await ask(server, model, look())
    assert "pos" in server.engine.catalog.grants.rejected
    monkeypatch.setattr(limits, "LISTING_SECONDS", 0)
    await until(lambda: not server.engine.catalog.grants.rejected)


async def test_the_old_transport_works_and_keeps_the_rules_of_writes(model, serve, aiohttp_server):
    queues, script, sent = [], [404, None, DROP], []

    async def stream(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        queues.append(queue := asyncio.Queue())
        await response.write(b"event: endpoint\ndata: /messages?session=%d\n\n" % (len(queues) - 1))
        while (message := await queue.get()) is not DROP:
            await response.write(b"event: message\ndata: %b\n\n" % json.dumps(message).encode())
        return response

    async def post(request):
        message, fate = await request.json(), None
        result = {"protocolVersion": "2024-11-05", "capabilities": {}, "serverInfo": {"name": "old", "version": "1"}}
        if message["method"] == "tools/list":
            result = {"tools": [{"name": "look"}, {"name": "refund"}]}
        elif message["method"] == "tools/call":
            if (fate := script.pop(0)) == 404:
                return web.Response(status=404)
            sent.append(request.headers["X-Api-Key"])
            result = text("refunded \ud83d")
        if "id" in message:
            reply = fate or {"jsonrpc": "2.0", "id": message["id"], "result": result}
            queues[int(request.query["session"])].put_nowait(reply)
        return web.Response(status=202)

    app = web.Application()
    app.add_routes([web.get("/sse", stream), web.post("/messages", post)])
    url = str((await aiohttp_server(app)).make_url("/sse"))
    server = await serve(desk(model, url, hub={"headers": {"X-Api-Key": "k"}, "shared": True}))
    await ask(server, model, refund())
    assert (told(model), sent) == ("refunded \ufffd", ["k"])
    assert (await ask(server, model, calls(("refund", {}))))["errorCode"] == "OUTCOME_UNKNOWN"
    assert len(sent) == 2


async def test_publishing_a_tool_that_its_hub_does_not_list_is_refused(hub, model, serve):
    server = await serve(desk(model, hub.url))
    entries, tools = Entries(server.runtime), [{"hub": "pos", "name": "refunds"}]
    await entries.create("admin:test", "skills", {"id": "draft", "tools": tools})
    for publishing in (
        lambda: entries.create("admin:test", "skills", {"id": "new", "tools": tools, "published": True}),
        lambda: entries.update("admin:test", "skills", "draft", {"published": True}),
        lambda: entries.publish("admin:test", "draft"),
    ):
        with pytest.raises(Invalid, match=r"tools\[0\].name: hub 'pos' lists no tool 'refunds'; did you mean 'refund'"):
            await publishing()
    assert server.engine.catalog.published.keys() == {"basic", "desk"}
    hub.before["tools/list"] = DROP
    assert (await entries.publish("admin:test", "draft"))["version"] == 1


def test_a_server_imports_the_sdk_before_it_listens_but_only_if_it_has_a_hub(tmp_path):
    script = """
import asyncio, pathlib, sys
from agentlog.catalog.config import parse_config
from agentlog.log.location import Location
from agentlog.runtime.runtime import open_runtime

async def main():
    for config in ({}, {"hubs": [{"id": "a", "command": "true"}]}):
        async with open_runtime(Location(pathlib.Path(sys.argv[1])), "serve", parse_config(config)):
            print("mcp" in sys.modules, "jsonschema" in sys.modules)

asyncio.run(main())
"""
    ran = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, env=environment())
    assert ran.stdout.split() == ["False", "False", "True", "True"], ran.stderr
