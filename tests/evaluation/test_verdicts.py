"""What a change does to recorded runs, found without a live tool."""

import asyncio
import signal
import sys
from xml.etree import ElementTree

import pytest
import yaml
from aiohttp import web

from tests.audit.support import WITH_TOKENS, cli, files_holding, team_run
from tests.evaluation.support import clerk, recorded_desk, verdicts
from tests.hubs.support import calls, desk, look, refund, text
from tests.people.support import decide, guarded_desk, refunds, waiting
from tests.support.servers import environment, location_flags, offering
from tests.support.waiting import until


async def test_of_200_runs_the_ten_that_change_are_reported_and_the_hub_hears_nothing(serve, model, hub, evaluate):
    shop = await recorded_desk(serve, model, hub, range(200))
    ran = await evaluate(shop.server, shop.config("Apologise. Be careless."))
    assert (ran.status, verdicts(ran)) == (1, {"actions_changed": 1, "answer_changed": 10, "same": 189})
    wrong, *changed = ran.json["cases"][:11]
    assert {case["run_id"] for case in changed} == {shop.ids[order] for order in range(0, 200, 20)}
    assert (wrong["run_id"], wrong["missing_writes"], wrong["extra_writes"]) == (
        shop.ids[1],
        ['refund {"order":"1"}'],
        ['refund {"order":"wrong"}'],
    )
    assert (hub.methods, len(await shop.server.runs())) == ([], 200)


async def test_an_unchanged_config_calls_nothing_and_checking_nothing_is_an_error(serve, model, hub, evaluate):
    shop = await recorded_desk(serve, model, hub, [1, 2])
    await cli(shop.server, "fork", shop.ids[1], "--at", "answer/turn/3", "--result", "x", "--token", "admin-token")
    await cli(shop.server, "erase", shop.ids[2], "--yes", "--token", "admin-token")
    ran = await evaluate(shop.server, shop.config())
    assert (ran.status, verdicts(ran), ran.json["skipped"]) == (0, {"same": 1}, {"forked": 1, "erased": 1})
    (case,) = ran.json["cases"]
    assert case["before"] == case["after"] and case["after"]["tokens"] == 45
    assert model.requests == hub.methods == []
    for config, *flags in [({"agents": [{"name": "bto"}]},), (shop.config(), "--status", "failed")]:
        ran = await evaluate(shop.server, config, *flags)
        assert ran.status == 2 and "nothing was checked" in ran.err


async def test_a_missing_write_a_new_read_and_a_failure(serve, model, hub, evaluate, tmp_path):
    shop = await recorded_desk(serve, model, hub, [1])
    ran = await evaluate(shop.server, shop.config("Never refund."), "--judge", "judge")
    assert (ran.status, verdicts(ran), ran.json["cases"][0]["judgement"]) == (1, {"actions_changed": 1}, None)

    ran = await evaluate(shop.server, shop.config("Look elsewhere."), "--junit", tmp_path / "out.xml")
    assert (ran.status, verdicts(ran), hub.methods) == (1, {"inconclusive": 1}, [])
    assert "--live-reads" in ElementTree.parse(tmp_path / "out.xml").find("testsuite/testcase/error").text
    ran = await evaluate(shop.server, shop.config("Look elsewhere. Be careless."), "--live-reads")
    assert (verdicts(ran), hub.calls) == ({"actions_changed": 1}, [("look", {"order": "other"})])

    model.default = lambda body: web.Response(status=400)
    assert verdicts(await evaluate(shop.server, shop.config("New."))) == {"failed": 1}


async def test_calls_match_in_any_order_and_only_once(serve, model, hub, evaluate):
    server = await serve(desk(model, hub.url))
    model.script += [look("1"), calls(("refund", {"order": "1", "why": "late"})), "Done."]
    hub.script.append(text("it is late"))
    await (await server.partner()).call("bot")
    config = desk(model, hub.url, model.agent(skills=["desk"], system_prompt="New."))
    again = ("refund", {"why": "late", "order": "1"})
    model.script += [calls(again, ("look", {"order": "1"})), "Done."]
    assert verdicts(await evaluate(server, config)) == {"same": 1}
    assert model.requests[-1]["messages"][-1]["content"] == "it is late"
    model.script += [calls(again, again), "Done."]
    assert (await evaluate(server, config)).json["cases"][0]["extra_writes"] == ['refund {"order":"1","why":"late"}']
    assert len(hub.calls) == 2


async def test_a_tool_that_is_new_to_a_skill_needs_its_hub_and_one_that_is_gone_does_not(serve, model, hub, evaluate):
    reading = desk(model, hub.url, tools=[{"hub": "pos", "name": "look", "risk": "read"}])
    model.default = "Fine."
    server = await serve(reading)
    await (await server.partner()).call("bot")
    assert verdicts(await evaluate(server, desk(model, hub.url))) == {"inconclusive": 1}
    model.script += [refund()]
    assert verdicts(await evaluate(server, desk(model, hub.url), "--live-reads")) == {"actions_changed": 1}
    assert verdicts(await evaluate(server, desk(model, hub.url, model.agent()))) == {"same": 1}
    assert hub.calls == []


async def test_each_turn_gets_its_conversation_as_it_was_recorded(serve, model, hub, evaluate, monkeypatch):
    server = await serve(desk(model, hub.url, model.agent(skills=["desk"], id="made-in-production")))
    partner = await server.partner()
    monkeypatch.setattr("tests.support.partner.tool", lambda name: "agent_made-in-production")
    model.script += [look(), "first", "second"]
    first = await partner.call("bot", "one")
    await partner.call("bot", "two", conversationId=first["conversationId"])
    recorded = model.requests[-1]["messages"]
    assert (verdicts(await evaluate(server, desk(model, hub.url))), len(model.requests)) == ({"same": 2}, 3)
    ran = await evaluate(server, desk(model, hub.url, model.agent(skills=["desk"], model="big")))
    assert verdicts(ran) == {"answer_changed": 2}
    assert recorded in [body["messages"] for body in model.requests[3:]]


async def test_only_the_members_of_a_team_whose_requests_differ_are_called(serve, model, evaluate):
    model.default = "Yes."
    server = await serve(offering(model.agent("a", api_key="the-served-key"), model.agent("b")), **WITH_TOKENS)
    await team_run(server, strategy="debate", rounds=1)
    model.requests.clear()
    model.script += ["No."]
    ran = await evaluate(server, {"agents": [model.agent("b", system_prompt="Disagree.")]})
    assert (verdicts(ran), [body["model"] for body in model.requests]) == ({"same": 1}, ["b", "a"])
    assert model.headers[-1]["Authorization"] == "Bearer the-served-key"


@pytest.mark.parametrize("decision", ["approve", "reject"])
async def test_a_call_meets_its_recorded_decision(serve, model, hub, evaluate, decision, tmp_path):
    config = guarded_desk(model, hub)
    server = await serve(config, **WITH_TOKENS)
    model.script += [refunds(5000), "Done."]
    call = asyncio.create_task((await server.partner()).call("bot"))
    (approval,) = await waiting(server, 1)
    await decide(server, approval, decision)
    await call
    told, sent = model.requests[-1]["messages"][-1]["content"], len(hub.calls)
    await cli(server, "eval", "--save-suite", suite := tmp_path / "suite")
    for expected, is_met in (("calls", decision == "approve"), ("never_calls", decision == "reject")):
        (suite / "expect.yaml").write_text(f"all: {{{expected}: [refund]}}")
        assert verdicts(await evaluate(None, config, suite)) == {"same" if is_met else "failed": 1}
    config["agents"][0]["system_prompt"] = "New."
    model.script += [refunds(5000), "Done."]
    assert verdicts(await evaluate(server, config)) == {"same": 1}
    assert model.requests[-1]["messages"][-1]["content"] == told
    model.script += [refunds(6000), "Done."]
    assert (verdicts(await evaluate(server, config)), len(hub.calls)) == ({"actions_changed": 1}, sent)


async def test_a_judge_excuses_only_what_it_finds_harmless(serve, model, hub, evaluate):
    shop = await recorded_desk(serve, model, hub, [20, 40])
    ran = await evaluate(shop.server, shop.config("Apologise."), "--judge", "judge")
    found = {case["run_id"]: (case["judgement"]["verdict"], case["passed"]) for case in ran.json["cases"]}
    assert (ran.status, found) == (1, {shop.ids[20]: ("worse", False), shop.ids[40]: ("equivalent", True)})
    assert (await evaluate(shop.server, shop.config("Apologise."), "--judge", "judge", "--text", "40")).status == 0
    config = shop.config("Apologise.")
    config["agents"].append({"name": "parrot", "kind": "echo"})
    ran = await evaluate(shop.server, config, "--judge", "parrot")
    assert not any(case["passed"] for case in ran.json["cases"])
    assert "did you mean 'judge'" in (await evaluate(shop.server, config, "--judge", "jugde")).err


async def test_it_stops_at_its_cost_and_resumes_without_paying_twice(serve, model, hub, evaluate, tmp_path):
    shop = await recorded_desk(serve, model, hub, [20, 40])
    config, out = shop.config("Apologise.", api_key="my-own-key"), tmp_path / "out"
    ran = await evaluate(shop.server, config, "--max-cost", 0.05, "--jobs", 1, "-o", out)
    assert (verdicts(ran), len(model.requests)) == ({"inconclusive": 1, "answer_changed": 1}, 4)
    assert ran.json["spent"] == {"model_calls": 4, "cost": pytest.approx(0.06)}
    ran = await evaluate(shop.server, config, "-o", out)
    assert (verdicts(ran), len(model.requests)) == ({"answer_changed": 2}, 6)
    case = ran.json["cases"][0]
    assert "Sorry." in (await cli(None, "trace", case["file"])).out
    assert "+Sorry." in (await cli(shop.server, "diff", case["run_id"], case["file"])).out
    assert (await cli(None, "replay", case["file"])).status == 0
    assert files_holding(out, "my-own-key") == files_holding(shop.server.location.data_dir, "Sorry.") == []

    ran = await evaluate(shop.server, shop.config("New.", price=None), "--max-cost", 1)
    assert ("has no price" in ran.json["cases"][0]["detail"], len(model.requests)) == (True, 6)
    assert "erasure" in (await evaluate(shop.server, config, "-o", shop.server.location.data_dir / "out")).err


async def test_a_recorded_failure_is_the_same_only_while_it_fails_in_the_same_way(serve, model, evaluate):
    server = await serve(offering(model.agent()), **WITH_TOKENS)
    model.script += [web.Response(status=400), web.Response(status=401), "Fixed."]
    await team_run(server)
    assert verdicts(await evaluate(server, offering(model.agent()))) == {"same": 1}
    changed = offering(model.agent(model="other"))
    assert verdicts(await evaluate(server, changed)) == {"failed": 1}
    assert verdicts(await evaluate(server, changed)) == {"answer_changed": 1}


@pytest.mark.parametrize("is_killed", [True, False])
async def test_a_killed_check_resumes_and_a_terminated_one_leaves_nothing(
    serve, model, hub, evaluate, tmp_path, is_killed
):
    shop = await recorded_desk(serve, model, hub, [20])
    config, output = shop.config("Apologise."), ["-o", tmp_path / "out"] * is_killed
    (file := tmp_path / "first.yaml").write_text(yaml.safe_dump(config))
    (temporary := tmp_path / "tmp").mkdir()
    model.script += [clerk, clerk, [asyncio.Event()]]
    line = ["-m", "agentlog", "eval", "--config", file, *output, *location_flags(shop.server.location)]
    process = await asyncio.create_subprocess_exec(sys.executable, *line, env=environment(TMPDIR=str(temporary)))
    await until(lambda: len(model.requests) == 3, 30)
    process.send_signal(signal.SIGKILL if is_killed else signal.SIGTERM)
    assert (await process.wait() != 0, list(temporary.iterdir())) == (True, [])
    if is_killed:
        assert (verdicts(await evaluate(shop.server, config, *output)), len(model.requests)) == (
            {"answer_changed": 1},
            4,
        )


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
async def test_a_check_in_the_background_of_a_script_ends_at_a_signal_and_leaves_nothing(
    serve, model, hub, tmp_path, name
):
    shop = await recorded_desk(serve, model, hub, [20])
    (file := tmp_path / "new.yaml").write_text(yaml.safe_dump(shop.config("Apologise.")))
    (temporary := tmp_path / "tmp").mkdir()
    model.script.append([asyncio.Event()])
    line = [sys.executable, "-m", "agentlog", "eval", "--config", file, *location_flags(shop.server.location)]
    ignoring_ctrl_c = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]  # as a shell does for `command &`
    process = await asyncio.create_subprocess_exec(*ignoring_ctrl_c, *line, env=environment(TMPDIR=str(temporary)))
    await until(lambda: model.requests, 30)
    process.send_signal(signal.Signals[name])
    assert (await process.wait(), list(temporary.iterdir())) == (1, [])


async def test_a_recorded_write_is_not_sent_when_the_config_calls_it_a_read(serve, model, hub, evaluate):
    shop = await recorded_desk(serve, model, hub, [1])
    config = shop.config("Be careless.")
    (skill,) = (skill for skill in config["skills"] if skill["id"] == "desk")
    skill["tools"] = [{"hub": "pos", "name": name, "risk": "read"} for name in ("look", "refund")]
    ran = await evaluate(shop.server, config, "--live-reads")
    assert (hub.calls, ran.status, verdicts(ran)) == ([], 1, {"inconclusive": 1})


async def test_its_output_is_said_to_hold_customers_words_and_never_goes_into_the_served_log(evaluate, tmp_path):
    config, data = {"agents": [{"name": "bot"}]}, ("--data-dir", tmp_path / "here" / "log")
    ran = await evaluate(None, config, *data, "-o", tmp_path / "here")
    assert ran.status == 2 and "is in the data folder" in ran.err
    assert "customers' words" in (await evaluate(None, config, *data, "-o", tmp_path / "out")).err
