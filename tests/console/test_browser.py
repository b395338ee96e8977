"""The console in real Chromium."""

import asyncio
import base64

import orjson
import pytest
from playwright.async_api import expect

from agentlog.catalog.fields import derived_id
from agentlog.web.console.forms import FORMS
from tests.console.support import press, sign_in
from tests.hubs.support import desk, refund
from tests.support.admin import TOKENS
from tests.support.partner import PATH, stock_client
from tests.support.servers import QUICK, offering
from tests.support.waiting import until

HOSTILE = "\"'><img src=x onerror=alert(1)>{{7*7}}订单"


async def copied(page, what):
    button = page.get_by_role("button", name=f"Copy {what}")
    await button.click()
    await expect(button).to_have_text("Copied")
    return await page.evaluate("navigator.clipboard.readText()")


async def test_the_quick_start_from_an_empty_install_to_a_reset_secret(serve, model, page):
    server = await serve({"server": QUICK | {"allowed_private_hosts": ["127.0.0.1"]}})
    await sign_in(page, server, (server.location.data_dir / "admin.token").read_text())
    await press(page, "New company")
    await page.get_by_label("Name").fill("Acme Ltd")
    await press(page, "Create company")
    await press(page, "On to the next step")
    await press(page, "New app")
    await page.get_by_label("Name").fill("Acme shop")
    await press(page, "Create app")
    app_id, secret = await copied(page, "App ID"), await copied(page, "App secret")
    (config,) = orjson.loads(await copied(page, "MCP client config"))["mcpServers"].values()
    assert config["url"] == server.url + PATH
    assert base64.b64decode(config["headers"]["Authorization"].removeprefix("Basic ")).decode() == f"acme-shop:{secret}"
    await page.reload()
    assert secret not in await page.content()

    await press(page, "Overview")
    await press(page, "New skill")
    await page.get_by_label("Name").fill("Order desk")
    await page.get_by_label("Instructions").fill("Be brief.\nBe kind.")
    await press(page, "Publish")
    await press(page, "On to the next step")
    await press(page, "New agent")
    await page.get_by_label("Name").fill("订单助手")
    await page.get_by_label("order-desk").check()
    await page.get_by_label("Base URL").fill(model.url)
    await expect(page.get_by_label("Reply template")).to_be_hidden()
    await press(page, "Create agent")
    await press(page, "On to the next step")
    await press(page, "Open the app")
    await expect(page.locator("#listing")).to_contain_text("It is not assigned")
    await press(page, "Assign")
    await expect(page.locator("#listing .badge")).to_have_text("Listed")

    await press(page, "Overview")
    await press(page, "Runs")
    async with stock_client(server.url, app_id, secret) as client:
        (tool,) = (await client.list_tools()).tools
        release = model.hold("今天共有", "三笔订单")
        call = asyncio.create_task(client.call_tool(tool.name, {"requestId": "r1", "message": "汇总订单"}))
        await page.get_by_role("row").filter(has_text="Running").get_by_role("link").click()
        await expect(page.locator("#answer")).to_contain_text("今天共有")
        await page.locator("#waterfall summary").click()
        await expect(page.locator("#waterfall")).to_contain_text(r"Be brief.\nBe kind.")
        release.set()
        assert (await call).structured_content["answer"] == "今天共有三笔订单"
        await expect(page.locator("header.page .badge")).to_have_text(["Completed", "Verifies"])
        await expect(page.locator("#response-2")).to_have_text("今天共有三笔订单")

        await press(page, "Acme shop")
        model.hold()
        call = asyncio.create_task(client.call_tool(tool.name, {"requestId": "r2", "message": "again"}))
        await until(lambda: model.open and server.service.streams.listeners)
        await press(page, "Reset secret")
        assert not server.service.streams.listeners
        from mcp import MCPError

        with pytest.raises(MCPError):
            await call
    assert await server.partner(app_id, secret=await copied(page, "App secret"))


async def test_an_app_is_authorized_at_a_hub_and_the_grant_revoked(serve, model, shop, page):
    server = await serve(desk(model, shop.url, hub={"auth": "oauth"}), tokens=TOKENS)
    partner, status = await server.partner(), page.locator("#grants .badge")
    assert (await partner.call("bot"))["errorCode"] == "MCP_AUTHORIZATION_REQUIRED"
    await sign_in(page, server, path="/apps/acme-server")
    await expect(status).to_have_text("Missing")
    await press(page, "Authorize")
    await expect(page.locator("dd")).to_have_text(["acme-server", "acme", "Point of sale"])
    await press(page, "Continue to sign in")
    await page.goto(f"{server.url}/console/apps/acme-server")
    await expect(status).to_have_text("Active")
    model.script += [refund("7"), "Refunded."]
    assert (await partner.call("bot"))["answer"] == "Refunded."
    assert shop.refunds == ["7"]
    await press(page, "Revoke")
    await expect(status).to_have_text("Missing")
    assert (await partner.call("bot"))["errorCode"] == "MCP_AUTHORIZATION_REQUIRED"
    await press(page, "Audit")
    await expect(page.locator("summary").first).to_contain_text("at pos revoked")


async def test_a_skill_gets_tools_from_a_hub_and_shows_their_drift(serve, hub, page):
    server = await serve(offering(hubs=[{"id": "pos", "url": hub.url}]), tokens=TOKENS)
    hub.tools["look"]["description"] = HOSTILE
    await sign_in(page, server, path="/skills/basic")
    await page.get_by_text("Add from pos").click()
    await page.get_by_role("checkbox", name=f"pos/look {HOSTILE}").check()
    await page.get_by_role("checkbox", name="pos/refund").check()
    await page.get_by_label("Risk of pos/refund").select_option("high")
    await press(page, "Publish")
    published = server.engine.catalog.published["basic"]
    assert [(tool.name, tool.risk) for tool in published.tools] == [("look", "read"), ("refund", "high")]

    await server.engine.hubs.pin("basic")
    hub.tools["refund"]["inputSchema"] = {"type": "object", "required": ["reason"]}
    await server.engine.hubs.list_tools("pos")
    await server.engine.hubs.pin("basic")
    await page.goto(f"{server.url}/console/apps/acme-server")
    await expect(page.locator("#listing")).to_contain_text("has drifted")
    await page.goto(f"{server.url}/console/skills/basic")
    await expect(page.locator("#drift .added", has_text='"reason"')).to_be_visible()
    await press(page, "Accept and publish")
    await expect(page.locator("#drift")).to_have_count(0)
    assert len(await (await server.partner()).tools()) == 1


async def test_the_playground_streams_remembers_and_stops_by_keyboard_alone(serve, model, page):
    server, keyboard = await serve(offering(model.agent()), tokens=TOKENS), page.keyboard

    async def activate(name):
        for _ in range(30):
            await keyboard.press("Tab")
            if await page.evaluate("document.activeElement.textContent.trim()") == name:
                async with page.expect_navigation():
                    return await keyboard.press("Enter")
        pytest.fail(f"Tab does not reach {name}")

    async def enter(label, text, keys):
        await expect(page.get_by_label(label)).to_be_focused()
        await keyboard.type(text)
        async with page.expect_navigation():
            await keyboard.press(keys)

    await page.goto(f"{server.url}/console")
    await enter("Token", "admin-token", "Enter")
    await activate("Playground")
    release, answer = model.hold(HOSTILE, " done"), page.locator(".answered").last
    await enter("Message", "first", "Control+Enter")
    await expect(answer).to_have_text(HOSTILE)
    release.set()
    await expect(answer).to_have_text(f"{HOSTILE} done")
    model.hold()
    await enter("Message", "second", "Control+Enter")
    await expect(answer).to_have_text("Hel")
    assert [message["content"] for message in model.requests[1]["messages"]] == ["first", f"{HOSTILE} done", "second"]
    await activate("Stop")
    await expect(answer).to_contain_text("EXECUTION_CANCELLED")
    await activate("Steps")
    await page.locator("#waterfall summary").focus()
    await keyboard.press("Enter")
    await expect(page.locator("#request-2")).to_contain_text('"content": "first"')


async def test_every_page_keeps_text_as_text_fits_a_phone_and_loads_nothing_from_elsewhere(serve, model, hub, page):
    long_name, icon = "很长的名字" * 16, f"{model.url}/icon.png"
    agents = [model.agent(HOSTILE, description=HOSTILE, system_prompt=f"</textarea>{HOSTILE}", icon_url=icon)]
    agents += [{"name": f"{long_name}{n}", "message_template": "x" * 300} for n in range(9)]
    team = {"name": "all", "strategy": "broadcast", "rounds": 20, "agents": [agent["name"] for agent in agents]}
    config = offering(*agents, teams=[team], hubs=[{"id": "pos", "name": HOSTILE, "url": hub.url}])
    config["apps"][0]["name"] = config["companies"][0]["name"] = config["skills"][0]["instructions"] = HOSTILE
    config["people"] = [{"name": HOSTILE + long_name[:60], "role": "admin", "token": "a-persons-token"}]
    server, model.default, fetched = await serve(config, tokens=TOKENS), HOSTILE, []
    run = "/runs/" + (await (await server.partner()).call("all", HOSTILE, HOSTILE))["runId"]
    page.on("request", lambda request: fetched.append(request.url))
    await page.set_viewport_size({"width": 360, "height": 640})
    await sign_in(page, server, path=run)
    await expect(page.locator("#waterfall details")).to_have_count(200)
    for path in (
        *("", "/runs", "/audit", "/playground", f"/runs?q={HOSTILE}", f"/playground?run={run[6:]}"),
        *("/people", "/holds", "/erasure"),
        *(f"{run}{tab}" for tab in ("", "/step?seq=2", "/conversation", "/events", "/proof", "/replay")),
        *(f"{prefix}/{kind}" for kind in FORMS for prefix in ("", "/new")),
        *("/apps/acme-server", "/companies/acme", "/skills/basic", "/hubs/pos", "/hubs/pos/tools", "/teams/all"),
        *(f"/agents/{derived_id(agent['name'])}" for agent in agents[:2]),
    ):
        assert (await page.goto(f"{server.url}/console{path}")).status == 200, path
        await page.evaluate("document.querySelectorAll('form details').forEach(each => each.open = true)")
        assert await page.locator("main img, main script").count() == 0, path
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, path
    assert all(url.startswith(f"{server.url}/console") for url in fetched)


async def test_a_very_long_answer_is_folded_and_copied_whole(serve, page):
    server = await serve(offering({"name": "long", "message_template": "{msg}" * 30 + "end"}), tokens=TOKENS)
    result = await (await server.partner()).call("long", "订单，" * 1200)
    await sign_in(page, server, path=f"/runs/{result['runId']}")
    await page.locator("#waterfall summary").click()
    await expect(page.locator("#waterfall")).to_contain_text("Copy takes them all")
    assert "，end" not in await page.locator("main").inner_text()
    assert await copied(page, "Response") == result["answer"]
    await page.get_by_text("98k more characters").click()
    assert "，end" in await page.locator("#answer").inner_text()


async def test_saving_an_untouched_form_changes_nothing(serve, model, page, monkeypatch):
    monkeypatch.setenv("BOT_KEY", "from-the-environment")
    odd = {"system_prompt": "\n a\r\nb ", "capabilities": ["a, b"], "extra_body": {"seed": None}, "temperature": 0}
    agents = [
        model.agent(api_key_env="BOT_KEY", price={"input": 0, "output": 1e-7}, cache=True, role=" x ", **odd),
        {"name": "spare", "kind": "fallback", "backends": [model.agent(api_key="literal")]},
        {"name": "shell", "kind": "cli", "command": "true", "retry_safe": True},
    ]
    team = {"name": "all", "agents": ["spare", "bot"], "cache": False, "context": {"window": 0, "hide_own": True}}
    hubs = [{"id": "pos", "url": model.url, "auth": "oauth", "client_id": "c", "client_secret": "of-the-file"}]
    server = await serve(offering(*agents, teams=[team], hubs=hubs, limits={"runs_per_day": 0}), tokens=TOKENS)
    before = server.engine.catalog.seq
    await sign_in(page, server)
    for kind, entries in server.engine.catalog.entries.items():
        for entry_id in entries.keys() - {"rival", "rival-server"}:  # which are like acme's
            await page.goto(f"{server.url}/console/{kind}/{entry_id}")
            await press(page, "Save as a draft" if kind == "skills" else "Save")
            await expect(page.get_by_role("status")).to_contain_text("Saved")
            assert server.engine.catalog.seq == before, (kind, entry_id)


async def test_a_backend_that_is_edited_in_its_form_keeps_its_key(serve, model, page):
    spare = {"name": "spare", "kind": "fallback", "backends": [model.agent(api_key="literal")]}
    server = await serve(offering(spare), tokens=TOKENS)
    await sign_in(page, server, path="/agents/spare")
    backends = page.get_by_label("Backends")
    await backends.fill((await backends.input_value()).replace('"model": "bot"', '"model": "newer"'))
    await press(page, "Save")
    await (await server.partner()).call("spare")
    assert (model.requests[0]["model"], model.headers[0]["Authorization"]) == ("newer", "Bearer literal")
