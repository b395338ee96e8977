"""The commands that read a log, on a million events against a few, and what signing checkpoints costs."""

import asyncio
import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agentlog.audit.checkpoints import Signer, sign_new_events
from agentlog.log.event import AnyEvent, EventType
from agentlog.log.keys import load_keys
from agentlog.log.location import Location
from agentlog.log.search import RunFilter, find_runs
from agentlog.log.upcasting import NEWEST
from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import load, tool_calls
from tools.benchmarks.processes import ROOT, Process

EVENTS = 1_000_000
COMMANDS = ("runs", "trace {}", "replay {}", "checkpoint", "export {} -o -", "erase {} --dry-run")
AT_ONCE = 64  # runs whose events are interleaved


class Cost(NamedTuple):
    seconds: float
    memory_mb: float


def command(data_dir: Path, *arguments: str) -> Cost:
    line, began = [sys.executable, "-m", "agentlog", *arguments, "--data-dir", data_dir], time.perf_counter()
    with subprocess.Popen(line, cwd=ROOT, stdout=subprocess.DEVNULL) as child:
        watched, memory = Process("", child.pid, 0, data_dir), 0.0
        while child.poll() is None:  # watched, since a child's `ru_maxrss` starts from its parent's size
            with suppress(IndexError):  # it has just ended
                memory = watched.memory_mb("VmHWM")
            time.sleep(0.002)
    if child.returncode:
        raise RuntimeError(f"agentlog {arguments[0]} failed")
    return Cost(time.perf_counter() - began, memory)


async def grow(data_dir: Path, events: int) -> tuple[str, int, float]:
    """Copy a real run until the log has that many events. Returns one copy's id, the count, and the signing's share.

    That share is microseconds of the event loop's thread for each run.
    """
    async with Location(data_dir).open(write=True) as store:
        signer, (real,) = Signer(await load_keys(store, data_dir)), (await find_runs(store, RunFilter(), 1)).runs
        pattern: list[AnyEvent] = await store.read(real.id)
        ids: list[str] = []
        while not ids or await store.settled() < events:
            appenders = [store.appender(os.urandom(16).hex()) for _ in range(AT_ONCE)]
            for event in pattern:
                for appender in appenders:
                    own = {"conversation": f"{len(ids):012x}{appender.stream[:20]}"} if event.seq == 1 else {}
                    appender.append(
                        EventType(event.type, NEWEST.get(event.type, 1)), event.envelope | own, event.payload
                    )
                await store.flush()
            ids.append(appenders[0].stream)
        began = time.thread_time()
        await sign_new_events(store, signer)
        return ids[len(ids) // 2], await store.settled(), (time.thread_time() - began) * 1e6 / (len(ids) * AT_ONCE)


def run(bench: Bench) -> None:
    with bench.agentlog(offering()) as server:
        load(tool_calls(server.url + MCP), 1, 1)
    small, large = server.data_dir, bench.scratch() / "large"
    small_run, few, _ = asyncio.run(grow(small, 0))
    shutil.copytree(small, large)
    _, some, _ = asyncio.run(grow(large, EVENTS // 4))
    earlier = command(large, "verify")
    large_run, many, signing = asyncio.run(grow(large, EVENTS))
    verified = command(large, "verify")

    rate = many / verified.seconds
    bench.report(f"`verify`, {many:,} events", f"{rate:,.0f} events/s", "100,000 events/s", rate >= 100_000)
    memory = f"{verified.memory_mb:.0f} MB, against {earlier.memory_mb:.0f} MB for {some:,} events"
    bench.report("Its memory", memory, "Flat", verified.memory_mb < 1.15 * earlier.memory_mb)
    seconds = {}
    for line in COMMANDS:
        name, logs = line.split()[0], ((small, small_run), (large, large_run))
        turns = [[command(log, *line.format(run_id).split()).seconds for log, run_id in logs] for _ in range(5)]
        before, seconds[name] = map(statistics.median, zip(*turns, strict=True))
        if name in ("runs", "trace"):
            ratio, work = seconds[name] / before, f"`{name}`, {many:,} events against {few:,}"
            bench.report(work, f"{ratio:.2f} times", "Within 1.5 times", ratio <= 1.5)
    timings = ", ".join(f"`{name}` {taken:.2f} s" for name, taken in seconds.items())
    bench.report("Commands, from start to end", timings, "Under 0.5 s", max(seconds.values()) < 0.5)
    bench.report("Signing checkpoints", f"{signing:.1f} µs of the event loop for each run")
