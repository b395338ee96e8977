"""A fork or a case of unchanged code goes the way that its recorded run went."""

import pytest

from agentlog.audit.fork import Changes, start_fork
from agentlog.audit.source import Source
from tests.audit.support import cli
from tests.python.support import ended, replayed

STEPS = """
gate = asyncio.Event()

@step(risk="read")
async def look(what):
    if what == "late":
        await gate.wait()
    return what

@step
async def book(what):
    calls.append(what)
    return f"booked {what}"

async def first_of(*branches):
    tasks = [asyncio.create_task(branch) for branch in branches]
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    return done.pop().result()

async def handle(run):
    answer = await book(await choose(run))
    await run.sleep(0)
    return answer
"""
CHOICES = {
    "order of arrival": """
async def choose(run):
    seen = []
    async def note(what):
        seen.append(await look(what))
        gate.set()
    await asyncio.gather(note("late"), note("early"))
    return seen
""",
    "deadline": """
async def choose(run):
    async def both():
        return [await look("a"), (await run.now()).year]
    return await first_of(run.sleep(600), both())
""",
    "loser that is asked for again": """
async def choose(run):
    winner = await first_of(look("late"), look("early"))
    gate.set()
    return [winner, await look("late")]
""",
}


@pytest.fixture(params=CHOICES)
async def recorded(request, serve, code):
    agent = code(STEPS + CHOICES[request.param])
    server = await serve(agent.config)
    result = await (await server.partner()).call("bot", "go")
    return agent, server, await server.record(result["runId"])


async def test_a_fork_reuses_the_write_that_follows_concurrent_steps(recorded):
    agent, server, parent = recorded
    source = await Source.stored(server.engine.store, parent.id)
    fork = await ended(server, await start_fork(server.engine, source, Changes(at=list(parent.steps)[-1]), "ann"))
    assert (fork.code, fork.answer) == (None, parent.answer)
    assert len(agent.module().calls) == 1
    assert (await replayed(server, fork.id, "--config", agent.file))["verdict"] == "identical"


async def test_a_case_with_concurrent_steps_is_the_same(recorded):
    agent, server, _ = recorded
    ran = await cli(server, "eval", "--config", agent.file, "--json")
    assert ran.json["counts"]["same"] == 1, ran.json


async def test_a_fork_that_is_stopped_ends_though_a_question_waits_behind_another_step(serve, code):
    source = """
        booked, looked = asyncio.Event(), asyncio.Event()

        @step(risk="read")
        async def look(what):
            if what == "b":
                await booked.wait()
                looked.set()
            return what

        @step
        async def book(what):
            calls.append(what)

        async def inner(run):
            if not looked.is_set():  # it comes last in the parent, and ends at once in the fork
                await looked.wait()
                await asyncio.sleep(0.02)
            return "asked"

        async def handle(run):
            async def branch():
                for _ in range(3):
                    await look("a")
                await book(run.message)
                booked.set()
            await asyncio.gather(branch(), look("b"), run.ask("inner", "q"))
            await run.sleep(0)
            return "done"
    """
    agent = code(source, {"name": "inner", "kind": "python", "function": "MODULE:inner"}, bot={"uses": ["inner"]})
    server = await serve(agent.config)
    parent = await Source.stored(server.engine.store, (await (await server.partner()).call("bot", "1"))["runId"])
    changes = Changes(at=list(parent.record.steps)[-1], prompt="2")
    fork = await ended(server, await start_fork(server.engine, parent, changes, "ann"))
    assert (fork.code, agent.module().calls) == ("EXECUTION_FAILED", ["1"])
