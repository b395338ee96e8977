"""Runs of the team API that name an app, and so have its agents' tools."""

import json

import pytest
from aiohttp import web

from agentlog.web.tokens import Role
from tests.hubs.support import desk, look, refund
from tests.team.support import Api

TOKENS = [(Role.admin, "ann-token"), (Role.admin, "bob-token"), (Role.operator, "operator-token")]


@pytest.fixture
async def server(hub, model, serve):
    agents = model.agent(skills=["desk"]), {"name": "other", "kind": "echo"}, {"name": "private", "kind": "echo"}
    pair = {"name": "pair", "agents": ["bot", "private"], "strategy": "sequential"}
    bearer = {"auth": "bearer", "token": "the-hubs-token", "shared": True}
    config = desk(model, hub.url, *agents, hub=bearer, teams=[pair])
    config["companies"][0]["agents"] = ["bot", "other", "pair"]
    return await serve(config, tokens=TOKENS)


def run(server, token="ann-token", headers=None, **fields):
    body = {"type": "run", "prompt": "Refund it.", "app": "acme-server", "agents": ["bot"]} | fields
    return Api(server, token).send("POST", "/run", body, headers)


async def test_it_has_the_apps_tools_with_the_caller_on_the_record(server, hub, model):
    model.script += [refund(), "Refunded."]
    body = (await run(server)).body
    assert (body["final"], hub.metas[0]["agentlog/appId"]) == ("Refunded.", "acme-server")
    origin = (await server.record(body["meta"]["run_id"])).origin
    assert (origin.kind, origin.owner[:6], origin.app, origin.company) == ("operator", "admin:", "acme-server", "acme")
    (listed,) = (await Api(server, "ann-token").get("/runs?app=acme-server"))["runs"]
    assert listed["app"] == "acme-server"
    assert (await server.command("replay", body["meta"]["run_id"]))[0] == 0


async def test_without_an_app_the_trace_says_that_tools_were_left_out(server, model):
    model.script.append("I cannot.")
    meta = (await run(server, app=None)).body["meta"]
    assert meta["notes"] == ["the tools of agent 'bot' were left out, because the run names no app"]
    assert "tools" not in model.requests[0]
    assert "were left out" in (await server.command("trace", meta["run_id"]))[1]


async def test_it_takes_an_admin_and_reaches_only_what_the_app_may_call(server, model):
    model.default = "Fine."
    assert (await run(server, "operator-token")).status == 403
    assert "did you mean 'acme-server'" in (await run(server, app="acme-sever")).body["error"]
    assert "unknown agent 'private'" in (await run(server, agents=["private"])).body["error"]
    assert "unknown agent 'other'" in (await run(server, team="pair", agents=["other"])).body["error"]
    assert (await run(server, agents=None, strategy="broadcast")).body["meta"]["agents"] == ["bot", "other"]
    assert (await run(server, agents=None, team="pair")).body["meta"]["agents"] == ["bot", "private"]
    assert all("tools" in request for request in model.requests)
    await server.change("apps", "acme-server", enabled=False)
    assert (await run(server)).status == 403


async def test_unassigning_one_of_its_agents_stops_it(server, hub, model):
    hub.script.append(lambda params: server.change("companies", "acme", agents=["bot"]))
    model.script.append(look())
    assert (await run(server, agents=["bot", "other"], strategy="sequential")).body["code"] == "AGENT_NOT_AVAILABLE"


async def test_it_shares_the_apps_quota(server):
    await server.change("apps", "acme-server", limits={"runs_per_day": 2, "concurrent_runs": 1})
    partner = await server.partner()
    assert (await run(server, agents=["other"])).status == 200
    assert "answer" in await partner.call("other")
    assert (await run(server, agents=["other"])).status == 429
    assert (await partner.call("other"))["errorCode"] == "QUOTA_EXCEEDED"


async def test_it_shares_no_conversation_or_request_with_the_app_and_no_session_with_others(server):
    first = await run(server, headers={"Idempotency-Key": "r1"}, agents=["other"], session_id="s")
    record, partner = await server.record(first.body["meta"]["run_id"]), await server.partner()
    assert (await partner.call("other", request_id="r1"))["runId"] != record.id
    joined = await partner.call("other", conversationId=record.accepted.envelope["conversation"])
    assert joined["errorCode"] == "CONVERSATION_NOT_FOUND"
    for token, app, status in [
        ("bob-token", "acme-server", 409),
        ("ann-token", "rival-server", 409),
        ("operator-token", None, 409),
        ("ann-token", "acme-server", 200),
    ]:
        assert (await run(server, token, app=app, agents=["other"], session_id="s")).status == status
    await run(server, app=None, agents=["other"], session_id="open")
    assert (await run(server, agents=["other"], session_id="open")).status == 409


async def test_a_401_pauses_it_until_the_request_is_repeated(server, hub, model):
    hub.script.append(lambda params: web.Response(status=401))
    model.script += [refund(), "Refunded."]
    key = {"Idempotency-Key": "k"}
    paused = await run(server, headers=key)
    assert (paused.status, paused.body["authorizationRequirements"][0]["status"]) == (409, "REAUTH_REQUIRED")
    assert (await run(server, headers=key)).body["code"] == "MCP_AUTHORIZATION_REQUIRED"
    await server.change("hubs", "pos", token="a-new-token")
    for _ in range(2):
        body = (await run(server, headers=key)).body
        assert (body["final"], body["meta"]["run_id"]) == ("Refunded.", paused.body["run_id"])


async def test_the_command_names_an_app_and_gives_up_a_run_that_a_hub_refuses(server, hub, model):
    command = "run", "Refund it.", "--app", "acme-server", "--agents", "bot", "--token", "ann-token"
    model.script += [refund(), "Refunded.", refund()]
    assert (await server.command(*command))[:2] == (0, "Refunded.\n")
    hub.script.append(lambda params: web.Response(status=401))
    status, _, errors = await server.command(*command)
    assert status == 2 and "hub 'pos' refused the app's credentials" in errors
    assert "paused" not in [run.status for run in await server.runs()]


async def test_a_command_does_not_give_another_files_agents_the_catalogs_hubs(server, hub, model, tmp_path):
    await server.stop()
    file = tmp_path / "trial.json"
    file.write_text(json.dumps(desk(model, f"{hub.url}/trial")))
    status, _, errors = await server.command("run", "Refund it.", "--app", "acme-server", "--config", file)
    assert (status, hub.calls) == (2, []) and "leave out --config" in errors


async def test_its_idempotency_key_finds_it_though_the_caller_has_no_run_of_their_own(server, model):
    run_id = (await run(server, headers={"Idempotency-Key": "order-7"})).body["meta"]["run_id"]
    store = server.runtime.store
    for step in (store.flush, store.rebuild):
        await step()
        for app, wanted in [("", [run_id]), ("&app=acme-server", [run_id]), ("&app=rival-server", [])]:
            found = await Api(server, "ann-token").get(f"/runs?request_id=order-7{app}")
            assert [each["run_id"] for each in found["runs"]] == wanted
