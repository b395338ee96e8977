"""The python agents that the benchmarks serve."""

import agentlog

STEPS = 10


@agentlog.step
async def count(n: int) -> int:
    return n + 1


async def ten_steps(run: agentlog.Run) -> str:
    n = 0
    for _ in range(STEPS):
        n = await count(n)
    return f"{run.message} counted {n}"


async def sleeper(run: agentlog.Run) -> str:
    """Its message is the time, in seconds since 1970, until which it sleeps."""
    await run.sleep(max(0.0, float(run.message) - (await run.now()).timestamp()))
    return "woke"
