"""The commands that read a log, on a million events against a few, and what signing checkpoints costs."""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from app.audit.checkpoints import Signer, sign_news
from app.log.event import AnyEvent, EventType
from app.log.keys import load_keys
from app.log.location import Location
from app.log.runs import RunFilter, list_runs
from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import load, tool_calls
from tools.benchmarks.processes import ROOT

EVENTS = 1_000_000
AT_ONCE = 64  # runs whose events are interleaved


class Cost(NamedTuple):
    seconds: float
    memory_mb: float


def command(data_dir: Path, *arguments: object) -> Cost:
    line, began = [sys.executable, "-m", "app", *map(str, arguments), "--data-dir", data_dir], time.perf_counter()
    with subprocess.Popen(line, cwd=ROOT, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"agentlog {arguments[0]} failed")
    return Cost(time.perf_counter() - began, usage.ru_maxrss / 1024)


def typical(data_dir: Path, *arguments: object) -> float:
    return statistics.median(command(data_dir, *arguments).seconds for _ in range(5))


async def grow(data_dir: Path, events: int) -> tuple[str, int, float]:
    """Copy a real run until the log has that many events. Returns one copy's id, the count, and the signing's share.

    That share is microseconds of the event loop's thread for each run.
    """
    async with Location(data_dir).open(write=True) as store:
        signer, (real,) = Signer(await load_keys(store, data_dir)), await list_runs(store, RunFilter(), 1)
        pattern: list[AnyEvent] = await store.read(real.id)
        ids: list[str] = []
        while not ids or await store.settled() < events:
            appenders = [store.appender(os.urandom(16).hex()) for _ in range(AT_ONCE)]
            for event in pattern:
                for appender in appenders:
                    own = {"conversation": f"{len(ids):012x}{appender.stream[:20]}"} if event.seq == 1 else {}
                    appender.append(EventType(event.type), event.envelope | own, event.payload)
                await store.flush()
            ids.append(appenders[0].stream)
        began = time.thread_time()
        await sign_news(store, signer)
        return ids[len(ids) // 2], await store.settled(), (time.thread_time() - began) * 1e6 / (len(ids) * AT_ONCE)


def run(bench: Bench) -> None:
    with bench.agentlog(offering()) as server:
        load(tool_calls(server.url + MCP), 1, 1)
    folder = server.data_dir

    def measure(events: int) -> tuple[int, float, dict[str, float], Cost]:
        run_id, count, signing = asyncio.run(grow(folder, events))
        times = {"runs": typical(folder, "runs"), "trace": typical(folder, "trace", run_id[:12])}
        times |= {"replay": typical(folder, "replay", run_id), "checkpoint": typical(folder, "checkpoint")}
        times["export"] = typical(folder, "export", run_id, "-o", "-")
        return count, signing, times, command(folder, "verify")

    few, _, small, _ = measure(1000)
    some, _, _, earlier = measure(EVENTS // 4)
    many, signing, large, verified = measure(EVENTS)
    rate = many / verified.seconds
    bench.report(f"`verify`, {many:,} events", f"{rate:,.0f} events/s", "100,000 events/s", rate >= 100_000)
    memory = f"{verified.memory_mb:.0f} MB, against {earlier.memory_mb:.0f} MB for {some:,} events"
    bench.report("Its memory", memory, "Flat", verified.memory_mb < 1.15 * earlier.memory_mb)
    for name in ("runs", "trace"):
        ratio = large[name] / small[name]
        bench.report(
            f"`{name}`, {many:,} events against {few:,}", f"{ratio:.2f} times", "Within 1.5 times", ratio <= 1.5
        )
    timings = ", ".join(f"`{name}` {seconds:.2f} s" for name, seconds in large.items())
    bench.report("Commands, from start to end", timings, "Under 0.5 s", max(large.values()) < 0.5)
    bench.report("Signing checkpoints", f"{signing:.1f} µs of the event loop for each run")
