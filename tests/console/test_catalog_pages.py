"""The catalog's pages: causes, warnings, names, archives and versions."""

import html
import re

import orjson
import pytest
from aiohttp import web

from agentlog.catalog.fields import derived_id
from agentlog.web.console.form_values import filled
from tests.console.support import Visitor
from tests.hubs.support import authorize, desk, refund, requirement
from tests.support.admin import TOKENS, Admin
from tests.support.servers import offering
from tests.support.waiting import until

BOT = f"/agents/{derived_id('bot')}"


@pytest.fixture
def start(serve):
    async def started(config):
        return await Visitor(await serve(config, tokens=TOKENS)).sign_in()

    return started


async def form_of(visitor, path, **changes):
    """An entry's form as a browser would send it, with these changes."""
    form = filled(path.split("/")[1], await Admin(visitor.server).get(path[1:]))
    fields = {name: form.getall(name) for name in form}
    return fields | {"revision": (await visitor.get(path)).value("revision"), **changes}


async def assert_every_page_names(visitor, cause, link, *paths):
    for path in paths:
        answer = await visitor.get(path)
        assert cause in answer.text, path
        assert re.search(rf'(Agent|Hub|Skill) <a href="/console{link}">', answer.html), path


DEPENDANTS = (BOT, "/teams/all", "/companies/acme", "/apps/acme-server")
TEAMS = [{"name": "all", "agents": ["bot"]}]


async def test_a_hub_that_refuses_its_token_is_named(start, model, hub):
    visitor = await start(desk(model, hub.url, hub={"auth": "bearer", "token": "stale-token", "shared": True}))
    assert "refuses its token" not in (await visitor.get(BOT)).text
    model.script.append(refund())
    hub.script.append(lambda params: web.Response(status=401))
    await (await visitor.server.partner()).call("bot")
    await assert_every_page_names(visitor, "refuses its token", "/hubs/pos", BOT, "/apps/acme-server")


async def test_an_agent_with_no_key_is_not_called_listed(start, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    mixed = {"name": "mixed", "agents": ["bot", "echo"]}
    visitor = await start(
        offering(
            {"name": "bot", "kind": "openai"},
            {"name": "echo"},
            teams=[*TEAMS, mixed, mixed | {"name": "led", "strategy": "supervisor"}],
        )
    )
    await assert_every_page_names(
        visitor, "Agent bot has no key: give it one, or set OPENAI_API_KEY.", BOT, *DEPENDANTS
    )
    listing = (await visitor.get("/apps/acme-server")).text
    for row in (
        "bot Calls fail",
        "all team Calls fail",
        "mixed team Works in part",
        "led team Calls fail",
        "echo Listed",
    ):
        assert row in listing
    assert "bot Calls fail" in (await visitor.get("/agents")).text
    assert (await visitor.get("/companies/acme")).text.count("has no key") == 1
    await visitor.post(BOT, await form_of(visitor, BOT, api_key="typed-key"))
    assert "bot Listed" in (await visitor.get("/apps/acme-server")).text


@pytest.mark.parametrize(
    ("fields", "cause", "status"),
    [
        (
            {"auth": "bearer", "token_env": "NO_SUCH_TOKEN", "shared": True},
            "has no token: set NO_SUCH_TOKEN.",
            "Calls fail",
        ),
        ({"enabled": False}, "is disabled.", "Not listed"),
    ],
)
async def test_a_hubs_fault_is_named_on_every_page_that_depends_on_it(start, model, hub, fields, cause, status):
    visitor = await start(desk(model, hub.url, hub=fields, teams=TEAMS))
    await assert_every_page_names(visitor, f"Hub Point of sale {cause}", "/hubs/pos", "/skills/desk", *DEPENDANTS)
    listing = (await visitor.get("/apps/acme-server")).text
    assert f"bot {status}" in listing and "no valid published skill" not in listing


async def test_a_misspelt_tool_is_named_with_the_nearest_one(start, model, hub):
    visitor = await start(desk(model, hub.url, tools=[{"hub": "pos", "name": "refnud"}], teams=TEAMS))
    await until(lambda: visitor.server.engine.hubs.diagnosis().faults("skills", "desk"))
    cause = "Skill desk cannot be used: hub 'pos' lists no tool 'refnud'; did you mean 'refund'?"
    await assert_every_page_names(visitor, cause, "/skills/desk", "/skills/desk", *DEPENDANTS)


@pytest.mark.parametrize("change", [{"base_url": "http://127.0.0.1:9/v1"}, {"kind": "deepseek"}])
async def test_a_change_that_would_drop_a_key_asks_for_it_first(start, model, change):
    visitor = await start(offering(model.agent(api_key="of-the-file")))
    catalog, form = visitor.server.engine.catalog, await form_of(visitor, BOT, **change)
    before = catalog.named["bot"]
    answer = await visitor.post(BOT, form)
    assert "Its API key does not follow this change" in answer.text and 'id="api_key-problem"' in answer.html
    assert catalog.named["bot"] is before
    assert (await visitor.post(BOT, form | {"api_key": "typed-key"})).status == 303
    assert await catalog.vault.get(catalog.named["bot"].api_key) == "typed-key"


async def test_a_change_that_takes_something_from_partners_says_what_and_from_whom(start, model, hub):
    visitor = await start(
        desk(model, hub.url, model.agent(skills=["desk"]), model.agent("both", skills=["desk", "basic"]))
    )
    catalog, everyone = visitor.server.engine.catalog, "acme-server , rival-server"
    await visitor.server.engine.hubs.pin("desk")
    before = catalog.seq
    for path, form, warning in [
        ("/hubs/pos/archive", {}, f"{everyone} would lose 'bot'."),
        ("/hubs/pos/switch", {"enabled": "false"}, f"{everyone} would get 'both' without its skill 'desk'."),
        ("/companies/acme/switch", {"enabled": "false"}, "step. acme-server would no longer be able to connect."),
        ("/companies/acme", {"agents": "both"}, "yet acme-server would lose 'bot'."),
        ("/skills/desk", {"tools": "pos/look", "publish": ""}, "would get 'bot' without these tools: refund."),
        ("/hubs/pos", {"auth": "bearer", "shared": "true"}, "calls to 'bot' fail: hub 'Point of sale' has no token."),
        (BOT, {"name": "new"}, f"{everyone} would have to call 'bot' as 'new' in chat completions"),
    ]:
        whole = await form_of(visitor, path, **form) if path.count("/") == 2 else form
        assert warning in (await visitor.post(path, whole)).text
    assert catalog.seq == before


async def test_a_confirmation_covers_only_what_was_shown(start):
    visitor = await start(offering({"name": "a"}, {"name": "b"}))
    form = await form_of(visitor, "/companies/acme", agents="a")
    token = (await visitor.post("/companies/acme", form)).value("confirmed")
    assert (await visitor.post("/companies/acme", form | {"agents": [], "confirmed": token})).status == 409
    assert (await visitor.post("/companies/acme", form | {"confirmed": token})).status == 303
    assert visitor.server.engine.catalog.companies["acme"].agents == ["a"]


async def test_a_missing_grant_is_a_cause_and_moving_its_hub_warns_of_it(start, model, shop):
    visitor = await start(desk(model, shop.url, hub={"auth": "oauth"}))
    assert "Calls fail Hub Point of sale has not authorized this app" in (await visitor.get("/apps/acme-server")).text
    await authorize((await requirement(await visitor.server.partner()))["authorizationUrl"])
    assert "bot Listed" in (await visitor.get("/apps/acme-server")).text
    answer = await visitor.post("/hubs/pos", await form_of(visitor, "/hubs/pos", url="http://127.0.0.1:9/mcp"))
    assert "yet acme-server would no longer be authorized at hub 'Point of sale'." in answer.text


async def test_accepting_drift_leaves_the_draft_unpublished(start, model, hub):
    visitor = await start(desk(model, hub.url))
    engine = visitor.server.engine
    await engine.hubs.pin("desk")
    await visitor.server.change("skills", "desk", instructions="Half a thought")
    hub.tools["refund"]["inputSchema"] = {"type": "object", "required": ["reason"]}
    await engine.hubs.list_tools("pos")
    assert (await visitor.post("/skills/desk/accept-drift")).status == 303
    published = engine.catalog.published["desk"]
    assert (published.version, published.instructions, len(published.tools)) == (2, "", 2)
    assert (engine.hubs.drift("desk"), engine.catalog.skills["desk"].instructions) == ([], "Half a thought")
    assert "none of its tools has drifted" in (await visitor.post("/skills/desk/accept-drift")).text


@pytest.mark.parametrize(
    "backends",
    [
        '[{"kind": "openai", "api_key": "the-secret", "temperature": 9}]',
        '[{"kind": "openai", "apikey": "the-secret"}]',
        '[{"kind": "openai", "headers": {"api-key": "the-secret"}}, {"kind": "odd"}]',
        '[{"kind": "openai", "api_key": the-secret}]',
        '{"api_key": "the-secret"}',
    ],
)
async def test_a_refused_fallback_sends_no_key_back_and_cannot_be_saved_without_it(start, backends):
    visitor, form = await start(offering()), {"name": "spare", "kind": "fallback", "backends": backends}
    answer = await visitor.post("/new/agents", form)
    assert (answer.status, "the-secret" in answer.html, "sent back" in answer.text) == (400, False, True)
    returned = html.unescape(re.search(r'name="backends"[^>]*>(.*?)</textarea>', answer.html, re.DOTALL)[1])
    returned = returned.replace('"temperature": 9', '"temperature": 1')
    assert (await visitor.post("/new/agents", form | {"backends": returned})).status == 400


async def test_lists_show_names_and_chinese_commas_separate(start):
    agents = [{"name": "订单、退款", "skills": ["s"]}, {"name": "库存"}]
    visitor = await start(offering(*agents, skills=[{"id": "s", "name": "门店技能", "published": True}]))
    assert "mock 门店技能" in (await visitor.get("/agents")).text
    form = {"name": "小组", "agents": ["订单、退款", "库存"], "strategy": "relay", "order": "库存， 订单、退款，库存"}
    assert (await visitor.post("/new/teams", form)).status == 303
    assert visitor.server.engine.catalog.named["小组"].order == ["库存", "订单、退款", "库存"]


async def test_an_archived_agent_leaves_lists_and_pickers_until_it_is_unarchived(start):
    visitor = await start(offering())
    path = (await visitor.post("/new/agents", {"name": "mistake", "kind": "echo"})).headers["Location"][8:-13]
    assert "No partner loses" in (await visitor.post(f"{path}/archive")).text
    await visitor.confirm(f"{path}/archive")
    pages = ("/agents", "/new/teams", "/companies/acme", "/apps/acme-server", "/playground", "/runs")
    assert [page for page in pages if "mistake" in (await visitor.get(page)).text] == []
    assert "mistake Archived" in (await visitor.get((await visitor.get("/agents")).link("1 archived"))).text
    await visitor.post(f"{path}/unarchive")
    assert [page for page in pages if "mistake" not in (await visitor.get(page)).text] == []


async def test_versions_are_compared_and_restored(start, model):
    visitor = await start(offering(model.agent(system_prompt="Be brief.", api_key="of-the-file")))
    for prompt in ("Be kind.", "Be rude."):
        await visitor.post(BOT, await form_of(visitor, BOT, system_prompt=prompt))
    text = (await visitor.get(f"{BOT}/versions?from=1&to=3")).text
    assert re.search(r"version 3 .*?-system_prompt: Be brief. \+system_prompt: Be rude.*Version 3 Current", text)
    assert re.search(r"Version 2 system_prompt Admin .*?-system_prompt: Be brief. \+system_prompt: Be kind.", text)
    await visitor.confirm(f"{BOT}/restore", {"version": "1"})
    await (await visitor.server.partner()).call("bot")
    assert model.requests[0]["messages"][0]["content"] == "Be brief."
    assert model.headers[0]["Authorization"] == "Bearer of-the-file"
    assert (await visitor.get(f"{BOT}/versions?from=1&to=9")).status == 404


async def test_a_form_can_keep_a_function_but_cannot_name_code_or_a_program(start, hub):
    tools = [{"function": "tests.console.test_catalog_pages:stock"}, {"hub": "pos", "name": "look"}]
    visitor = await start(offering(hubs=[{"id": "pos", "url": hub.url}], skills=[{"id": "own", "tools": tools}]))
    catalog = visitor.server.engine.catalog
    await visitor.post("/skills/own", await form_of(visitor, "/skills/own", **{"approval:pos/look": "always"}))
    assert [(t.function, t.approval) for t in catalog.skills["own"].tools] == [
        (tools[0]["function"], None),
        (None, "always"),
    ]
    before, named = catalog.seq, {"function": "os:system", "command": "true"}
    for path, form in [
        ("/new/agents", {"name": "x", "kind": "python", **named}),
        (
            "/new/agents",
            {"name": "x", "kind": "fallback", "backends": orjson.dumps([{"kind": "cli", **named}]).decode()},
        ),
        ("/new/hubs", {"id": "x", "auth": "none", **named}),
        ("/skills/own", await form_of(visitor, "/skills/own", tools="/system", **named)),
    ]:
        assert (await visitor.post(path, form)).status == 400
    for tool in ({"function": "os:system", "name": "stock"}, tools[0] | {"name": "another"}):
        assert (await Admin(visitor.server).send("PATCH", "skills/own", {"tools": [tool]}))[0] == 400
    assert catalog.seq == before


async def stock(item: str) -> int:
    """How many there are."""
    return len(item)
