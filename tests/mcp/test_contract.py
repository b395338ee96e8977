"""The partner contract's promises about the catalog, resuming and results that no other file covers."""

from agentlog.catalog.fields import derived_id
from tests.mcp.test_transport import refusal
from tests.support.partner import Partner, next_frame, result_of, tool
from tests.support.servers import offering


async def test_what_is_assigned_or_published_later_is_callable_at_once_in_the_same_session(serve):
    config = offering({"name": "later"}, {"name": "drafted", "skills": ["draft"]}, skills=[{"id": "draft"}])
    config["companies"][0]["agents"] = ["drafted"]
    server = await serve(config)
    partner = await server.partner()
    assert await partner.tools() == []
    await server.change("companies", "acme", agents=["drafted", "later"])
    assert [listed["name"] for listed in await partner.tools()] == [tool("later")]
    await server.change("skills", "draft", published=True)
    assert [(await partner.call(name))["answer"] for name in ("later", "drafted")] == ["hello"] * 2


async def test_a_stored_result_is_replayed_only_while_its_agent_is_offered(serve):
    server = await serve(offering())
    partner = await server.partner()
    first = await partner.call("echo", "hi", "r1")
    await server.change("companies", "acme", agents=[])
    assert (await partner.call("echo", "hi", "r1"))["errorCode"] == "AGENT_NOT_AVAILABLE"
    await server.change("companies", "acme", agents=["echo"])
    assert await partner.call("echo", "hi", "r1") == first


async def test_two_apps_of_one_company_share_no_conversation_request_id_or_cursor(serve):
    config = offering()
    config["apps"][1]["company"] = "acme"
    server = await serve(config)
    partner, sibling = await server.partner(), await server.partner("rival-server")
    async with partner.start("echo", "hi", "r1") as response:
        cursor, first = (await next_frame(response)).id, (await result_of(response))["structuredContent"]
    assert (await sibling.call("echo", conversationId=first["conversationId"]))["errorCode"] == "CONVERSATION_NOT_FOUND"
    assert (await sibling.call("echo", "hi", "r1"))["runId"] != first["runId"]
    assert await refusal(sibling.resume(cursor)) == (400, "INVALID_CURSOR")


async def test_resuming_and_closing_need_credentials_an_allowed_origin_and_a_session(serve):
    partner = await (await serve(offering())).partner()
    async with partner.start("echo") as response:
        cursor = (await next_frame(response)).id
    for headers, expected in [
        ({"Authorization": None}, (401, "INVALID_CREDENTIALS")),
        ({"Origin": "https://other.example"}, (403, "ORIGIN_NOT_ALLOWED")),
        ({"Mcp-Session-Id": None}, (400, "INVALID_MCP_SESSION")),
        ({"Mcp-Session-Id": "0" * 32}, (404, "INVALID_MCP_SESSION")),
    ]:
        assert await refusal(partner.resume(cursor, headers)) == expected
        assert await refusal(partner.request("DELETE", headers)) == expected
    assert await refusal(partner.resume(cursor, {"Accept": "application/json"})) == (406, "NOT_ACCEPTABLE")
    assert await partner.tools()


async def test_the_contracts_own_exchange_works_with_a_request_id_in_any_script(serve, http):
    partner = await Partner(http, (await serve(offering())).url).initialize()
    async with partner.post({"jsonrpc": "2.0", "method": "notifications/initialized"}) as response:
        assert (response.status, await response.read()) == (202, b"")
    async with partner.start("echo", "汇总今天未完成的订单", " 请求-001 ", token="请求-001") as response:
        cursor, result = (await next_frame(response)).id, await result_of(response)
    assert result["structuredContent"]["requestId"] == "请求-001"
    named = {"EasyPOS-Agent-Request-Id": "请求-001", "EasyPOS-Agent-Id": derived_id("echo")}
    async with partner.resume(cursor, named) as response:
        assert await result_of(response) == result


async def test_no_prompt_skill_or_key_is_in_a_listing_a_stream_or_a_failure(serve, model):
    agent = model.agent(system_prompt="hush prompt", api_key="hush-key", skills=["s"], retries=0)
    skill = {"id": "s", "name": "hush name", "published": True, "instructions": "hush skill"}
    partner = await (await serve(offering(agent, skills=[skill]))).partner()
    model.script = ["fine", [{"error": {"message": "hush detail"}}]]
    seen = [str(await partner.tools())]
    for _ in range(2):
        async with partner.start("bot", token=1) as response:
            seen.append(await response.text())
    assert "COMPLETED" in seen[1] and "EXECUTION_FAILED" in seen[2]
    assert "hush" not in "".join(seen)
