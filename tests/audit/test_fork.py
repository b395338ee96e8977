"""Going on live from a step of a recorded run."""

import pytest
import yaml

from agentlog.log.location import Location
from tests.audit.support import WITH_TOKENS, cli, export, files_holding, team_run
from tests.hubs.support import authorize, desk, look, refund, text
from tests.hubs.test_authorization import OAUTH, link
from tests.support.admin import Admin
from tests.support.servers import offering
from tests.support.waiting import until


@pytest.fixture
async def server(serve, model):
    model.default = lambda body: f"reply {len(model.requests)} of {body['model']}"
    return await serve(offering(model.agent("a", system_prompt="Old."), model.agent("b")), **WITH_TOKENS)


async def fork(where, *arguments, status=0):
    ran = await cli(where, "fork", *arguments, "--json", "--token", "admin-token")
    assert ran.status == status, ran
    assert (await cli(where, "replay", ran.json["run_id"])).status == 0
    return ran.json


def taken(run):
    return {step["step"]: step["status"] for step in run["steps"] if step["status"] != "reused"}


@pytest.mark.parametrize("running", [True, False])
async def test_a_given_result_redoes_only_what_depended_on_it(server, model, running):
    run_id = await team_run(server, strategy="debate", rounds=2)
    if not running:
        await server.stop()
    forked = await fork(server, run_id[:8], "--at", "round/2/a", "--result", "I give up.")
    assert taken(forked) == {"round/2/a": "given", "judge": "ok"}
    assert (forked["parent"], forked["tokens"], len(forked["steps"]), len(model.requests)) == (run_id, 15, 5, 6)
    assert "I give up." in model.requests[-1]["messages"][-1]["content"]

    compared = await cli(server, "diff", run_id, forked["run_id"], "--json")
    assert compared.status == 1
    assert {part["name"]: list(part["diffs"]) for part in compared.json["parts"] if part["diffs"]} == {
        "round/2/a": ["response"],
        "judge": ["request", "response"],
        "result": ["answer"],
    }
    assert (await cli(server, "diff", run_id, run_id)).status == 0
    assert (await cli(server, "verify")).status == 0


async def test_another_model_and_prompt_apply_from_that_step_on(server, model):
    run_id = await team_run(server, strategy="debate", rounds=2)
    forked = await fork(server, run_id, "--at", "round/2/a", "--model", "big", "--system-prompt", "New.")
    assert taken(forked) == {"round/2/a": "ok", "judge": "ok"}
    assert [(body["model"], body["messages"][0]["content"]) for body in model.requests[5:]] == [("big", "New.")] * 2
    assert "not sent" in (await cli(server, "trace", forked["run_id"], "--step", "round/1/a")).out
    for step, is_sent in (("round/1/a", "false"), ("judge", "true")):
        assert f'"sent": {is_sent}' in (await cli(server, "trace", forked["run_id"], "--step", step, "--json")).out


@pytest.mark.parametrize("strategy", ["broadcast", "sequential", "debate", "consensus", "relay", "supervisor"])
async def test_every_step_of_every_strategy_can_be_forked(server, model, strategy):
    run_id = await team_run(server, strategy=strategy, rounds=2)
    await server.stop()
    parent, asked = await server.record(run_id), len(model.requests)
    for name, attempts in parent.steps.items():
        forked = await fork(server, run_id, "--at", name, "--result", attempts[-1].finished.payload["text"])
        assert (taken(forked), forked["answer"]) == ({name: "given"}, parent.answer)
    assert len(model.requests) == asked


async def test_a_fork_remembers_the_conversation_and_stays_out_of_it(server, model):
    partner = await server.partner()
    same = {"conversationId": (await partner.call("b", "one"))["conversationId"]}
    await fork(server, (await partner.call("b", "two", **same))["runId"], "--at", "answer", "--prompt", "deux")
    await partner.call("b", "three", **same)
    asked = [[m["content"] for m in body["messages"] if m["role"] == "user"] for body in model.requests[-2:]]
    assert asked == [["one", "deux"], ["one", "two", "three"]]


async def test_a_fork_is_not_listed_as_a_call_to_its_agent(server):
    run_id = (await (await server.partner()).call("a"))["runId"]
    await fork(server, run_id, "--at", "answer")
    assert [run["run_id"] for run in (await cli(server, "runs", "--agent", "a", "--json")).json["runs"]] == [run_id]


async def test_no_write_is_made_unless_it_is_allowed(serve, model, hub):
    server = await serve(desk(model, hub.url), **WITH_TOKENS)
    model.script += [look(), refund("7"), "Done."]
    run_id = (await (await server.partner()).call("bot"))["runId"]
    lookup = (run_id, "--at", "answer/turn/1/tool/1", "--result", "order 7 was refunded already")

    model.script += [refund("7"), "The same."]
    assert "answer/turn/2/tool/1" not in taken(await fork(server, *lookup))
    model.script += [refund("8")]
    assert "--allow-writes" in (await fork(server, *lookup, status=1))["detail"]
    refused = await cli(server, "fork", run_id, "--at", "answer/turn/2/tool/1", "--token", "admin-token")
    assert refused.status == 2 and "--allow-writes" in refused.err
    assert hub.called("refund") == [{"order": "7"}]
    model.script += [refund("8"), "Done again."]
    assert (await fork(server, *lookup, "--allow-writes"))["answer"] == "Done again."
    assert hub.called("refund") == [{"order": "7"}, {"order": "8"}]


async def test_a_fork_of_a_paused_run_uses_its_apps_grant(serve, model, shop):
    server = await serve(desk(model, shop.url, hub=OAUTH), **WITH_TOKENS)
    await authorize(await link(server))
    model.script += [lambda body: shop.provider.access_tokens.clear() or look(), "It is paid."]
    run_id = (await (await server.partner()).call("bot"))["runId"]
    await authorize(await link(server))
    forked = await fork(server, run_id, "--at", "answer/turn/1/tool/1")
    assert [step["text"] for step in forked["steps"][-2:]] == ["order 7 is paid", "It is paid."]
    assert (await server.record(run_id)).status == "paused"


async def test_a_file_is_forked_with_local_addresses_keys_and_tools(serve, model, start_hub, tmp_path):
    theirs, ours = await start_hub(), await start_hub()
    server = await serve(desk(model, theirs.url), **WITH_TOKENS)
    model.script += [look(), "Theirs.", "Ours."]
    ours.script.append(text("order 7 is unpaid"))
    file = await export(server, (await (await server.partner()).call("bot"))["runId"], tmp_path)
    laptop, config = Location(tmp_path / "laptop"), tmp_path / "local.yaml"
    config.write_text(yaml.safe_dump(desk(model, ours.url, model.agent(skills=["desk"], api_key="my-own-key"))))
    forked = await fork(laptop, file, "--at", "answer/turn/1/tool/1", "--config", config)
    assert (forked["answer"], len(theirs.calls), len(ours.calls)) == ("Ours.", 1, 1)
    assert taken(forked)["tools/desk"] == "ok"
    assert model.headers[-1]["Authorization"] == "Bearer my-own-key"
    assert files_holding(laptop.data_dir, "my-own-key") == []


@pytest.mark.parametrize("at", ["round/1/bot", "round/1/bot/backend/1"])
async def test_another_model_applies_to_an_agent_that_the_config_knows_by_another_id(serve, model, tmp_path, at):
    agent = {"name": "bot", "kind": "fallback", "backends": [model.agent("x")]} if "backend" in at else model.agent()
    server = await serve(offering(agent | {"id": "made-in-production"}), **WITH_TOKENS)
    file = await export(server, await team_run(server), tmp_path)
    laptop, config = Location(tmp_path / "laptop"), tmp_path / "local.yaml"
    config.write_text(yaml.safe_dump({"agents": [agent]}))
    await fork(laptop, file, "--at", at, "--config", config, "--model", "big", "--system-prompt", "New.")
    assert (model.requests[-1]["model"], model.requests[-1]["messages"][0]["content"]) == ("big", "New.")

    config.write_text(yaml.safe_dump({"agents": [{"name": "bot", "kind": "echo"}]}))
    refused = await cli(laptop, "fork", file, "--at", at, "--config", config, "--model", "big")
    assert refused.status == 2 and "not among the definitions" in refused.err


async def test_a_config_for_a_fork_leaves_the_catalog_alone(server, model, tmp_path):
    run_id = await team_run(server, strategy="sequential")
    await server.stop()
    catalog, config = await server.events("catalog"), tmp_path / "trial.yaml"
    config.write_text(yaml.safe_dump({"agents": [{"name": "b", "kind": "echo"}]}))
    assert (await fork(server, run_id, "--at", "step/2/b", "--config", config))["answer"].startswith("b echo:")
    assert await server.events("catalog") == catalog


async def test_an_interrupted_fork_is_not_recovered(server, model):
    run_id = await team_run(server, agents=["b"])
    model.hold()
    _, started = await Admin(server).send("POST", f"runs/{run_id}/forks", {"at": "round/1/b"})
    await until(lambda: model.open)
    await server.restart()
    assert ((await server.record(started["run_id"])).status, len(model.requests)) == ("failed", 2)


@pytest.mark.sqlite_only
async def test_a_fork_that_cannot_be_made_says_why(serve):
    server = await serve(offering({"name": "a"}), **WITH_TOKENS)
    run_id = await team_run(server)
    attempts = {
        "give its admin token": ["--at", "round/1/a", "--token", "operator-token"],
        "did you mean 'round/1/a'": ["--at", "round/1/x", "--token", "admin-token"],
        "no call to a model": ["--at", "round/1/a", "--model", "big", "--token", "admin-token"],
    }
    for words, arguments in attempts.items():
        ran = await cli(server, "fork", run_id, *arguments)
        assert ran.status == 2 and words in ran.err
    assert len(await server.runs()) == 1


@pytest.mark.sqlite_only
async def test_beside_a_server_a_fork_with_a_file_is_written_to_a_file(serve, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server = await serve(offering({"name": "a"}, model.agent("b", api_key="the-served-key")), **WITH_TOKENS)
    (tmp_path / "new.yaml").write_text("agents: [{name: a, message_template: changed}]")
    run_id = await team_run(server, strategy="sequential")
    ran = await cli(server, "fork", run_id, "--at", "step/1/a", "--config", "new.yaml", "--json")
    (file,) = tmp_path.glob("fork-*.jsonl")
    assert (ran.status, "changed" in ran.json["answer"], file.name in ran.err) == (0, True, True)
    assert model.headers[-1]["Authorization"] == "Bearer the-served-key"
    assert len(await server.runs()) == 1
    assert (await cli(None, "replay", file)).status == 0
    assert "+changed" in (await cli(server, "diff", run_id, file)).out
    monkeypatch.chdir(server.location.data_dir)
    ran = await cli(server, "fork", run_id, "--at", "step/1/a", "--config", tmp_path / "new.yaml")
    assert "outside the data folder" in ran.err and not list(server.location.data_dir.glob("*fork*"))
