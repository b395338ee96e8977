"""Runs with many steps or large arguments, whose cost must grow no faster than they do."""

import time

from agentlog.log.references import digest_of
from agentlog.projections.requests import exact_request
from tests.python.support import replayed

STEPS = """
    @step(risk="read")
    async def look(n: int) -> int:
        return n
"""


async def test_a_thousand_steps_at_once_are_given_up_and_replayed_in_about_the_time_of_running_them(serve, code):
    agent = code(f"""{STEPS}
    async def handle(run):
        tasks = [asyncio.ensure_future(look(n)) for n in range(1000)]
        await asyncio.sleep(0)
        if run.message == "give up":
            for task in tasks:
                task.cancel()
        return str(len(await asyncio.gather(*tasks, return_exceptions=True)))
    """)
    server = await serve(agent.config)
    partner, began = await server.partner(), time.process_time()
    whole = await partner.call("bot", "wait")
    ran = time.process_time() - began
    assert (await replayed(server, whole["runId"]))["verdict"] == "identical"
    assert (await partner.call("bot", "give up"))["answer"] == whole["answer"] == "1000"
    assert time.process_time() - began < 10 * ran


async def test_arguments_that_repeat_or_extend_those_of_the_last_call_are_stored_once(serve, code):
    agent = code("""
        @step(risk="read")
        async def think_about_it_under_a_name_that_is_long_enough_to_be_referred_to(rules: str, said: list) -> int:
            return len(said)

        async def handle(run):
            said = []
            for n in range(52):
                said.append({"content": f"turn {n:02}. " * 100})
                await think_about_it_under_a_name_that_is_long_enough_to_be_referred_to("Be brief. " * 200, said)
            return "done"
    """)
    server = await serve(agent.config)
    run_id = (await (await server.partner()).call("bot"))["runId"]
    record = await server.record(run_id)
    attempts = [attempts[-1] for attempts in record.steps.values()][1:]
    stored = [attempt.started.payload["request"] for attempt in attempts]
    assert [n for n, each in enumerate(stored) if "Be brief" in str(each) or "turn 00" in str(each)] == [0, 50]
    assert all(each["function"].endswith("referred_to") for each in stored)
    for attempt in attempts:
        assert digest_of(exact_request(record, attempt, {})) == attempt.started.payload["digest"]
    assert (await replayed(server, run_id))["verdict"] == "identical"
