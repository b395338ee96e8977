"""Renaming and archiving entries."""

import asyncio
import copy

import pytest
import yaml

from agentlog.catalog.catalog import Catalog
from agentlog.catalog.faults import Diagnosis
from agentlog.catalog.fields import derived_id
from agentlog.catalog.problems import Invalid
from agentlog.catalog.reach import unreachable
from agentlog.log.store import PAGE
from tests.support.admin import TOKENS, Admin
from tests.support.servers import offering
from tests.team.support import Api

BOT = derived_id("bot")
CODE = {"name": "code", "kind": "python", "function": "asyncio:sleep", "uses": ["bot"]}  # it is never called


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


async def test_a_restored_team_gets_its_own_members_and_not_whoever_has_their_names_now(server):
    admin = Admin(server)
    await admin.patch("agents/bot", {"name": "new"})
    await admin.post("agents", {"name": "bot"})
    assert (await admin.post("teams/all/versions/1/restore"))["agents"] == ["new", "echo"]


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


async def test_a_new_entry_of_the_file_does_not_replace_one_that_once_had_its_name(serve, tmp_path):
    server = await serve(offering(), tokens=TOKENS)
    await Admin(server).post("agents", {"name": "bot"})
    await Admin(server).patch("agents/bot", {"name": "support"})
    with pytest.raises(Invalid, match="bot: its name gives the id of 'support'"):
        await server.restart(offering({"name": "bot"}))
    (file := tmp_path / "own.yaml").write_text("agents: [{name: bot}]")
    assert (await server.command("run", "hi", "--config", file))[0] == 0  # it keeps its definitions to itself
    await server.start(offering({"name": "bot", "id": "own"}))
    assert server.engine.catalog.named["support"].id == BOT


async def test_a_file_that_takes_up_the_new_name_must_keep_the_id(serve):
    server = await serve(offering({"name": "bot"}), tokens=TOKENS)
    await Admin(server).patch("agents/bot", {"name": "new"})
    with pytest.raises(Invalid, match=f"agents.new: was renamed from 'bot'.* `id: {BOT}`"):
        await server.restart(offering({"name": "new"}))
    await server.start(offering({"name": "new", "id": BOT}))
    assert await titles(server) == {BOT: "new"}


async def test_code_that_uses_an_old_name_is_not_given_whoever_has_it_now(serve):
    server = await serve(offering({"name": "bot"}), tokens=TOKENS)
    await Admin(server).patch("agents/bot", {"name": "new"})
    await Admin(server).post("agents", {"name": "bot"})
    with pytest.raises(Invalid, match="uses: 'bot' has been renamed to 'new'"):
        await server.restart(offering({"name": "bot"}, CODE))


async def test_code_holds_a_name_only_while_a_file_has_it(serve):
    server = await serve(offering({"name": "bot"}, CODE), tokens=TOKENS)
    await Admin(server).patch("agents/code", {"enabled": False})
    assert "'code' uses it" in (await Admin(server).send("PATCH", "agents/bot", {"name": "new"}))[1]["error"]
    await server.restart(offering({"name": "in-the-file", "id": BOT}))
    await Admin(server).patch(f"agents/{BOT}", {"name": "new"})
    assert await titles(server) == {BOT: "new"}
    assert Diagnosis(server.engine.catalog).faults("agents", derived_id("code")) == []


async def test_an_agent_that_partners_reach_through_code_cannot_be_registered_over(serve):
    config = offering({"name": "bot"}, CODE)
    for company in config["companies"]:
        company["agents"] = ["code"]
    server = await serve(config, tokens=TOKENS)
    assert (await Api(server, "admin-token").register({"name": "bot", "kind": "echo"})).status == 409


async def test_a_circle_through_disabled_code_is_reported_as_a_disabled_member(serve):
    team = {"name": "all", "agents": ["code"]}
    server = await serve(offering(CODE | {"uses": ["all"], "enabled": False}, teams=[team]))
    assert list(unreachable(server.engine.catalog)) == ["no partner can call 'all': agent 'code' is disabled"]


@pytest.mark.parametrize(("kind", "name"), [("agents", "bot"), ("teams", "all")])
async def test_a_replay_under_the_file_sees_a_change_to_what_was_renamed(server, config, tmp_path, kind, name):
    await Admin(server).patch(f"{kind}/{name}", {"name": "new"})
    run_id, file = (await (await server.partner()).call(name))["runId"], tmp_path / "changed.yaml"
    file.write_text(yaml.safe_dump(config))
    assert (await server.command("replay", run_id, "--config", file))[0] == 0
    config[kind][0] |= {"system_prompt": "Be rude."} if kind == "agents" else {"rounds": 1}
    file.write_text(yaml.safe_dump(config))
    assert "diverged" in (await server.command("replay", run_id, "--config", file))[1]


@pytest.mark.parametrize("reading", [Catalog.catch_up, Catalog.keep_current])
async def test_another_node_never_sees_half_of_a_renaming(serve, reading):
    config = offering({"name": "bot"})
    config["companies"][:0] = [{"id": f"c{n}", "agents": ["bot"]} for n in range(2 * PAGE)]
    server = await serve(config, tokens=TOKENS)
    own = server.engine.catalog
    other = Catalog(own.store, own.keys, own.defaults)
    await other.catch_up()
    await Admin(server).patch("agents/bot", {"name": "new"})
    reader = asyncio.create_task(reading(other))
    try:
        while other.seq < own.seq:
            assert BOT in other.offers(other.apps["acme-server"])
            await asyncio.sleep(0)
    finally:
        reader.cancel()


async def test_an_archived_agent_keeps_its_name(server):
    await Admin(server).post("agents/bot/archive")
    assert (await Admin(server).send("POST", "agents", {"name": "bot", "id": "another"}))[0] == 409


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
