"""Runs with many steps or large arguments, whose cost must grow no faster than they do."""

import time

from tests.python.support import replayed

STEPS = """
    @step(risk="read")
    async def look(n: int) -> int:
        return n
"""


async def test_thousands_of_steps_at_once_are_given_up_and_replayed_in_about_the_time_of_running_them(serve, code):
    agent = code(f"""{STEPS}
    async def handle(run):
        tasks = [asyncio.ensure_future(look(n)) for n in range(2000)]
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
    assert (await partner.call("bot", "give up"))["answer"] == whole["answer"] == "2000"
    assert time.process_time() - began < 10 * ran
