"""Python runs that were cut short while steps were under way."""

import asyncio

from tests.hubs.support import desk
from tests.python.support import cut_off, replayed

TWO_BRANCHES = """
    @step
    async def ship():
        calls.append("ship")

    @step(risk="read")
    async def look():
        await asyncio.sleep(0.05)

    async def handle(run):
        await ship()
        await asyncio.gather(look(), look())
        return "done"
"""


async def test_neither_a_recovery_nor_a_replay_waits_for_code_to_give_up_what_a_crash_ended(serve, code, monkeypatch):
    monkeypatch.setattr("agentlog.engine.python.workflow.SLACK_SECONDS", 3600)
    agent = code(TWO_BRANCHES)
    server = await serve(agent.config)
    events = await server.events((await (await server.partner()).call("bot"))["runId"])
    assert [event.envelope["step"] for event in events[4:6]] == ["answer/look/1", "answer/look/2"]

    assert (await cut_off(server, events, 6)).answer == "done"
    lost = await cut_off(server, events, 3)  # in the middle of the write
    assert (lost.code, agent.module().calls) == ("OUTCOME_UNKNOWN", ["ship"])
    assert (await replayed(server, lost.id))["verdict"] == "identical"


async def test_a_run_replays_if_a_question_that_was_given_up_had_loaded_a_skills_tools(serve, code, model, hub):
    source = """
        async def handle(run):
            asking = asyncio.create_task(run.ask("clerk", "a"))
            await run.sleep(0)
            while not calls:
                await asyncio.sleep(0.01)
            asking.cancel()
            return "gave up"
    """
    clerk = model.agent("clerk", skills=["desk"])
    agent = code(source, clerk, bot={"uses": ["clerk"]}, make=lambda *agents: desk(model, hub.url, *agents))
    server = await serve(agent.config)
    model.script.append(lambda body: agent.module().calls.append("asked") or [asyncio.Event()])
    result = await (await server.partner()).call("bot")
    assert result["answer"] == "gave up" and "tools/desk" in (await server.record(result["runId"])).steps
    assert (await replayed(server, result["runId"]))["verdict"] == "identical"
