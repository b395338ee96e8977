"""A real agent run beside Restate and DBOS: three streamed model turns, a read, a write, and 300 chunks of answer."""

import asyncio
import os
from dataclasses import replace
from functools import partial

import orjson
import uvloop

from tools.benchmarks.crowd import client
from tools.benchmarks.durable import PEERS
from tools.benchmarks.engines import INSTRUCTIONS
from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import Requests, tool_calls
from tools.benchmarks.processes import Process, listening
from tools.benchmarks.shop import ANSWER

CROWDS = 40, 200
RUN_SECONDS = 3  # callers start over this long, so that their runs are not in step


def run(bench: Bench) -> None:
    cpu, rates = {}, {}
    with listening("-m", "tools.benchmarks.shop", data_dir=bench.folder) as shop:
        with bench.agentlog(config_for(shop)) as server:
            our_cpu, our_rate = measure(bench, [server], partial(call_to_us, server))
        for name, start in PEERS.items():
            with start(bench) as processes:
                cpu[name], rates[name] = measure(bench, processes, partial(call_to_peer, processes[0], shop))
        with bench.agentlog(config_for(shop)) as server:
            runs = uvloop.run(take_runs(call_to_us(server, 10), 200, 2))
    for crowd, ours in our_cpu.items():
        share = ours / min(each[crowd] for each in cpu.values())
        theirs = " and ".join(f"{name}'s {each[crowd]:.1f} ms" for name, each in cpu.items())
        measured = f"{ours:.1f} ms against {theirs}: {share:.2f} times"
        bench.report(f"CPU for a real run, {crowd} at once", measured, "Half the better peer's", share <= 0.5)
    best = max(rates, key=lambda name: rates[name].per_second)
    bench.compare("A real run with no pause between chunks", our_rate, rates[best], best, 2)
    kb = sum(file.stat().st_size for file in server.data_dir.rglob("*") if file.is_file()) / runs / 1024
    bench.report("Disk for a real run", f"{kb:.1f} KB", "16 KB", kb <= 16)


def config_for(shop: Process) -> object:
    model = {"kind": "openai", "base_url": f"{shop.url}/v1", "skills": ["shop"]}
    tools = [{"hub": "shop", "name": "look", "risk": "read"}, {"hub": "shop", "name": "refund"}]
    return offering(
        *({"name": pause, "id": pause, "model": pause, **model} for pause in ("0", "10")),
        hubs=[{"id": "shop", "url": f"{shop.url}/mcp"}],
        skills=[{"id": "shop", "published": True, "instructions": INSTRUCTIONS, "tools": tools}],
    )


def call_to_us(server: Process, pause_ms: int) -> Requests:
    calls = tool_calls(server.url + MCP, "Refund order 42.", tool=f"agent_{pause_ms}")
    return replace(calls, expected=f'"answer":"{ANSWER}"', numbered="")


def call_to_peer(peer: Process, shop: Process, pause_ms: int) -> Requests:
    job = {"id": f"{os.urandom(8).hex()} #@N@#", "model": str(pause_ms), "shop": shop.url}
    return Requests(f"{peer.url}/flows/refund", ANSWER, job)


def measure(bench: Bench, processes: list[Process], calls):
    """Milliseconds of CPU for a run in each crowd, and the rate of runs whose chunks have no pause between them."""
    rate, cpu = bench.load(calls(0), CROWDS[0]), {}
    for crowd in CROWDS:
        uvloop.run(take_runs(calls(0), CROWDS[0], 1))  # so that what the last load left unfinished is not counted
        before = sum(process.cpu_seconds() for process in processes)
        runs = uvloop.run(take_runs(calls(10), crowd, 2))
        cpu[crowd] = (sum(process.cpu_seconds() for process in processes) - before) * 1000 / runs
    return cpu, rate


async def take_runs(calls: Requests, callers: int, each: int) -> int:
    body = orjson.dumps(calls.body).decode().replace('"@N@"', "@N@")
    headers = {"Content-Type": "application/json"} | calls.headers

    async def caller(place: int) -> None:
        await asyncio.sleep(RUN_SECONDS * place / callers)
        for n in range(place * each, (place + 1) * each):
            async with http.post(calls.url, data=body.replace("@N@", str(n)), headers=headers) as response:
                if calls.expected not in (text := await response.text()):
                    raise RuntimeError(f"a wrong answer from {calls.url}: {text[-300:]}")

    async with client() as http:
        await asyncio.gather(*map(caller, range(callers)))
    return callers * each
