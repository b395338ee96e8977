"""Renaming and archiving entries."""

import copy

import pytest

from agentlog.catalog.fields import derived_id
from tests.support.admin import TOKENS, Admin
from tests.support.servers import offering

BOT = derived_id("bot")


@pytest.fixture
def config(model):
    team = {"name": "all", "agents": ["bot", "echo"], "strategy": "debate", "judge": "bot", "order": ["echo", "bot"]}
    return offering(model.agent(api_key="literal"), {"name": "echo", "kind": "echo"}, teams=[team])


@pytest.fixture
async def server(serve, config):
    return await serve(config, tokens=TOKENS)


async def titles(server):
    return {tool["name"].removeprefix("agent_"): tool["title"] for tool in await (await server.partner()).tools()}


async def test_a_new_name_keeps_the_id_the_key_the_references_and_the_past(server, model):
    admin, partner = Admin(server), await server.partner()
    runs = [await partner.call("bot", "first"), await partner.call("all", "together")]
    assert (await admin.patch("agents/bot", {"name": "订单助手"}))["id"] == BOT
    team = await admin.get("teams/all")
    assert (team["agents"], team["judge"], team["order"]) == (["订单助手", "echo"], "订单助手", ["echo", "订单助手"])
    assert (await titles(server))[BOT] == "订单助手"

    await partner.call("bot", "second", conversationId=runs[0]["conversationId"])  # by the tool's name, its id
    assert [message["content"] for message in model.requests[-1]["messages"]] == ["first", "re: first", "second"]
    assert model.headers[-1]["Authorization"] == "Bearer literal"
    assert (await server.record(runs[0]["runId"])).accepted.payload["setup"]["agents"][0]["name"] == "bot"
    for run in runs:
        assert (await server.command("replay", run["runId"]))[0] == 0


async def test_a_name_that_was_given_up_is_free_and_one_in_use_is_not(server):
    admin = Admin(server)
    assert (await admin.send("PATCH", "agents/bot", {"name": "all"}))[0] == 409
    await admin.patch("agents/bot", {"name": "old"})
    assert (await admin.post("agents", {"name": "bot"}))["id"] != BOT
    assert (await admin.get("companies/acme"))["agents"] == ["old", "echo", "all"]


async def test_an_old_version_is_restored_under_todays_names(server):
    admin = Admin(server)
    await admin.patch("teams/all", {"name": "everyone", "judge": None})
    await admin.patch("agents/bot", {"name": "new"})
    team = await admin.post("teams/everyone/versions/1/restore")
    assert (team["name"], team["agents"], team["judge"]) == ("everyone", ["new", "echo"], "new")


async def test_a_file_that_still_has_the_old_name_means_the_same_agent(server, config):
    await Admin(server).patch("agents/bot", {"name": "new"})
    later = copy.deepcopy(config)
    later["agents"].append({"name": "third"})
    later["teams"][0]["agents"].append("third")
    later["companies"].append({"id": "newcomer", "agents": ["bot"]})
    await server.restart(later)
    catalog = server.engine.catalog
    assert (catalog.named["all"].agents, catalog.companies["newcomer"].agents) == (["new", "echo", "third"], ["new"])


async def test_names_that_a_file_swaps_are_followed_by_what_was_made_over_http(serve):
    def config(first, second):
        return offering({"name": first, "id": "one"}, {"name": second, "id": "two"})

    server = await serve(config("a", "b"), tokens=TOKENS)
    await Admin(server).post("companies", {"id": "own", "agents": ["a"]})
    await server.restart(config("b", "a"))
    catalog = server.engine.catalog
    assert (catalog.companies["own"].agents, catalog.companies["acme"].agents) == (["b"], ["b", "a"])


@pytest.mark.parametrize("path", [f"agents/{BOT}", f"teams/{derived_id('all')}", "skills/basic", "companies/acme"])
async def test_an_archived_entry_is_hidden_and_off_until_that_is_undone(server, path):
    admin, (kind, entry_id), offered = Admin(server), path.split("/"), await titles(server)
    run_id = (await (await server.partner()).call("all"))["runId"]
    archived = await admin.post(f"{path}/archive")
    assert (archived["archived"], archived["enabled"]) == (True, False)
    await server.restart()
    assert entry_id not in [entry["id"] for entry in (await admin.get(kind))[kind]]
    assert await admin.get(f"{kind}?archived=true") == {kind: [archived]}
    assert await admin.patch(path, archived) == archived
    assert (await server.command("replay", run_id))[0] == 0
    assert "archived" not in await admin.post(f"{path}/unarchive")
    assert await titles(server) == offered


async def test_unarchiving_enables_only_what_was_enabled_and_enabling_unarchives(server):
    admin = Admin(server)
    await admin.patch("apps/acme-server", {"enabled": False})
    await admin.post("apps/acme-server/archive")
    assert "archived" in (await admin.send("POST", "apps", {"id": "acme-server", "company": "acme"}))[1]["error"]
    assert (await admin.post("apps/acme-server/unarchive"))["enabled"] is False
    await admin.post("apps/acme-server/archive")
    assert "archived" not in await admin.patch("apps/acme-server", {"enabled": True})
