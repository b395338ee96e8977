"""A long spell of full load, and then the large log that it leaves against a small one."""

import statistics
import threading
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

import orjson

from tools.benchmarks.harness import CLIENTS, MCP, Bench, offering
from tools.benchmarks.load import load, tool_calls
from tools.benchmarks.processes import Process

EVENTS_PER_CALL = 4
TOKEN = ("--token", "bench-token-for-timing")
READS = ("/runs", "/runs?status=error", "/runs?agent=echo", "/runs/{run_id}", "/status", "/agents")


def get(server: Process, path: str) -> bytes:
    request = urllib.request.Request(server.url + path, headers={"Authorization": "Bearer bench-token-for-timing"})
    with urllib.request.urlopen(request) as response:
        return response.read()


def median_seconds(work: Callable[[], object], times: int) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(times))


def run(bench: Bench) -> None:
    with bench.agentlog(offering()) as small:
        few = 0
        while few < 10_000:
            few += load(tool_calls(small.url + MCP), 1, 1).answers * EVENTS_PER_CALL
    with bench.agentlog(offering()) as large:
        many = soak(bench, large, *((600, 10_000_000) if bench.full else (8 * bench.seconds, 0)))
    before, after = measure(bench, small.data_dir), measure(bench, large.data_dir)
    sizes = f"{many:,} events against {few:,}"
    start, rate = after.pop("start") / before["start"], after.pop("rate") / before["rate"]
    slowest = max(after, key=lambda path: after[path] / before[path])
    reads = after[slowest] / before[slowest]
    bench.report(f"{sizes}: start-up", f"{start:.2f} times", "Within 1.5 times", start <= 1.5)
    bench.report(
        f"{sizes}: lists and lookups", f"At worst {reads:.2f} times (`{slowest}`)", "Within 1.5 times", reads <= 1.5
    )
    bench.report(f"{sizes}: calls per second", f"{rate:.2f} times", "At least 0.7 times", rate >= 0.7)


def soak(bench: Bench, server: Process, seconds: int, least_events: int) -> int:
    memory, wal, stop = [], [], threading.Event()

    def watch() -> None:
        while not stop.wait(0.5):
            memory.append(server.memory_mb())
            wal.append((server.data_dir / "events.db-wal").stat().st_size / 2**20)

    threading.Thread(target=watch, daemon=True).start()
    began, calls = time.monotonic(), 0
    while time.monotonic() - began < seconds or calls * EVENTS_PER_CALL < least_events:
        calls += load(tool_calls(server.url + MCP), CLIENTS, min(20, seconds)).answers
    stop.set()
    quarter, spent = len(memory) // 4, time.monotonic() - began
    early, late = max(memory[quarter : 2 * quarter]), max(memory[-quarter:])
    bench.report(
        f"{spent / 60:.1f} minutes at full load",
        f"{calls / spent:,.0f}/s; {early:.0f} MB in the second quarter and {late:.0f} MB in the last; "
        f"WAL at most {max(wal):.0f} MB",
        "Flat memory, a bounded WAL",
        late < 1.1 * early and max(wal[-quarter:]) < 1.5 * max(wal[: 2 * quarter]),
    )
    return calls * EVENTS_PER_CALL


def measure(bench: Bench, data_dir: Path) -> dict[str, float]:
    starts = []
    for _ in range(4):
        with bench.agentlog(offering(), data_dir=data_dir) as server:
            starts.append(server.start_seconds)
    with bench.agentlog(offering(), *TOKEN, data_dir=data_dir) as server:
        run_id = orjson.loads(get(server, "/runs"))["runs"][-1]["run_id"]
        reads = {path: median_seconds(lambda p=path: get(server, p.format(run_id=run_id)), 101) for path in READS}
        return {
            "start": statistics.median(starts),
            **reads,
            "rate": bench.load(tool_calls(server.url + MCP)).per_second,
        }
