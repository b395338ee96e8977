"""Python agents: a workflow of ten steps beside Restate and DBOS, and many runs asleep across a restart."""

import asyncio
import os
import time

import orjson
import uvloop

from tools.benchmarks.crowd import client
from tools.benchmarks.durable import PEERS
from tools.benchmarks.harness import CLIENTS, MCP, Bench, offering
from tools.benchmarks.load import Requests, load, mcp_session, tool_calls
from tools.benchmarks.processes import Process
from tools.benchmarks.scenarios.scale import TOKEN, get

WANTED = {"Restate": 4, "DBOS": 25}
SLEEPERS, SLEEP_SECONDS = 10_000, 60
CONFIG = offering(
    *(
        {"name": name, "id": name, "kind": "python", "function": f"tools.benchmarks.workflows:{name}"}
        for name in ("ten_steps", "sleeper")
    )
)


def run(bench: Bench) -> None:
    seconds = 4 * bench.seconds  # a slow peer's runs take seconds each, and those that are cut off do not count
    with bench.agentlog(CONFIG) as server:
        calls = tool_calls(server.url + MCP, "go", tool="agent_ten_steps")
        calls.numbered += " counted 10"
        ours = load(calls, CLIENTS, seconds)
    for name, start in PEERS.items():
        with start(bench) as (peer, *_):
            key = f"{os.urandom(8).hex()}-#@N@#"
            headers = {"Idempotency-Key": key}
            calls = Requests(f"{peer.url}/flows/ten_steps", "counted", {"id": key}, headers, "#@N@# counted 10")
            theirs = load(calls, CLIENTS, seconds)
        bench.compare(f"A workflow of ten steps, beside {name}", ours, theirs, name, WANTED[name])
    sleepers(bench)


def sleepers(bench: Bench) -> None:
    """Runs that do not sleep come first. They fill SQLite's page cache of 16 MB, which any log of that size does."""
    with bench.agentlog(CONFIG, *TOKEN) as server:
        uvloop.run(put_to_sleep(server, range(first := SLEEPERS), wake_at=0))
        before, wake_at = server.memory_mb(), time.time() + SLEEP_SECONDS
        uvloop.run(put_to_sleep(server, range(first, first + SLEEPERS), wake_at))
        each = (server.memory_mb() - before) * 2**20 / SLEEPERS
        assert time.time() < wake_at, "some woke before the restart"
    with bench.agentlog(CONFIG, *TOKEN, data_dir=server.data_dir) as server:
        while any(orjson.loads(get(server, f"/runs?status={s}&limit=1"))["runs"] for s in ("paused", "running")):
            time.sleep(0.5)
        late, woke = time.time() - wake_at, completed(server) - first
    measured = f"{each:,.0f} bytes each; {woke:,} of {SLEEPERS:,} completed, within {late:.0f} s of their time"
    met = each < 1024 and woke == SLEEPERS
    bench.report(f"{SLEEPERS:,} runs asleep, and a restart", measured, "Under 1 KB, and all complete", met)


async def put_to_sleep(server: Process, numbers: range, wake_at: float) -> None:
    headers, waiting = mcp_session(server.url + MCP), iter(numbers)

    async def caller() -> None:
        for n in waiting:
            params = {"name": "agent_sleeper", "arguments": {"requestId": str(n), "message": str(wake_at)}}
            body = {"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": params}
            async with http.post(server.url + MCP, json=body, headers=headers) as response:
                response.raise_for_status()  # it has been accepted, and the caller leaves

    async with client() as http:
        await asyncio.gather(*(caller() for _ in range(32)))
    while orjson.loads(get(server, "/runs?status=running&limit=1"))["runs"]:
        await asyncio.sleep(0.2)


def completed(server: Process) -> int:
    count, cursor = 0, ""
    while True:
        page = orjson.loads(get(server, f"/runs?status=completed&limit=500{cursor}"))
        count += len(page["runs"])
        if not page["next"]:
            return count
        cursor = f"&cursor={page['next']}"
