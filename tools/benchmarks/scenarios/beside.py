"""Calls to a server with a million events, alone and beside an export, a verification, a backup or a search."""

import asyncio
import shutil
import statistics
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import Timing, tool_calls
from tools.benchmarks.scenarios.audit import command
from tools.benchmarks.scenarios.console import SEARCHES, fill
from tools.benchmarks.scenarios.scale import TOKEN, get

RUNS = 250_000  # of four events each
SHARE, DELAY_MS = 0.5, 100  # the work may take its share of the processors, but no call may wait for it to end


def run(bench: Bench) -> None:
    data_dir, copy = bench.scratch(), bench.scratch() / "backup"
    long_run = asyncio.run(fill(data_dir, RUNS))["200 steps"]
    with bench.agentlog(offering(), *TOKEN, data_dir=data_dir) as server:
        export = partial(get, server, f"/admin/v1/runs/{long_run}/export")
        export()  # it returns once checkpoints cover the log
        browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
        browser.open(f"{server.url}/console/sign-in", b"token=bench-token-for-timing").close()

        def view(*pages: str) -> None:
            for page in pages:
                with browser.open(address := f"{server.url}/console{page}") as response:
                    assert response.read() and response.url == address

        def back_up() -> None:
            command(data_dir, "backup", str(copy))
            shutil.rmtree(copy)

        def calls() -> Timing:
            return bench.load(tool_calls(server.url + MCP))

        works = {
            "exports of a run of 200 steps": export,
            "console checks of that run's proof": partial(view, f"/runs/{long_run}/proof"),
            "console searches": partial(view, *(f"/runs?{search}" for search in SEARCHES)),
            "`verify`": partial(command, data_dir, "verify"),
            "`backup`": back_up,
        }
        before = calls()
        for name, work in works.items():
            timing, after = beside(work, calls), calls()
            rate = statistics.mean([before.per_second, after.per_second])
            p99, before = statistics.mean([before.p99_ms, after.p99_ms]), after
            bench.report(
                f"Calls beside {name}, {RUNS:,} runs",
                f"{timing.per_second:,.0f}/s and p99 {timing.p99_ms:.0f} ms, against {rate:,.0f}/s and {p99:.0f} ms",
                f"{SHARE:g} times the rate, and p99 within {DELAY_MS} ms",
                timing.per_second >= SHARE * rate and timing.p99_ms <= p99 + DELAY_MS,
            )


def beside(work: Callable[[], object], calls: Callable[[], Timing]) -> Timing:
    """Time the calls, while the work is done over and over."""
    with ThreadPoolExecutor(1) as pool:
        timing = pool.submit(calls)
        while not timing.done():
            work()
        return timing.result()
