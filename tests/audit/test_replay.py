"""Whatever became of a run, the engine comes to the same end over its record."""

import asyncio
import random
from collections import Counter

import orjson
import pytest
import yaml
from aiohttp import web

from agentlog.audit.replay import replay_stored
from agentlog.engine.strategies import STRATEGIES
from tests.audit.support import ADMIN, WITH_TOKENS, cli, team_run
from tests.hubs.support import DROP, authorize, calls, desk, look, refund
from tests.hubs.test_authorization import OAUTH, link, paused
from tests.support.admin import Admin
from tests.support.model import CUT, says
from tests.support.servers import offering
from tests.support.waiting import until

NAMES = ["a", "b", "c", "spare", "mock"]
PLAN = [{"id": n, "description": f"part {n}", "depends_on": list(range(n % 3))} for n in range(4)]


def erratic(chance):
    def reply(body):
        words = " ".join(chance.choices(["b", "vote: a", "汉字", "\n", "$text", "a rather long passage"], k=4))
        usual = [[chance.random() / 200, *says(words)], "b", orjson.dumps(PLAN).decode()]
        odd = [web.Response(status=400), web.Response(status=503, headers={"Retry-After": "0"}), ["Hel", CUT]]
        return chance.choice([*odd, ["slow", 0.3, *says(words)]] if chance.random() < 0.2 else usual)

    return reply


def any_run(chance):
    budgets = [{}, {}, {}, {"max_calls": 3}, {"max_tokens": 60}, {"max_seconds": 0.1}]
    return {
        "prompt": chance.choice(["hi", "a prompt that is long enough to be referred to", "退款\u2028\x1b"]),
        "strategy": chance.choice(sorted(STRATEGIES.keys() - {"solo"})),
        "agents": chance.sample(NAMES, chance.randint(2, 4)),
        "rounds": chance.randint(1, 3),
        "budget": chance.choice(budgets),
        "timeout": chance.choice([0.2, 30]),
        "cache": chance.random() < 0.3,
        "context": chance.choice([{}, {"window": 1}, {"max_chars": 30, "hide_own": True}]),
        **chance.choice([{}, {}, {"session_id": f"s{chance.randrange(6)}"}]),
    }


@pytest.mark.parametrize("seed", [1, 2])
async def test_any_generated_run_replays_to_the_same_result_and_reads_the_same_after_a_rebuild(serve, model, seed):
    chance = random.Random(seed)
    spare = {"name": "spare", "kind": "fallback", "backends": [model.agent("x", retries=0), {"kind": "echo"}]}
    agents = [*(model.agent(name, retries=1) for name in "abc"), spare, {"name": "mock", "message_template": "b"}]
    server = await serve(offering(*agents), **WITH_TOKENS)

    async def start(event, cancel):
        headers = ADMIN | {"Prefer": "respond-async"}
        async with server.http.post(f"{server.url}/run", json={"type": "run", **event}, headers=headers) as response:
            run_id = (await response.json())["run_id"]
        if cancel:
            await server.engine.cancel(run_id, "enough")
        return run_id

    # Timing decides which reply goes to which generated run, so each kind of failure is also brought about on purpose.
    alone, model.default = {"prompt": "hi", "strategy": "broadcast", "agents": ["a"]}, [asyncio.Event()]
    model.script += [web.Response(status=503, headers={"Retry-After": "0"}), web.Response(status=400)]
    for options in ({}, {"timeout": 0.05}, {"budget": {"max_seconds": 0.05}}):
        await start(alone | options, False)
        await until(lambda: not server.engine.driver.tasks)
    await start(alone | {"prompt": "until the restart"}, False)
    await until(lambda: model.requests[-1]["messages"][-1]["content"] == "until the restart")
    run_id = await start(alone | {"prompt": "until it is cancelled"}, False)
    await until(lambda: model.requests[-1]["messages"][-1]["content"] == "until it is cancelled")
    await server.engine.cancel(run_id, "enough")

    model.default = erratic(chance)
    for restart in (True, False):
        await asyncio.gather(*(start(any_run(chance), chance.random() < 0.15) for _ in range(40)))
        if restart:
            await server.restart()
    await until(lambda: not server.engine.driver.tasks)

    runs, asked = await server.runs(), len(model.requests)
    for run in runs:
        outcome = await replay_stored(server.engine.store, run.id)
        assert outcome.verdict == "identical", (outcome.summary, outcome.diff)
    assert len(model.requests) == asked
    records = [await server.record(run.id) for run in runs]
    assert {run.strategy for run in runs} == STRATEGIES.keys() - {"solo"}
    assert {run.code for run in runs} >= {None, "BUDGET_EXCEEDED", "EXECUTION_CANCELLED"}
    reasons = Counter(a.failed.envelope["reason"] for r in records for t in r.steps.values() for a in t if a.failed)
    assert reasons.keys() >= {"error", "retry", "timeout", "stopped", "crash"}

    async def responses():
        paths = ["/runs?limit=500", "/runs?status=error", "/status", "/agents", "/sessions"]
        paths += [f"/runs/{run.id}" for run in runs]
        return [
            await (await server.http.get(server.url + p, headers=ADMIN, raise_for_status=True)).json() for p in paths
        ]

    before = await responses()
    await Admin(server).post("rebuild")
    assert await responses() == before


async def test_runs_with_tools_replay_without_touching_the_hub(serve, model, hub):
    server = await serve(desk(model, hub.url))
    partner = await server.partner()
    model.script += [calls(("look", {"order": "1"}), ("nothing", {}), ("refund", {})), refund(), "Done.", refund()]
    first = await partner.call("bot")
    hub.script.append(DROP)
    second = await partner.call("bot", conversationId=first["conversationId"])
    assert second["errorCode"] == "OUTCOME_UNKNOWN"
    heard = len(hub.methods)
    assert (await cli(server, "replay", "--all")).out == "2 runs · 2 identical\n"
    assert len(hub.methods) == heard
    shown = (await cli(server, "trace", first["runId"])).out
    assert "calls look, nothing, refund" in shown and "tool/1 bot, refund, writes" in shown


async def test_a_run_replays_while_paused_after_resuming_and_when_closed_in_its_pause(serve, model, shop):
    server = await serve(desk(model, shop.url, hub=OAUTH))
    run_id, partner = (await paused(server, shop, model))["runId"], await server.partner()
    assert "the same ending: paused" in (await cli(server, "replay", run_id)).out
    await authorize(await link(server))
    assert (await partner.call("bot", request_id="r1"))["status"] == "COMPLETED"
    assert "the same answer" in (await cli(server, "replay", run_id)).out
    assert "Resumed at" in (await cli(server, "trace", run_id)).out

    model.script[:] = [lambda body: shop.provider.access_tokens.clear() or look()]
    closed = (await partner.call("bot"))["runId"]
    await server.engine.cancel(closed, "enough")
    assert "the same ending: EXECUTION_CANCELLED" in (await cli(server, "replay", closed)).out


async def test_an_unfinished_run_replays_as_far_as_it_has_got(serve, model):
    server, release = await serve(offering(model.agent())), model.hold()
    call = asyncio.create_task((await server.partner()).call("bot"))
    await until(lambda: model.requests)
    (run,) = await server.runs()
    assert "unfinished" in (await cli(server, "replay", run.id)).out
    release.set()
    await call


async def test_a_changed_config_names_the_runs_that_it_would_affect(serve, model, tmp_path):
    def config(prompt="Be brief.", instructions="", rounds=1):
        team = {"name": "panel", "strategy": "debate", "agents": ["other", "echo"], "rounds": rounds}
        agents = model.agent(system_prompt=prompt), model.agent("other", skills=["s"]), {"name": "echo", "kind": "echo"}
        return offering(*agents, teams=[team], skills=[{"id": "s", "published": True, "instructions": instructions}])

    async def affected(**changes):
        (tmp_path / "new.yaml").write_text(yaml.safe_dump(config(**changes)))
        ran = await cli(server, "replay", "--all", "--config", tmp_path / "new.yaml", "--json")
        assert (ran.status, ran.json["runs"]) == (int(bool(changes)), 3)
        return {names[found["run_id"]]: found["summary"] for found in ran.json["divergences"]}

    server = await serve(config(rounds=1))
    partner = await server.partner()
    names = {(await partner.call(name))["runId"]: name for name in ("bot", "panel", "echo")}
    assert await affected() == {}
    assert await affected(instructions="Rhyme.") == {"panel": "Step round/1/other makes a different request."}
    assert await affected(rounds=2) == {"panel": "Step round/2/other is new: the record has no answer to it."}
    assert await affected(prompt="Be long.") == {"bot": "Step answer makes a different request."}
    ran = await cli(server, "replay", next(iter(names)), "--config", tmp_path / "new.yaml")
    assert "-    content: Be brief.\n  +    content: Be long.\n" in ran.out


async def test_a_change_to_the_engine_is_a_divergence(serve, monkeypatch):
    server = await serve(offering({"name": "a"}, {"name": "b"}), **WITH_TOKENS)
    run_id, sequential = await team_run(server, strategy="sequential"), STRATEGIES["sequential"]

    async def embellished(run):
        return [*await sequential(run), "!"]

    async def idle(run):
        return ["nothing"]

    for strategy, summary in ((embellished, "the result differs"), (idle, "Step step/1/a is no longer taken")):
        monkeypatch.setitem(STRATEGIES, "sequential", strategy)
        ran = await cli(server, "replay", run_id)
        assert ran.status == 1 and summary in ran.out


async def test_a_check_of_a_config_replays_forks_as_recorded_and_fails_if_it_checks_nothing(serve, model, tmp_path):
    server = await serve(config := offering(model.agent()), **WITH_TOKENS)
    forking = "fork", await team_run(server), "--at", "round/1/bot", "--system-prompt", "New.", "--token", "admin-token"
    assert (await cli(server, *forking)).status == 0
    (file := tmp_path / "new.yaml").write_text(yaml.safe_dump(config))
    assert (await cli(server, "replay", "--all", "--config", file))[:2] == (0, "2 runs · 2 identical\n")
    assert (await cli(server, "replay", "--all", "--config", file, "--status", "failed")).status == 2
    file.write_text("agents: [{name: bto}]")
    ran = await cli(server, "replay", "--all", "--config", file)
    assert ran.status == 2 and "defines no agent" in ran.err
