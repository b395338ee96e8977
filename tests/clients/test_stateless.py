"""MCP 2026-07-28 on the v2 endpoint."""

import asyncio
import base64

import pytest

from agentlog.protocol import V1_PATH, V2_PATH
from tests.clients.stateless import PREFIX, Stateless
from tests.support.partner import frame_where, frames, result_of, tool
from tests.support.servers import offering
from tests.support.waiting import until

CALL = {"name": tool("echo"), "arguments": {"requestId": "r1", "message": "hi"}}


@pytest.fixture
async def server(serve, model):
    return await serve(offering({"name": "echo", "kind": "echo"}, model.agent()))


async def test_discovery_and_listing_are_complete_and_never_cached(server):
    partner = Stateless(server)
    discovery, listing = [(await partner.ask(method))[1]["result"] for method in ("server/discover", "tools/list")]
    assert discovery["supportedVersions"] == ["2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26"]
    assert discovery["capabilities"]["extensions"] == {PREFIX + "tasks": {}}
    assert listing["tools"] == await (await server.partner()).tools()
    for result in discovery, listing:
        assert (result["resultType"], result["ttlMs"], result["cacheScope"]) == ("complete", 0, "private")
        assert result["_meta"][PREFIX + "serverInfo"]["name"] == "agentlog"


async def test_a_stream_has_progress_and_a_result_but_no_cursor_or_session(server):
    stale = {"Mcp-Session-Id": "stale", "Last-Event-ID": "stale"}
    async with Stateless(server).start("echo", "hi", token=0, headers=stale) as response:
        sent = await frames(response)
    assert "Mcp-Session-Id" not in response.headers
    assert not any(frame.id or frame.retry for frame in sent)
    assert sent[0].json["params"]["progressToken"] == 0
    result = sent[-1].json["result"]
    assert (result["resultType"], result["structuredContent"]["answer"]) == ("complete", "echo echo: hi")
    assert result["_meta"].keys() == {"agentlog/receipt", PREFIX + "serverInfo"}


async def test_a_refused_call_is_a_complete_result_too(server):
    async with Stateless(server).start("nobody") as response:
        result = await result_of(response)
    assert (result["resultType"], result["structuredContent"]["errorCode"]) == ("complete", "AGENT_NOT_AVAILABLE")


async def test_a_request_id_means_the_same_run_on_both_endpoints_in_both_eras(server):
    partners = [await server.partner(), await server.partner(path=V2_PATH), Stateless(server)]
    results = [await partner.call("echo", "hi", "r1") for partner in partners]
    results.append(await partners[-1].call("echo", "hi", "r1", headers={"Accept": "application/json"}))
    assert all(result == results[0] for result in results)
    assert len(await server.runs()) == 1
    assert (await partners[-1].call("echo", "other", "r1"))["errorCode"] == "IDEMPOTENCY_CONFLICT"


async def test_a_closed_stream_ends_the_request_and_repeating_it_follows_the_run(server, model):
    partner, release = Stateless(server), model.hold()
    async with partner.start("bot", "hi", "r1", token=1, rpc_id=7) as response:
        await frame_where(response, lambda frame: "Hel" in (frame.data or ""))
    assert await partner.cancel(7) == 202
    await until(lambda: not server.service.streams.listeners)
    async with partner.start("bot", "hi", "r1") as response:
        release.set()
        assert (await result_of(response))["structuredContent"]["answer"] == "Hello"
    assert len(model.requests) == 1


async def test_disabling_the_app_cuts_its_stream(server, model):
    model.hold()
    async with Stateless(server).start("bot", token=1) as response:
        await frame_where(response, lambda frame: "Hel" in (frame.data or ""))
        await server.change("apps", "acme-server", enabled=False)
        (rest,) = await asyncio.gather(response.read(), return_exceptions=True)
    assert isinstance(rest, Exception)
    status, body = await Stateless(server).ask("tools/list")
    assert (status, body["code"], body["error"]["code"]) == (403, "APPLICATION_DISABLED", 403)


@pytest.mark.parametrize(
    "headers",
    [
        {"MCP-Protocol-Version": None},
        {"MCP-Protocol-Version": "2025-11-25"},
        {"Mcp-Method": None},
        {"Mcp-Method": "Tools/Call"},
        {"Mcp-Name": None},
        {"Mcp-Name": tool("bot")},
        {"Mcp-Name": "=?base64?not base64?="},
        {"Mcp-Name": "=?base64?/w==?="},
        {"Mcp-Name": "名"},
    ],
    ids=str,
)
async def test_headers_that_disagree_with_the_body_start_nothing(server, headers):
    status, body = await Stateless(server).ask("tools/call", headers, **CALL)
    assert (status, body["id"], body["code"], body["error"]["code"]) == (400, 1, "INVALID_REQUEST", -32020)
    assert await server.runs() == []


async def test_a_name_in_base64_is_decoded_before_it_is_compared(server):
    wrapped = f"=?base64?{base64.b64encode(tool('echo').encode()).decode()}?="
    assert (await Stateless(server).call("echo", headers={"Mcp-Name": wrapped}))["status"] == "COMPLETED"


@pytest.mark.parametrize("field", ["protocolVersion", "clientCapabilities"])
@pytest.mark.parametrize("value", [..., None, [], 5])
async def test_a_request_without_its_metadata_is_invalid(server, field, value):
    partner = Stateless(server)
    partner.meta[PREFIX + field] = value
    if value is ...:
        del partner.meta[PREFIX + field]
    status, body = await partner.ask("tools/list")
    assert (status, body["error"]["code"]) == (400, -32602)


async def test_an_unknown_version_is_told_which_are_supported(server):
    partner = Stateless(server)
    partner.meta[PREFIX + "protocolVersion"] = "2030-01-01"
    status, body = await partner.ask("server/discover", {"MCP-Protocol-Version": "2030-01-01"})
    assert (status, body["code"], body["error"]["code"]) == (400, "UNSUPPORTED_PROTOCOL_VERSION", -32022)
    assert body["error"]["data"]["requested"] == "2030-01-01"
    assert "2026-07-28" in body["error"]["data"]["supported"]


async def test_what_the_version_removed_is_not_there(server):
    partner = Stateless(server)
    for method in "initialize", "ping", "resources/list":
        status, body = await partner.ask(method)
        assert (status, body["error"]["code"]) == (404, -32601)
    async with (
        partner.resume("cursor") as resumed,
        partner.request("DELETE") as closed,
        partner.request("POST", json=[partner.message("tools/list")]) as batch,
        partner.post({"jsonrpc": "2.0", "id": 1, "result": {}}) as reply,
    ):
        assert [response.status for response in (resumed, closed, batch, reply)] == [405, 405, 400, 400]


async def test_the_first_endpoint_does_not_speak_it(server):
    partner = Stateless(server)
    partner.url = server.url + V1_PATH
    assert (await partner.ask("server/discover"))[1]["error"]["code"] == -32601
    assert (await partner.ask("tools/call", **CALL))[1]["code"] == "UNSUPPORTED_PROTOCOL_VERSION"
