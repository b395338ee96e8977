"""The catalog's forms in real Chromium."""

from playwright.async_api import expect

from tests.console.support import press, sign_in
from tests.support.admin import TOKENS
from tests.support.servers import offering

HERE = "tests.console.test_catalog_forms"


async def handle(run):
    return "done"


async def stock(item: str) -> int:
    """How many there are."""
    return len(item)


async def test_members_are_found_among_200_and_put_in_order_under_a_leader(serve, page):
    server = await serve(offering(*({"name": f"助手 {n:03}"} for n in range(200))), tokens=TOKENS)
    await sign_in(page, server, path="/new/teams")
    await page.get_by_label("Name").fill("小组")
    await page.get_by_label("Strategy").select_option("supervisor")
    for number in ("150", "007", "099"):
        await page.get_by_label("Filter agents").fill(number)
        await page.keyboard.press("Enter")
        await expect(page.locator(".picks .pick:visible")).to_have_count(1)
        await page.get_by_role("checkbox", name=f"助手 {number}").check()
    await page.get_by_label("Make 助手 099 the leader").click()
    await page.get_by_label("Move 助手 007 up").click()
    await expect(page.locator(".pick:has(.leads:visible) label")).to_have_text("助手 099")
    await press(page, "Create team")
    catalog = server.engine.catalog
    assert catalog.named["小组"].agents == ["助手 099", "助手 007", "助手 150"]
    assert catalog.setup_of("小组").leader.name == "助手 099"


async def test_every_name_suggests_an_id_that_is_its_own(serve, page):
    server, ids = await serve(offering(), tokens=TOKENS), []
    await sign_in(page, server, path="/new/companies")
    for name in ("Café Müller", "上海门店2", "北京门店2", "上海门店"):
        await page.get_by_label("Name").fill(name)
        ids.append(await page.get_by_label("ID").input_value())
    assert (ids[0], len(set(ids)), {each[:8] for each in ids[1:]}) == ("cafe-muller", 4, {"company-"})
    await press(page, "Create company")
    assert server.engine.catalog.companies[ids[-1]].name == "上海门店"


async def test_a_rename_is_confirmed_in_its_form_and_an_archiving_on_a_page(serve, page):
    server = await serve(offering(), tokens=TOKENS)
    await sign_in(page, server, path="/agents/echo")
    await page.get_by_label("Name").fill("回声")
    await press(page, "Save")
    await expect(page.get_by_role("alert")).to_contain_text("would have to call 'echo' as '回声'")
    await press(page, "Save anyway")
    assert server.engine.catalog.companies["acme"].agents == ["回声"]
    await press(page, "Archive")
    await expect(page.locator("form .notice")).to_contain_text("would lose '回声'")
    await press(page, "Archive")
    await expect(page.locator("header.page .badge")).to_have_text("Archived")
    await press(page, "Unarchive")
    assert [tool["title"] for tool in await (await server.partner()).tools()] == ["回声"]


async def test_a_form_shows_only_its_kinds_fields_and_changes_only_what_was_typed(serve, model, page):
    price = {"input": 1, "output": 2, "cached_input": 0.1, "cache_write": 1.25}
    claude = {"kind": "anthropic", "api": "messages", "headers": {"x-a": "b"}, "max_concurrent": 3, "role": "a\nb"}
    agents = [
        model.agent("claude", price=price, output_schema={"type": "object"}, **claude),
        {"name": "code", "kind": "python", "function": f"{HERE}:handle", "uses": ["claude"], "price": price},
    ]
    rule = {"unless": {"properties": {"amount": {"maximum": 5}}}}
    tools = [
        {"hub": "till", "name": "a/b", "approval": rule, "retry_safe": True},
        {"hub": "till", "name": "pay", "risk": "high", "approval": "always"},
        {"function": f"{HERE}:stock", "risk": "read"},
    ]
    hubs = [{"id": "till", "command": "true", "args": ["-x"], "env": {"KEY": "hush"}, "shared": True, "enabled": False}]
    limits = {"cost_per_month": 0.5, "waiting_approvals": 2}
    config = offering(*agents, hubs=hubs, skills=[{"id": "own", "tools": tools}], limits=limits)
    config["companies"][0]["limits"] = {"cost_per_month": 9}
    server = await serve(config, tokens=TOKENS)
    catalog = server.engine.catalog
    await sign_in(page, server)
    for path, absent in {
        "agents/claude": "Reply template",
        "agents/code": "Base URL",
        "hubs/till": "URL",
        "skills/own": "URL",
        "companies/acme": "URL",
        "apps/acme-server": "Model",
    }.items():
        await page.goto(f"{server.url}/console/{path}")
        await expect(page.get_by_label(absent, exact=True)).to_be_hidden()
        before, save = catalog.seq, "Save as a draft" if path == "skills/own" else "Save"
        field = "description" if path.startswith("agents") else "name"
        await page.locator(f"#{field}").fill("typed")
        await press(page, save)
        assert (catalog.seq, catalog.head.payload["fields"]) == (before + 1, {field: "typed"}), path
