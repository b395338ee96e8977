"""A run that was accepted before a change of the code is not altered by it."""

import asyncio

import orjson
import pytest

from agentlog.catalog.prompts import RULES
from agentlog.engine.run import Run
from agentlog.hubs.arguments import ArgumentChecker
from agentlog.log import upcasting
from agentlog.log.event import EventType
from agentlog.log.events import audit, catalog, history, hubs, runs, sessions
from tests.audit.support import WITH_TOKENS, cli, export
from tests.hubs.support import calls, desk, look, outcomes, refund, text
from tests.support.later_code import REWORDED, change_everything
from tests.support.servers import offering
from tests.support.waiting import until
from tests.team.support import Api

STRATEGIES = ["broadcast", "sequential", "debate", "supervisor", "consensus", "relay"]
PLAN = [{"id": "x", "description": "first"}, {"id": "y", "description": "second", "depends_on": ["x"]}]


def words(body):
    """All that a request says, in either encoding."""
    contents = (message["content"] or "" for message in body["messages"])
    return "\n".join(content if isinstance(content, str) else content[0]["text"] for content in contents)


def reply_to(body):
    said = words(body)
    if "tools" in body and body["messages"][-1]["role"] == "user":
        return calls(("look", {"order": "7"}), ("refund", {"order": "7"}), ("refund", {"order": 7}))
    return orjson.dumps(PLAN).decode() if "JSON only" in said else f"A reply to {len(said)} characters, at some length."


async def shown_requests(where, source):
    """The body of each attempt at a model, as `trace --step` gives it."""
    steps = (await cli(where, "trace", source, "--json")).json["steps"]
    bodies = []
    for name in dict.fromkeys(step["step"] for step in steps if step["kind"] == "openai"):
        attempts = (await cli(where, "trace", source, "--step", name, "--json")).json["attempts"]
        assert all(attempt["exact"] for attempt in attempts), name
        bodies += [orjson.dumps(attempt["request"]) for attempt in attempts]
    return bodies


async def test_runs_recorded_just_before_a_change_trace_replay_and_recover_as_they_would_have(
    serve, model, hub, monkeypatch, tmp_path
):
    agents = [model.agent(name, model=None, role=f"role {name}", max_tokens=50) for name in "ab"]
    clerk = model.agent("clerk", model=None, system_prompt="Help. " * 50, skills=["desk"])
    server = await serve(desk(model, hub.url, *agents, clerk), **WITH_TOKENS)
    api, partner, model.default = Api(server, "admin-token"), await server.partner(), reply_to
    teams = [{"prompt": f"Do {name}.", "strategy": name, "agents": ["a", "b"]} for name in STRATEGIES]
    finals = [(await api.run(**team))["final"] for team in teams]
    first = await partner.call("clerk", "Refund 7.")
    second = await partner.call("clerk", "And again.", conversationId=first["conversationId"])
    receipt_of_export = await export(server, second["runId"], tmp_path)

    # The same runs again, each cut off at its first model call that is not simply the prompt, or after its write.
    held = []

    def stalling(body):
        last = body["messages"][-1]
        if last["content"].startswith(("Do ", "Refund")) and "broadcast" not in last["content"]:
            return reply_to(body)
        held.append(body)
        return [asyncio.Event()]

    model.default = stalling
    cut = [await api.start(**team) for team in teams]
    async with partner.start("clerk", "Refund 7.", "cut"):
        await until(lambda: len(held) == 10)  # broadcast, debate and consensus have two calls in flight
    await server.stop()
    before, writes = len(model.requests), len(hub.called("refund"))
    finished = {words(body) for body in model.requests[-before:]} - {words(body) for body in held}

    change_everything(monkeypatch)
    model.default = reply_to
    await server.restart()
    assert [(await api.result(run_id)).body["final"] for run_id in cut] == finals
    assert (await partner.call("clerk", "Refund 7.", "cut"))["answer"] == first["answer"]
    recovered = model.requests[before:]
    assert all(body["model"] == "gpt-6-luna" and "store" in body and REWORDED not in words(body) for body in recovered)
    assert not {"Do debate.", "Do consensus.", "Do relay."} & finished & set(map(words, recovered))
    assert len(hub.called("refund")) == writes

    await api.run(**teams[2])
    assert model.requests[-1]["model"] == "openai-next" and REWORDED in words(model.requests[-1])
    await partner.call("clerk", "Once more.", conversationId=first["conversationId"])

    shown = [body for run in await server.runs() for body in await shown_requests(server, run.id)]
    assert sorted(shown) == sorted(map(orjson.dumps, model.requests))
    tally = (await cli(server, "replay", "--all", "--json")).json
    assert tally["identical"] == tally["runs"] == 17
    assert (await cli(None, "replay", receipt_of_export, "--json")).json["verdict"] == "identical"
    assert (await cli(server, "verify")).status == 0


def rename_steps(monkeypatch, renamed=lambda step: True):
    ask = Run.ask
    monkeypatch.setattr(
        Run, "ask", lambda run, step, *rest, **more: ask(run, f"new/{step}" if renamed(step) else step, *rest, **more)
    )


async def test_a_renamed_step_does_not_send_its_write_again(serve, model, hub, monkeypatch):
    server = await serve(desk(model, hub.url))
    partner = await server.partner()
    model.script = [refund(), [asyncio.Event()]]
    async with partner.start("bot", "Refund 7.", "r"):
        await until(lambda: len(model.requests) == 2)
    await server.stop()
    rename_steps(monkeypatch)
    model.script = [refund(), "Done."]
    await server.restart()
    result = await partner.call("bot", "Refund 7.", "r")
    assert (result["errorCode"], len(hub.called("refund")), len(model.requests)) == ("EXECUTION_FAILED", 1, 2)
    assert "answer/turn/1/tool/1 sent a write" in (await server.record(result["runId"])).ended.payload["detail"]


@pytest.mark.parametrize(("renamed", "status", "refunds"), [("nothing", "COMPLETED", "12"), ("b", "FAILED", "2")])
async def test_a_new_write_waits_for_the_recorded_write_of_a_later_branch(
    serve, model, hub, monkeypatch, renamed, status, refunds
):
    agents = [model.agent(name, skills=["desk"]) for name in "ab"]
    teams = [{"name": "pair", "agents": ["a", "b"], "strategy": "broadcast"}]
    server = await serve(desk(model, hub.url, *agents, teams=teams))
    partner = await server.partner()
    model.default = lambda body: (
        refund("2") if (body["model"], len(body["messages"])) == ("b", 1) else [asyncio.Event()]
    )
    async with partner.start("pair", "Refund.", "r"):
        await until(lambda: len(model.requests) == 3)
    await server.stop()
    rename_steps(monkeypatch, lambda step: step.endswith(renamed))
    model.default = lambda body: refund({"a": "1", "b": "2"}[body["model"]]) if len(body["messages"]) == 1 else "Done."
    await server.restart()
    assert (await partner.call("pair", "Refund.", "r"))["status"] == status
    assert "".join(sorted(call["order"] for call in hub.called("refund"))) == refunds


async def test_a_stricter_check_applies_to_new_calls_and_leaves_recorded_ones_alone(serve, model, hub, monkeypatch):
    server = await serve(desk(model, hub.url))
    partner = await server.partner()
    model.script = [refund("1"), [asyncio.Event()]]
    async with partner.start("bot", "Refund.", "r"):
        await until(lambda: len(model.requests) == 2)
    await server.stop()
    with monkeypatch.context() as stricter:
        stricter.setattr(ArgumentChecker, "problems", lambda *_: "no longer allowed")
        model.script = [refund("2"), "Done."]
        await server.restart()
        result = await partner.call("bot", "Refund.", "r")
        assert (await cli(server, "replay", result["runId"])).status == 0
    assert (result["answer"], hub.called("refund")) == ("Done.", [{"order": "1"}])
    assert outcomes(await server.record(result["runId"]))["answer/turn/2/tool/1"] == ["error"]
    assert (await cli(server, "replay", result["runId"])).status == 0  # also once the check is lenient again


async def test_stored_definitions_are_not_judged_by_a_stricter_validator(serve, model, monkeypatch):
    server = await serve(offering(model.agent()))
    partner = await server.partner()
    model.script = [[asyncio.Event()]]
    async with partner.start("bot", "hi", "r"):
        await until(lambda: model.requests)
    await server.stop()
    monkeypatch.setattr("agentlog.catalog.fields.NAME_BYTES", 2)
    await server.restart(None)
    result = await partner.call("bot", "hi", "r")
    assert result["answer"] == "re: hi"
    assert (await cli(server, "replay", result["runId"])).status == 0


async def test_what_a_newer_version_wrote_is_refused_by_name(serve, model, hub, monkeypatch):
    model.script, hub.script = [look(), "Done."], [text("paid")]
    with monkeypatch.context() as newer:
        newer.setitem(RULES, "memory", 99)
        server = await serve(desk(model, hub.url))
        run_id = (await (await server.partner()).call("bot"))["runId"]
    ran = await cli(server, "replay", run_id)
    assert ran.status == 2 and "version 99 of the rule 'memory': upgrade agentlog" in ran.err

    await server.engine.store.record(run_id, EventType("run.recovered", 7), {}, {})
    ran = await cli(server, "trace", run_id)
    assert ran.status == 2 and "is run.recovered version 7, which this agentlog cannot read" in ran.err


def test_every_older_version_of_every_event_type_has_its_upcaster():
    modules = (audit, catalog, history, hubs, runs, sessions)
    types = {value for module in modules for value in vars(module).values() if isinstance(value, EventType)}
    assert set(upcasting.UPCASTERS) == {(t.name, version) for t in types for version in range(1, t.version)}
