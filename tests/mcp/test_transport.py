"""Authentication, sessions and the transport errors of the partner endpoint."""

import asyncio

import aiohttp
import pytest

from agentlog.catalog.fields import derived_id
from agentlog.errors import Code
from agentlog.log.event import HOUR, now
from tests.support.partner import Partner, basic, frame_where, frames, tool
from tests.support.servers import offering


async def refusal(request):
    """The status and code of a transport error, which must also read as a JSON-RPC error."""
    async with request as response:
        body = await response.json()
    assert body["description"] == body["error"]["message"] == Code(body["code"]).description
    assert body["jsonrpc"] == "2.0"
    assert "id" in body
    assert body["error"]["data"] == {"code": body["code"]}
    return response.status, body["code"]


def ping(partner, headers=None):
    return partner.post(partner.message("ping"), headers)


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Authorization": None}, (401, "INVALID_CREDENTIALS")),
        ({"Authorization": "Basic ???"}, (401, "INVALID_CREDENTIALS")),
        ({"Authorization": "Basic /w=="}, (401, "INVALID_CREDENTIALS")),
        ({"Authorization": "Bearer acme-server-secret"}, (401, "INVALID_CREDENTIALS")),
        ({"Authorization": basic("acme-server", "rival-server-secret")}, (401, "INVALID_CREDENTIALS")),
        ({"Authorization": basic("nobody", "")}, (401, "INVALID_CREDENTIALS")),
        ({"Authorization": basic("rival-server", "rival-server-secret")}, (404, "INVALID_MCP_SESSION")),
        ({"Origin": "https://other.example"}, (403, "ORIGIN_NOT_ALLOWED")),
        ({"Origin": "http://partner.example"}, (403, "ORIGIN_NOT_ALLOWED")),
        ({"Origin": "null"}, (403, "ORIGIN_NOT_ALLOWED")),
        ({"Mcp-Session-Id": None}, (400, "INVALID_MCP_SESSION")),
        ({"Mcp-Session-Id": "0" * 32}, (404, "INVALID_MCP_SESSION")),
        ({"Mcp-Session-Id": "../catalog"}, (404, "INVALID_MCP_SESSION")),
        ({"MCP-Protocol-Version": "1999-01-01"}, (400, "UNSUPPORTED_PROTOCOL_VERSION")),
        ({"Accept": "text/html"}, (406, "NOT_ACCEPTABLE")),
        ({"Content-Type": "text/plain"}, (415, "UNSUPPORTED_MEDIA_TYPE")),
    ],
)
async def test_a_bad_header_gets_its_error_and_starts_no_run(serve, headers, expected):
    server = await serve(offering(server={"allowed_origins": ["https://partner.example"]}))
    partner = await server.partner()
    assert await refusal(partner.start("echo", headers=headers)) == expected
    assert await server.runs() == []
    assert (await partner.call("echo", headers={"Origin": "https://partner.example"}))["status"] == "COMPLETED"


async def test_bad_bodies_are_refused(serve):
    partner = await (await serve(offering())).partner()
    bodies = [
        *(b"", b"{", b"\xff", b"7", b"[]", b"[" * 5000, b'{"id":1,"method":"ping"}', b'{"jsonrpc":"2.0","id":1}'),
        *(b'{"jsonrpc":"2.0","id":%b,"method":"ping"}' % bad for bad in (b"null", b"true", b"1.5", b"{}")),
        b'{"jsonrpc":"2.0","id":1,"method":"ping","params":[]}',
    ]
    for body in bodies:
        request = partner.request("POST", {"Content-Type": "application/json"}, data=body)
        assert await refusal(request) == (400, "INVALID_REQUEST"), body[:60]

    async def endless():
        for _ in range(20):
            yield b" " * 65536

    request = partner.request("POST", {"Content-Type": "application/json"}, data=endless())
    assert await refusal(request) == (413, "PAYLOAD_TOO_LARGE")


async def test_unknown_methods_and_tools_are_json_rpc_errors(serve):
    partner = await (await serve(offering())).partner()
    for method, params, code in [("resources/list", {}, -32601), ("tools/call", {"name": "echo"}, -32602)]:
        async with partner.post(partner.message(method, params, "x")) as response:
            reply = await response.json()
        assert (reply["id"], reply["error"]["code"]) == ("x", code)


async def test_the_version_is_negotiated_and_discovery_is_turned_down(serve, http):
    partner = Partner(http, (await serve(offering())).url)
    for asked, agreed in [("2025-03-26", "2025-03-26"), ("2025-06-18", "2025-06-18"), ("2026-07-28", "2025-11-25")]:
        async with partner.post(partner.message("initialize", {"protocolVersion": asked})) as response:
            assert (await response.json())["result"]["protocolVersion"] == agreed
    async with partner.post(partner.message("server/discover"), {"MCP-Protocol-Version": "2026-07-28"}) as response:
        assert (await response.json())["error"]["code"] == -32601


async def test_only_the_oldest_version_may_send_batches(serve):
    server = await serve(offering())
    old, new = await server.partner(protocol="2025-03-26"), await server.partner()
    call = {"name": tool("echo"), "arguments": {"requestId": "r", "message": "hi"}}
    batch = [
        old.message("ping"),
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        old.message("tools/call", call),
    ]
    async with old.post(batch) as response:
        pong, called = await response.json()
    assert (pong["result"], called["result"]["structuredContent"]["answer"]) == ({}, "echo echo: hi")
    assert await refusal(new.post(batch)) == (400, "INVALID_REQUEST")
    assert await refusal(old.post(batch * 20)) == (400, "INVALID_REQUEST")


async def test_a_get_needs_a_cursor(serve):
    partner = await (await serve(offering())).partner()
    assert await refusal(partner.request("GET")) == (405, "METHOD_NOT_ALLOWED")


async def test_a_session_outlives_a_kill_and_a_stale_one_does_not_hinder_initialize(spawn):
    server = await spawn(offering())
    partner = await server.partner()
    await server.restart()
    assert len(await partner.tools()) == 1
    async with partner.request("DELETE") as response:
        assert response.status == 204
    assert await refusal(ping(partner)) == (404, "INVALID_MCP_SESSION")
    assert len(await (await partner.initialize()).tools()) == 1


async def test_a_session_expires_after_a_day_idle(serve, monkeypatch):
    server = await serve(offering())
    used, idle, began = await server.partner(), await server.partner(), now()
    for later in (23 * HOUR, 46 * HOUR):
        monkeypatch.setattr("time.time_ns", lambda later=later: (began + later) * 1000)
        assert await used.tools()
    assert await refusal(ping(idle)) == (404, "INVALID_MCP_SESSION")


@pytest.mark.parametrize(
    ("entry", "change", "undo", "expected"),
    [
        (("apps", "acme-server"), {"enabled": False}, {"enabled": True}, (403, "APPLICATION_DISABLED")),
        (("companies", "acme"), {"enabled": False}, {"enabled": True}, (403, "COMPANY_INACTIVE")),
        (
            ("apps", "acme-server"),
            {"secret": "renewed"},
            {"secret": "acme-server-secret"},
            (401, "INVALID_CREDENTIALS"),
        ),
    ],
)
async def test_revocation_kills_sessions_and_their_streams_for_good(serve, model, entry, change, undo, expected):
    server = await serve(offering(model.agent()))
    partner, rival = await server.partner(), await server.partner("rival-server")
    model.hold()
    async with partner.start("bot", token=1) as response:
        await frame_where(response, lambda frame: "Hel" in (frame.data or ""))
        await server.change(*entry, **change)
        with pytest.raises(aiohttp.ClientPayloadError):
            await frames(response)
    assert await refusal(ping(partner)) == expected
    wrong_secret = {"Authorization": basic("acme-server", "guess")}
    assert await refusal(ping(partner, wrong_secret)) == (401, "INVALID_CREDENTIALS")
    assert await rival.tools()
    await server.change(*entry, **undo)
    assert await refusal(ping(partner)) == (404, "INVALID_MCP_SESSION")


async def test_an_app_past_its_rate_is_told_when_to_come_back_and_others_are_not(serve):
    server = await serve(offering(limits={"requests_per_minute": 3}))
    partner = await server.partner()
    await asyncio.gather(partner.tools(), partner.tools())
    async with ping(partner) as response:
        assert 1 <= int(response.headers["Retry-After"]) <= 20
    assert await refusal(ping(partner)) == (429, "RATE_LIMITED")
    assert await (await server.partner("rival-server")).tools()


async def test_the_list_holds_only_what_is_enabled_assigned_and_skilled_and_only_public_facts(serve):
    config = offering(
        {"name": "orders", "description": "Orders.", "icon_url": "https://example.com/o.png", "system_prompt": "Hush"},
        {"name": "plain"},
        {"name": "off", "enabled": False},
        {"name": "general", "general": True},
        {"name": "unskilled", "skills": []},
        {"name": "drafted", "skills": ["draft"]},
        {"name": "unassigned"},
        skills=[{"id": "draft"}],
    )
    config["companies"][0]["agents"].remove("unassigned")
    partner = await (await serve(config)).partner()
    orders, plain = await partner.tools()
    assert (orders["name"], orders["title"], orders["description"]) == (tool("orders"), "orders", "Orders.")
    public = {
        "id": derived_id("orders"),
        "name": "orders",
        "description": "Orders.",
        "iconUrl": "https://example.com/o.png",
    }
    assert orders["_meta"] == {"easyposAgent": public, "authorizationRequirements": []}
    assert "Hush" not in str(orders)
    assert plain["description"] == "plain"
    for hidden in ("off", "general", "unskilled", "drafted", "unassigned", "nonexistent"):
        assert (await partner.call(hidden))["errorCode"] == "AGENT_NOT_AVAILABLE"
