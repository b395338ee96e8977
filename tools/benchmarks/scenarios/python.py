"""Python agents: ten steps beside Restate and DBOS and through each interface, large runs, and many runs asleep."""

import asyncio
import os
import subprocess
import sys
import time

import orjson
import uvloop

from tools.benchmarks.crowd import client
from tools.benchmarks.durable import PEERS
from tools.benchmarks.harness import CLIENTS, MCP, Bench, offering
from tools.benchmarks.load import Requests, load, mcp_session, post, tool_calls
from tools.benchmarks.processes import ROOT, Process
from tools.benchmarks.scenarios.scale import TOKEN, get
from tools.benchmarks.workflows import STEPS

WANTED = {"Restate": 4, "DBOS": 25}
SLEEPERS, SLEEP_SECONDS = 10_000, 60
MANY_STEPS, ROWS = 10_000, {"100 KB": 1_500, "1 MB": 15_000}
CONFIG = offering(
    *(
        {"name": name, "id": name, "kind": "python", "function": f"tools.benchmarks.workflows:{name}"}
        for name in ("ten_steps", "many_steps", "large_steps", "sleeper")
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
    interfaces(bench)
    large_runs(bench)
    sleepers(bench)


def interfaces(bench: Bench) -> None:
    message, answer = "go #@N@#", "#@N@# counted 10"
    with bench.agentlog(CONFIG) as server:
        one_run(server, "ten_steps", "warm up", "counted 10")
        chat = {"model": "ten_steps", "messages": [{"role": "user", "content": message}]}
        key = {"Authorization": "Bearer bench:bench-secret-for-timing"}
        ways = {
            "chat completions": Requests(f"{server.url}/v1/chat/completions", "counted", chat, key, answer),
            "`/run`": Requests(f"{server.url}/run", "counted", run_body("ten_steps", message), admin(server), answer),
        }
        for way, calls in ways.items():
            bench.report(f"A workflow of ten steps, over {way}", f"{load(calls, CLIENTS, 2).per_second:,.0f}/s")
        seconds = command_seconds(server, "counted 10", "run", "go", "--agents", "ten_steps")
    bench.report("A workflow of ten steps, by `agentlog run` on a server", f"{seconds:.1f} s, with the command's start")


def large_runs(bench: Bench) -> None:
    with bench.agentlog(CONFIG) as server:
        for how in ("in turn", "at once"):
            seconds, run_id = one_run(server, "many_steps", f"{MANY_STEPS} {how}", f"counted {MANY_STEPS}")
            bench.report(f"{MANY_STEPS:,} steps {how}", f"{seconds:.1f} s")
        (file := bench.scratch() / "config.json").write_bytes(orjson.dumps(CONFIG))
        seconds = command_seconds(server, "identical", "replay", run_id, "--config", file, "--json")
        bench.report(f"`agentlog replay` of {MANY_STEPS:,} steps at once", f"{seconds:.1f} s, with the command's start")
        for size, rows in ROWS.items():
            seconds, _ = one_run(server, "large_steps", str(rows), f"counted {rows}")
            bench.report(f"A step that takes and returns {size} of small dicts", f"{seconds * 1000 / STEPS:.0f} ms")


def run_body(agent: str, message: str) -> dict[str, object]:
    return {"type": "run", "prompt": message, "strategy": "broadcast", "agents": [agent]}


def admin(server: Process) -> dict[str, str]:
    return {"Authorization": f"Bearer {(server.data_dir / 'admin.token').read_text().strip()}"}


def one_run(server: Process, agent: str, message: str, answer: str) -> tuple[float, str]:
    """The seconds that it took, and its id."""
    began = time.monotonic()
    result = orjson.loads(post(f"{server.url}/run", run_body(agent, message), admin(server)))
    assert answer in result["final"], result
    return time.monotonic() - began, result["meta"]["run_id"]


def command_seconds(server: Process, expected: str, *arguments: object) -> float:
    command = [sys.executable, "-m", "agentlog", *map(str, arguments), "--data-dir", str(server.data_dir)]
    began, done = time.monotonic(), subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert expected in done.stdout, done
    return time.monotonic() - began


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
