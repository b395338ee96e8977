"""How soon a partner sees a model's words, what a slow answer takes on disk, and how many answers a core carries."""

import asyncio
import re
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from statistics import median

import uvloop

from tools.benchmarks.crowd import Crowd, client, echo_waits, two_apps
from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import mcp_session, tool_calls
from tools.benchmarks.processes import Process
from tools.benchmarks.refunds import take_runs

STREAMS, ARRIVAL_SECONDS, SECONDS = 2000, 8, 12
_STAMPS = re.compile(rb'"message":"([\d. ]+)"')


def run(bench: Bench) -> None:
    with bench.model() as model:
        agent = {"kind": "openai", "base_url": f"{model.url}/v1", "starts_in_reasoning": False}
        config = offering(*({"name": name, "id": name, "model": name, **agent} for name in ("clock", "slow")))
        with bench.agentlog(config) as server:
            first, later = uvloop.run(delays(server, 40, 5))
        measured = f"median {median(first):.1f} ms, p99 {p99(first):.1f} ms"
        bench.report("Added to the first token, 40 at once", measured, "Under 10 ms", p99(first) < 10)
        measured = f"median {median(later):.0f} ms, p99 {p99(later):.0f} ms, at worst {max(later):.0f} ms"
        bench.report("Added to later tokens", measured, "At most 250 ms", max(later) <= 250)
        with bench.agentlog(config) as server:
            calls = tool_calls(server.url + MCP, f"480 {15 / 480}", tool="agent_slow")
            runs = uvloop.run(take_runs(replace(calls, expected=f'"answer":"{"word " * 480}"'), 200, 1))
            server.wait_for_index()
        kb = server.disk_kb() / runs
        bench.report("Disk for a 2.4 KB answer streamed over 15 s", f"{kb:.1f} KB", "25 KB", kb <= 25)
        with bench.agentlog(two_apps(model)) as server:
            uvloop.run(carry(bench, server))


def p99(values: list[float]) -> float:
    return sorted(values)[int(len(values) * 0.99)]


async def delays(server: Process, callers: int, each: int, app: str = "bench") -> tuple[list[float], list[float]]:
    """Milliseconds from the model to the partner, for first tokens and for the others. Each token is its own time."""
    headers, first, later = mcp_session(server.url + MCP, app=app), [], []

    async def caller(place: int) -> None:
        await asyncio.sleep(2 * place / callers)
        for n in range(each):
            arguments = {"requestId": f"{place}-{n}", "message": "80"}
            params = {"name": "agent_clock", "arguments": arguments, "_meta": {"progressToken": 1}}
            body, heard = {"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": params}, []
            async with http.post(server.url + MCP, json=body, headers=headers) as response:
                async for line in response.content:
                    stamps = found[1].split() if (found := _STAMPS.search(line)) else ()
                    heard += [(time.time() - float(stamp)) * 1000 for stamp in stamps]
            assert len(heard) == 80, heard
            first.append(heard[0])
            later.extend(heard[1:])

    async with client() as http:
        await asyncio.gather(*map(caller, range(callers)))
    return first, later


async def carry(bench: Bench, server: Process) -> None:
    """The answers all run through the timed seconds. A few more tell how far behind the text is."""
    url = server.url + MCP

    async def caller(n: int) -> None:
        await asyncio.sleep(n / STREAMS * ARRIVAL_SECONDS)
        await crowd.call(str(n), 40 * (ARRIVAL_SECONDS + SECONDS + 2), time.monotonic() + 1)

    with ProcessPoolExecutor(1) as pool:
        pool.submit(time.monotonic).result()  # so that it is forked before there are sockets
        async with client() as http:
            crowd = Crowd(http, url, mcp_session(url))
            callers = asyncio.gather(*map(caller, range(STREAMS)))
            await asyncio.sleep(ARRIVAL_SECONDS + 1)
            carried, before, began = crowd.streaming, server.cpu_seconds(), time.monotonic()
            probe = asyncio.wrap_future(pool.submit(echo_waits, url, SECONDS))
            _, behind = await delays(server, 4, SECONDS // 3, "rival")
            waits, failed = await probe
            cores = (server.cpu_seconds() - before) / (time.monotonic() - began)
            await callers
    is_whole = carried == crowd.outcomes["completed"] == STREAMS and not failed
    bench.report(
        "Answers at 40 tokens a second, at once",
        f"{carried:,} in {cores:.2f} of a core, p99 {p99(behind):.0f} ms behind; other calls' p99 {p99(waits):.0f} ms",
        f"{STREAMS:,} on one core, 250 ms behind; p99 under 100 ms",
        is_whole and cores <= 1 and p99(behind) <= 250 and p99(waits) < 100,
    )
