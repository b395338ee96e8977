"""A python agent among the others: its tools, what it uses, its conversation, its waits, and where it is defined."""

import asyncio
import gc
import re
from functools import partial

import pytest
import yaml

from agentlog.catalog.config import parse_config
from agentlog.catalog.problems import Invalid
from agentlog.errors import UserError
from agentlog.log.event import HOUR, now
from tests.audit.support import WITH_TOKENS, cli, export, files_holding
from tests.hubs.support import calls, desk, text
from tests.memory.support import Conversation
from tests.python.support import ended, replayed
from tests.support.admin import Admin
from tests.support.partner import frames
from tests.support.waiting import until
from tests.team.support import Api


async def test_it_asks_agents_and_teams_calls_tools_and_streams_its_answer(serve, code, model, hub):
    source = """
        async def handle(run):
            said = await asyncio.gather(run.ask("clerk", "a"), run.ask("pair", "b"), run.tool("look", order="7"))
            for attempt in (run.tool("refund", order=7), run.tool("look", {"order": "8"}), run.ask("other", "c")):
                try:
                    await attempt
                except (agentlog.StepFailed, LookupError) as error:
                    said.append(str(error)[:20])
            run.say("First, ")
            await run.sleep(0.3)
            run.say("the rest.")
            return f"{run.app_id} {run.company_id} {run.request_id} {said}"
    """
    others = model.agent("clerk"), {"name": "other", "kind": "echo"}
    teams = [{"name": "pair", "agents": ["clerk", "other"], "strategy": "sequential"}]
    bot = {"skills": ["desk"], "uses": ["clerk", "pair"]}
    agent = code(source, *others, bot=bot, make=partial(desk, model, hub.url), teams=teams)
    model.default, hub.script = "Yes.", [text("paid"), text("no such order", isError=True)]
    server = await serve(agent.config, **WITH_TOKENS)
    async with (await server.partner()).start("bot", "hi", "r", token=1) as response:
        *progress, result = [frame.json for frame in await frames(response) if frame.data]
    result = result["result"]["structuredContent"]
    assert result["answer"].startswith("acme-server acme r ['Yes.', ")
    assert result["answer"].endswith("""'paid', 'the arguments do not', 'no such order', "agent 'bot' does not"]""")
    assert [note["params"]["message"] for note in progress][:2] == ["accepted", "First, "]
    assert [requirement["mcpHubId"] for requirement in result["authorizationRequirements"]] == ["pos"]
    assert (await replayed(server, result["runId"], "--config", agent.file))["verdict"] == "identical"
    meta = (await Api(server, "admin-token").result(result["runId"])).body["meta"]
    assert meta["usage"]["agents"]["clerk"]["total_tokens"] == 30

    await server.change("agents", agent_id(server, "other"), enabled=False)
    assert (await (await server.partner()).call("bot"))["errorCode"] == "AGENT_NOT_AVAILABLE"


def agent_id(server, name):
    return server.engine.catalog.named[name].id


async def test_what_it_uses_is_under_the_rules_for_hubs_and_the_runs_budget(serve, code, model, hub):
    source = "async def handle(run):\n    while True:\n        await run.ask('clerk', 'again')"
    make = partial(desk, model, hub.url, coordinator={"budget": {"max_calls": 3}})
    config = code(source, model.agent("clerk", skills=["desk"]), bot={"uses": ["clerk"]}, make=make).config
    for company in config["companies"]:
        company["agents"] = ["bot"]
    result = await (await (await serve(config)).partner()).call("bot")
    assert (result["errorCode"], len(model.requests)) == ("BUDGET_EXCEEDED", 2)
    assert [requirement["mcpHubId"] for requirement in result["authorizationRequirements"]] == ["pos"]
    config["hubs"][0] |= {"auth": "bearer", "token": "one-identity-for-all"}
    with pytest.raises(Invalid, match="would act as one identity"):
        parse_config(config)


async def test_a_skills_tool_may_be_a_function_that_any_model_calls(serve, code, model):
    source = '''
        from datetime import date

        async def handle(run):
            return await run.tool("book", day="2027-03-01")

        @step
        def book(day: date, seats: int = 1) -> str:
            """Book a table."""
            calls.append((day, agentlog.idempotency_key()))
            return f"booked on a {day:%A}, {8 // seats} each"
    '''
    skills = [{"id": "tables", "published": True, "tools": [{"function": "MODULE:book"}]}]
    agent = code(source, model.agent("host", skills=["tables"]), bot={"skills": ["tables"]}, skills=skills)
    server = await serve(agent.config, **WITH_TOKENS)
    partner = await server.partner()
    assert (await partner.call("bot"))["answer"] == "booked on a Monday, 8 each"
    (found,) = (await Api(server, "admin-token").get("/runs?tool=book&q=2027-03-01"))["runs"]
    assert found["match"]["where"] == "arguments"
    model.script = [calls(("book", {"day": "2027-03-02", "seats": 0}), ("book", {"seats": 2})), "Sorry."]
    result = await partner.call("host")
    (tool,) = model.requests[0]["tools"]
    assert (tool["function"]["description"], tool["function"]["parameters"]["required"]) == ("Book a table.", ["day"])
    failed, refused = (message["content"] for message in model.requests[1]["messages"][-2:])
    assert failed.startswith("Error: ZeroDivisionError") and "\n" not in failed and "'day' is a required" in refused
    assert len({key for _, key in agent.module().calls}) == 2
    assert (await replayed(server, result["runId"]))["verdict"] == "identical"
    for kind, entry in (
        ("skills", {"id": "s", "tools": [{"function": "os:system"}]}),
        ("agents", {"name": "a", "kind": "python", "function": "os:system"}),
    ):
        status, body = await Admin(server).send("POST", kind, entry)
        assert status == 400 and "only in the config file" in body["error"]
    assert (await Admin(server).send("PATCH", "agents/bot", {"function": "os:system"}))[0] == 400


@pytest.mark.sqlite_only
async def test_its_history_is_passed_on_by_reference_and_erased_with_its_turn(serve, code):
    agent = code("""
        @step(risk="read")
        async def count(history):
            return len(history)

        async def handle(run):
            return f"{await count(run.history)} earlier"
    """)
    server = await serve(agent.config, **WITH_TOKENS)
    partner = await server.partner()
    first = await partner.call("bot", "quince")
    second = await partner.call("bot", "medlar", conversationId=first["conversationId"])
    assert second["answer"] == "2 earlier"
    (attempt,) = (await cli(server, "trace", second["runId"], "--step", "answer/count/1", "--json")).json["attempts"]
    assert attempt["exact"] and attempt["request"]["arguments"]["history"][0] == ["user", "quince"]
    await Admin(server).post("erasures", {"run": first["runId"]})
    assert not files_holding(server.location.data_dir, "quince")


@pytest.mark.sqlite_only
async def test_history_inside_longer_texts_is_shown_whole_and_erased_with_its_turn(serve, code, model):
    people = [{"name": "lin", "role": "operator", "token": "a-token-of-lin-that-is-long"}]
    skills = [{"id": "notes", "published": True, "tools": [{"function": "MODULE:note", "risk": "read"}]}]
    agent = code(
        """
        async def note(text: str) -> str:
            return "noted"

        @step
        async def send(text):
            raise TimeoutError

        async def handle(run):
            if run.history:
                told = "\\n".join(f"{role}: {content}" for role, content in run.history)
                await run.ask("panel", told)
                await run.tool("note", text=told)
                await run.approve("send", {"text": told})
                await send(told)
            return "ok"
        """,
        model.agent("clerk"),
        bot={"uses": ["panel"], "skills": ["basic", "notes"]},
        teams=[{"name": "panel", "agents": ["clerk"], "strategy": "broadcast"}],
        people=people,
    )
    agent.config["skills"] += yaml.safe_load(yaml.safe_dump(skills).replace("MODULE", agent.file.stem))
    server, model.default, secret = await serve(agent.config, **WITH_TOKENS), "Fine.", 'I grow "quince"\nand pears'
    partner, lin = await server.partner(), Admin(server, people[0]["token"])
    first = await partner.call("bot", secret)
    calling = asyncio.create_task(partner.call("bot", "Go on.", conversationId=first["conversationId"]))

    async def waiting():
        return (await lin.get("approvals"))["approvals"]

    (approval,), told = await until(waiting), f"user: {secret}\nassistant: ok"
    assert (approval["arguments"]["details"], model.requests[0]["messages"][-1]["content"]) == ({"text": told}, told)
    await lin.post(f"approvals/{approval['id']}", {"decision": "approve"})
    second = await calling
    assert (await lin.get("unknown-outcomes"))["unknown_outcomes"][0]["arguments"]["arguments"] == {"text": told}
    assert (await replayed(server, second["runId"]))["verdict"] == "identical"
    for step in (await server.record(second["runId"])).steps:
        attempts = (await cli(server, "trace", second["runId"], "--step", step, "--json")).json["attempts"]
        assert all(attempt["exact"] for attempt in attempts), step
    await Admin(server).post("erasures", {"run": first["runId"]})
    assert not files_holding(server.location.data_dir, "quince")
    assert "[erased]" in str(await lin.get("unknown-outcomes"))


async def test_history_that_was_rewritten_is_reported_by_an_erasure(serve, code):
    agent = code("""
        import json

        @step(risk="read")
        async def count(text):
            return len(text)

        async def handle(run):
            return str(await count(json.dumps(run.history)))
    """)
    server = await serve(agent.config, **WITH_TOKENS)
    partner = await server.partner()
    first = await partner.call("bot", "I grow quinces in Malmö")
    await partner.call("bot", "Go on.", conversationId=first["conversationId"])
    plan = (await cli(server, "erase", first["runId"], "--dry-run", "--json", "--token", "admin-token")).json
    assert [turn["quotes"] for turn in plan["later_turns"]] == [True]


async def test_a_long_sleep_leaves_memory_and_an_approval_is_waited_for(serve, code, monkeypatch):
    people = [{"name": "lin", "role": "operator", "token": "a-token-of-lin-that-is-long"}]
    agent = code(
        """
        @step
        async def note(what):
            calls.append(what)

        async def handle(run):
            await note("before")
            await asyncio.gather(run.sleep(3600), note("beside"))
            decision = await run.approve("refund", {"amount": 5000})
            await note("after")
            return f"{bool(decision)} {decision.reason} {decision.by}"
        """,
        people=people,
    )
    monkeypatch.setattr("agentlog.runtime.jobs.WAITS_SECONDS", 0.02)
    server = await serve(agent.config, **WITH_TOKENS)
    run_id = await Api(server, "admin-token").start()

    async def is_paused():
        return (await server.record(run_id)).paused

    await until(is_paused)
    await until(lambda: not server.engine.driver.tasks)
    assert (await replayed(server, run_id))["verdict"] == "identical"
    await server.restart()
    for module in ("waits", "run"):
        monkeypatch.setattr(f"agentlog.engine.{module}.now", lambda: now() + HOUR)
    lin = Admin(server, people[0]["token"])

    async def waiting():
        return (await lin.get("approvals"))["approvals"]

    (approval,) = await until(waiting)
    assert approval["arguments"] == {"what": "refund", "details": {"amount": 5000}}
    await lin.post(f"approvals/{approval['id']}", {"decision": "reject", "reason": "too much"})
    assert (await ended(server, run_id)).answer.startswith("False too much ")
    assert agent.module().calls == ["before", "beside", "after"]
    assert (await replayed(server, run_id))["verdict"] == "identical"
    forged = {"at": approval["step"].removesuffix("/approval"), "result": '[true, "", "person:lin"]'}
    status, answer = await Admin(server).send("POST", f"runs/{run_id}/forks", forged | {"allow_writes": True})
    assert (status, "only a person" in str(answer)) == (400, True)


async def test_a_cancellation_ends_a_short_sleep(serve, code):
    server = await serve(code("async def handle(run):\n    await run.sleep(4.9)").config, **WITH_TOKENS)
    api = Api(server, "admin-token")
    run_id = await api.start()

    async def is_asleep():
        return [name for name in (await server.record(run_id)).steps if name.endswith("/sleep/1")]

    (sleep,) = await until(is_asleep)
    await api.send("POST", f"/runs/{run_id}/cancel")
    record = await ended(server, run_id)
    assert (record.status, record.steps[sleep][-1].reason) == ("cancelled", "stopped")


async def test_a_race_that_a_long_sleep_lost_replays(serve, code):
    source = """
        async def handle(run):
            decision, deadline = map(asyncio.ensure_future, (run.approve("refund"), run.sleep(3600)))
            await asyncio.wait([decision, deadline], return_when=asyncio.FIRST_COMPLETED)
            deadline.cancel()
            return str(decision.result().approved)
    """
    lin = {"name": "lin", "role": "operator", "token": "a-token-of-lin-that-is-long"}
    server = await serve(code(source, people=[lin]).config, **WITH_TOKENS)
    run_id, admin = await Api(server, "admin-token").start(), Admin(server, lin["token"])

    async def is_paused():
        return (await server.record(run_id)).paused

    await until(is_paused)
    (approval,) = (await admin.get("approvals"))["approvals"]
    await admin.post(f"approvals/{approval['id']}", {"decision": "approve"})
    assert (await ended(server, run_id)).answer == "True"
    assert (await replayed(server, run_id))["verdict"] == "identical"


async def test_an_answer_that_differs_from_what_was_said_is_streamed_from_its_start(serve, code):
    source = """
        async def handle(run):
            run.say("Let me see. ")
            await run.sleep(0.05)
            return "It is forty-two, of course."
    """
    server = await serve(code(source).config)
    async with (await server.partner()).start("bot", token=1) as response:
        *_, last, result = [frame.json for frame in await frames(response) if frame.data]
    result, last = result["result"]["structuredContent"], last["params"]
    assert (last["message"], last["_meta"]["agentlog/progress"]["offset"]) == (result["answer"], 0)
    assert "does not begin with what it streamed" in (await cli(server, "trace", result["runId"])).out


FUNCTION_TOOL = """
    async def look(order: str = "") -> str:
        calls.append(order)
        return "paid"

    async def handle(run):
        return "fine"
"""
LOOKING = [{"id": "desk", "published": True, "tools": [{"function": "MODULE:look"}]}]


async def test_a_chat_stream_holds_back_what_a_model_says_before_it_calls_a_function(serve, code, model):
    server = await serve(code(FUNCTION_TOOL, model.agent("host", skills=["desk"]), skills=LOOKING).config)
    model.script = [["Let me see.", 0.05, *calls(("look", {}))], "Paid."]
    body = {"model": "host", "stream": True, "messages": [{"role": "user", "content": "Is it paid?"}]}
    headers = {"Authorization": "Bearer acme-server:acme-server-secret"}
    async with server.http.post(f"{server.url}/v1/chat/completions", json=body, headers=headers) as response:
        *chunks, done = await frames(response)
    assert done.data == "[DONE]"
    assert "".join(each.json["choices"][0]["delta"].get("content", "") for each in chunks) == "Paid."


async def test_an_export_cannot_have_a_tool_called_as_its_agent(serve, code, tmp_path, monkeypatch):
    agent = code(FUNCTION_TOOL, bot={"name": "forged", "function": "MODULE:look"})
    server = await serve(agent.config, **WITH_TOKENS)
    file = await export(server, (await (await server.partner()).call("forged"))["runId"], tmp_path)
    module, config = agent.module(), tmp_path / "mine.yaml"
    config.write_text(yaml.safe_dump({"skills": LOOKING}).replace("MODULE", module.__name__))
    monkeypatch.setattr("agentlog.catalog.functions._loaded", {})
    module.calls.clear()
    ran = await cli(None, "replay", file, "--config", config)
    assert (ran.status, module.calls) == (2, []) and "is not loaded" in ran.err


@pytest.mark.parametrize(
    ("source", "bot", "message"),
    [
        ("import no_such_module", {}, r"cannot import agent_\d+: ModuleNotFoundError.*agent_\d+\.py, line 6\)"),
        ("def handle(:", {}, r"SyntaxError.*line 6"),
        ("", {}, "has no function handle"),
        ("def handle(run): ...", {}, "must be an `async def`"),
        ("async def handle(run): ...", {"uses": ["bot"]}, "leads back to this agent"),
        ("async def handle(run): ...", {"uses": ["nobody"]}, "unknown agent or team 'nobody'"),
        ("", {"function": "agent.py"}, "must be module:function"),
    ],
)
async def test_a_mistake_is_a_config_error_with_its_place(code, source, bot, message):
    file = code(source, bot=bot).file
    ran = await cli(None, "check", "--config", file)
    assert ran.status == 2 and re.search(rf"{file.name}:\d+: agents\[0\]\..*{message}", ran.err), ran.err


async def test_a_sleeping_run_is_freed_without_the_garbage_collector(serve, code, monkeypatch):
    monkeypatch.setattr("agentlog.engine.python.portals.is_needed", False)  # greenback makes cycles of its own
    source = """
        import weakref

        async def handle(run):
            calls.append(weakref.ref(run._workflow))
            await run.sleep(3600)
    """
    agent = code(source)
    server = await serve(agent.config)
    gc.disable()
    try:
        async with (await server.partner()).start("bot"):
            await until(lambda: agent.module().calls and agent.module().calls[0]() is None)
    finally:
        gc.enable()


async def test_a_turn_that_passes_its_history_on_is_evaluated_forked_and_exported(serve, code, model, tmp_path):
    agent = code(
        """
        async def handle(run):
            return await run.ask("clerk", " / ".join([*(turn.content for turn in run.history), run.message]))
        """,
        model.agent("clerk"),
        bot={"uses": ["clerk"]},
    )
    server = await serve(agent.config, **WITH_TOKENS)
    talk, model.default = await Conversation.begin(server), "That is good to know."
    for message in ("I grow quinces and pears.", "Yes", "I grow quinces and pears."):
        await talk.say(message)
    await talk.check_the_record(model, tmp_path)
    report = (await cli(server, "eval", "--config", agent.file, "--json")).json
    assert (report["counts"]["same"], report["spent"]["model_calls"]) == (3, 0)
    await Admin(server).send("POST", f"runs/{talk.runs[-1]}/forks", {"at": "answer/ask/1/answer"})
    await until(lambda: len(model.requests) == 4)
    assert model.requests[3] == model.requests[2]


@pytest.mark.parametrize("is_a_tool", [False, True])
async def test_a_start_without_the_code_is_refused_while_a_run_is_unfinished(serve, code, model, is_a_tool):
    agent = code(FUNCTION_TOOL, model.agent("host", skills=["desk"]), skills=LOOKING if is_a_tool else [{"id": "desk"}],
                 bot={"enabled": not is_a_tool})  # fmt: skip
    config = agent.config | {"server": {"drain_seconds": 0}}
    server, release = await serve(config), model.hold()
    api = Api(server, server.location.admin_token())
    run_id = await api.start(agents=["host"])
    await until(lambda: model.open)
    with pytest.raises(UserError, match=f":{'look' if is_a_tool else 'handle'} would fail"):
        await server.restart(None)
    release.set()
    await server.start(config)
    assert (await ended(server, run_id)).status == "completed"
    await server.restart(None)


async def test_a_tool_in_a_run_with_no_app_says_what_is_missing(serve, code):
    source = FUNCTION_TOOL.replace('"fine"', 'await run.tool("look")')
    server = await serve(code(source, bot={"skills": ["desk"]}, skills=LOOKING).config)
    status, _, errors = await server.command("run", "hi", "--agents", "bot")
    assert status == 1 and "only a run of an app has tools" in errors
