"""One app offers more streams than a node can carry, while another makes echo calls."""

import asyncio
import itertools
import time
from concurrent.futures import ProcessPoolExecutor

import uvloop

from tools.benchmarks.crowd import Crowd, client, echo_waits, two_apps
from tools.benchmarks.harness import MCP, Bench
from tools.benchmarks.load import mcp_session
from tools.benchmarks.processes import Process

OFFERED, ARRIVAL_SECONDS = 5000, 5
SHORTEST, LONGEST = 200, 600  # words in an answer, which take 5 to 15 s


def run(bench: Bench) -> None:
    with bench.model() as model, bench.agentlog(two_apps(model)) as server:
        uvloop.run(overload(bench, server, 60 if bench.full else 2 * bench.seconds))


async def overload(bench: Bench, server: Process, seconds: int) -> None:
    url, running, memory = server.url + MCP, [], []

    async def caller(n: int) -> None:
        await asyncio.sleep(n / OFFERED * ARRIVAL_SECONDS)
        for turn in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
            await crowd.call(f"{n}-{turn}", SHORTEST + n * 37 % (LONGEST - SHORTEST), end)

    # The other app has a process of its own, so that it does not wait behind this one's streams.
    with ProcessPoolExecutor(1) as pool:
        probe = pool.submit(echo_waits, url, ARRIVAL_SECONDS + seconds)
        async with client() as http:
            crowd, end = Crowd(http, url, mcp_session(url)), time.monotonic() + ARRIVAL_SECONDS + seconds
            callers = asyncio.gather(*map(caller, range(OFFERED)))
            await asyncio.sleep(ARRIVAL_SECONDS)
            while time.monotonic() < end or len(memory) < 2:
                running.append(crowd.streaming)
                memory.append(server.memory_mb())
                await asyncio.sleep(0.25)
            await callers
        waits, failed = probe.result()
    p99, outcomes = waits[int(len(waits) * 0.99)], crowd.outcomes
    halfway, peak = max(memory[: len(memory) // 2]), server.memory_mb("VmHWM")
    bench.report(
        f"One app offers {OFFERED:,} streams of 40 tokens a second for {seconds} s",
        f"{min(running):,} to {max(running):,} at once; {outcomes['completed']:,} completed, "
        f"{outcomes['broken']} broken, {outcomes['refused']:,} refusals",
        "At least 1,000 throughout, none broken",
        min(running) >= 1000 and not outcomes["broken"],
    )
    bench.report(
        "Another app's echo calls meanwhile",
        f"p50 {waits[len(waits) // 2]:.0f} ms, p99 {p99:.0f} ms, {failed} of {len(waits):,} failed",
        "p99 under 250 ms, none failed",
        p99 < 250 and not failed,
    )
    bench.report(
        "The node's memory meanwhile",
        f"{halfway:.0f} MB halfway, {peak:.0f} MB at most",
        "Within a tenth, and under 500 MB",
        peak < min(500, 1.1 * halfway),
    )
