"""The python agents that the benchmarks serve."""

import asyncio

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


async def many_steps(run: agentlog.Run) -> str:
    """Its message is how many steps it takes, and then `at once` or `in turn`."""
    steps, how = run.message.split(maxsplit=1)
    calls = map(count, range(int(steps)))
    results = await asyncio.gather(*calls) if how == "at once" else [await call for call in calls]
    return f"counted {results[-1]}"


@agentlog.step
async def reverse(rows: list[dict]) -> list[dict]:
    return rows[::-1]


async def large_steps(run: agentlog.Run) -> str:
    """Its message is how many rows each of its steps takes and returns. A row has about 70 bytes."""
    rows = [
        {"sku": f"sku-{n:06}", "count": n, "price": n / 2, "tags": ["red", "large"]} for n in range(int(run.message))
    ]
    for _ in range(STEPS):
        rows = await reverse(rows)
    return f"counted {len(rows)}"
