"""Many runs streaming at once, and many listeners on one run."""

import asyncio
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime

import aiohttp
import orjson
import uvloop

from tools.benchmarks.crowd import client
from tools.benchmarks.harness import ECHO, MCP, Bench, offering
from tools.benchmarks.load import mcp_session
from tools.benchmarks.processes import Process
from tools.benchmarks.scenarios.scale import get, median_seconds

RUNS, WORDS, PAUSE = 5000, 10, 2
ARRIVALS = 500  # new runs a second
LISTENERS = 500
OPERATOR = {"Authorization": "Bearer bench-token-for-timing"}


def run(bench: Bench) -> None:
    with bench.model() as model:
        config = offering(
            ECHO | {"kind": "openai", "base_url": f"{model.url}/v1", "model": "slow", "starts_in_reasoning": False}
        )
        for scenario in (many_runs, many_listeners):
            with bench.agentlog(config, "--token", "bench-token-for-timing") as server:
                uvloop.run(scenario(bench, server))


def health_waits(server: Process, seconds: float) -> list[float]:
    waits, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        waits.append(median_seconds(lambda: get(server, "/health"), 1) * 1000)
        time.sleep(0.02)
    return waits


async def many_runs(bench: Bench, server: Process) -> None:
    headers, idle_mb, streaming, most = mcp_session(server.url + MCP), server.memory_mb(), 0, 0

    async def call(http: aiohttp.ClientSession, n: int) -> bool:
        nonlocal streaming, most
        await asyncio.sleep(n / ARRIVALS)
        arguments = {"requestId": str(n), "message": f"{WORDS} {PAUSE}"}
        params = {"name": "agent_echo", "arguments": arguments, "_meta": {"progressToken": n}}
        body = {"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": params}
        async with http.post(server.url + MCP, json=body, headers=headers) as response:
            streaming += 1
            most = max(most, streaming)
            text = await response.text()
            streaming -= 1
        return f'"answer":"{"word " * WORDS}"' in text

    # The probe has a process of its own, so that it does not wait behind this one's 5,000 streams.
    with ProcessPoolExecutor(1) as pool:
        probe = pool.submit(health_waits, server, WORDS * PAUSE + RUNS / ARRIVALS)
        async with client() as http:
            answered = await asyncio.gather(*(call(http, n) for n in range(RUNS)))
        waits = probe.result()
    dropped, each_kb = RUNS - sum(answered), (server.memory_mb("VmHWM") - idle_mb) * 1024 / RUNS
    p99 = sorted(waits)[int(len(waits) * 0.99)]
    bench.report(
        f"{most:,} runs streaming at once, a word every {PAUSE} s, {ARRIVALS} starting a second",
        f"{dropped} dropped, {each_kb:.0f} KB each, `/health` p99 {p99:.0f} ms and at worst {max(waits):.0f} ms",
        "None dropped, under 100 KB, p99 under 100 ms",
        most == RUNS and not dropped and each_kb < 100 and p99 < 100,
    )


async def many_listeners(bench: Bench, server: Process) -> None:
    """The delay is from the time in the event, which is taken before its commit, to its arrival."""

    async def listen(http: aiohttp.ClientSession, path: str) -> list[tuple[float, bytes]]:
        async with http.get(server.url + path, headers=OPERATOR, raise_for_status=True) as response:
            return [(time.time(), line) async for line in response.content if line.startswith(b"data:")]

    async with client() as http:
        body, headers = {"type": "run", "prompt": "20 0.3"}, OPERATOR | {"Prefer": "respond-async"}
        async with http.post(f"{server.url}/run", json=body, headers=headers) as response:
            path = f"/runs/{(await response.json())['run_id']}/events"
        connected = time.time() + 1
        heard = await asyncio.gather(*(listen(http, path) for _ in range(LISTENERS)))
    assert len({tuple(line for _, line in lines) for lines in heard}) == 1, "the listeners heard different things"
    times = [datetime.fromisoformat(orjson.loads(line[5:])["at"]).timestamp() for _, line in heard[0]]
    delays = [arrived - at for lines in heard for (arrived, _), at in zip(lines, times, strict=True) if at > connected]
    worst = max(delays) * 1000
    bench.report(
        f"{LISTENERS} listeners on one run", f"The latest arrival took {worst:.0f} ms", "Within 100 ms", worst < 100
    )
