"""Code that would get a wrong result, or hold up the server, if nothing stopped it."""

import pytest

from agentlog import limits
from tests.audit.support import WITH_TOKENS, cli
from tests.python.support import replayed
from tests.support.model import DONE, chunk


async def failure_of(server):
    result = await (await server.partner()).call("bot")
    assert result["status"] == "FAILED"
    return (await server.record(result["runId"])).ended.payload["detail"]


async def test_a_step_cannot_say_what_a_recovery_would_leave_out_of_the_answer(serve, code):
    agent = code("""
        async def handle(run):
            @step(risk="read")
            async def begin() -> None:
                run.say("Do not ")

            await begin()
            run.say("pay.")
    """)
    assert "run.say cannot be called inside step answer/begin/1" in await failure_of(await serve(agent.config))


async def test_a_plain_step_that_is_defined_too_late_says_what_to_do(serve, code, monkeypatch):
    monkeypatch.setattr("agentlog.engine.python.portals.is_needed", False)
    agent = code("async def handle(run):\n    return step(lambda: 'late')()")
    assert "define it when the agent's module is imported" in await failure_of(await serve(agent.config))


@pytest.mark.parametrize("lines", ["map(str, range(3))", "{'files': [io.StringIO('a')]}"])
async def test_a_step_is_not_given_an_iterator_that_recording_has_used_up(serve, code, lines):
    agent = code(f"""
        import io

        @step
        async def upload(lines) -> str:
            calls.append(lines)
            return "uploaded"

        async def handle(run):
            return await upload({lines})
    """)
    assert "can be read only once" in await failure_of(await serve(agent.config))
    assert agent.module().calls == []


@pytest.mark.parametrize("call", ["now()", "sleep(0)", "ask('other', 'hi')"])
async def test_a_loop_of_steps_that_never_wait_meets_its_timeout(serve, code, call):
    source = f"async def handle(run):\n    while True:\n        await run.{call}"
    agent = code(source, {"name": "other", "kind": "echo"}, bot={"timeout": 0.05, "uses": ["other"]})
    assert "timed out" in await failure_of(await serve(agent.config))


async def test_a_run_takes_only_so_many_steps(serve, code, monkeypatch):
    monkeypatch.setattr(limits, "RUN_STEPS", 20)
    agent = code("async def handle(run):\n    while True:\n        await run.now()")
    server = await serve(agent.config)
    result = await (await server.partner()).call("bot")
    assert (result["errorCode"], len((await server.record(result["runId"])).steps)) == ("BUDGET_EXCEEDED", 20)
    assert (await replayed(server, result["runId"], "--config", agent.file))["verdict"] == "identical"


async def test_the_limit_on_a_runs_replies_holds_across_its_pauses(serve, code, monkeypatch):
    monkeypatch.setattr(limits, "RUN_CHARS", 1500)
    monkeypatch.setattr("agentlog.engine.python.run.SHORT_SLEEP_SECONDS", 0)
    agent = code("""
        @step(risk="read")
        async def page() -> str:
            return "x" * 1000

        async def handle(run):
            for _ in range(2):
                await page()
                await run.sleep(0.05)
            return "done"
    """)
    assert "over 1500 characters" in await failure_of(await serve(agent.config))


async def test_a_team_whose_last_reply_is_cut_does_not_answer_with_an_earlier_one(serve, code, model):
    agent = code(
        "async def handle(run):\n    return await run.ask('pair', 'hi')",
        {"name": "drafter", "kind": "echo"},
        model.agent("editor"),
        bot={"uses": ["pair"]},
        teams=[{"name": "pair", "agents": ["drafter", "editor"], "strategy": "sequential"}],
    )
    model.script = [[chunk("The refund is"), chunk(finish="length"), DONE]]
    assert "StepFailed" in await failure_of(await serve(agent.config))


async def test_the_last_of_hundreds_of_requests_that_each_extend_the_one_before_can_be_shown(serve, code):
    agent = code("""
        import httpx2

        async def handle(run):
            transport, messages = httpx2.MockTransport(lambda request: httpx2.Response(200, json={})), []
            async with agentlog.http_client(transport=transport) as client:
                for n in range(250):
                    messages.append({"role": "user", "content": str(n)})
                    await client.post("http://127.0.0.1/chat/completions", json={"model": "m", "messages": messages})
            return "done"
    """)
    server = await serve(agent.config, **WITH_TOKENS)
    result = await (await server.partner()).call("bot")
    shown = await cli(server, "trace", result["runId"], "--step", "answer/model/250")
    assert "exactly as sent" in shown.out and "249" in shown.out
