"""A node on PostgreSQL dies, and one that is busy with streams of its own takes over its runs."""

import asyncio
import os
import signal
import time
from collections.abc import Callable

import uvloop

from tools.benchmarks.crowd import Crowd, client, two_apps
from tools.benchmarks.harness import MCP, Bench
from tools.benchmarks.load import mcp_session
from tools.benchmarks.processes import Process
from tools.postgres import KEY, Postgres

ORPHANS, OWN = 600, 900
ARRIVALS = 500  # new runs a second
WORDS = 40 * 120  # longer than the scenario
START_SECONDS, PATIENCE_SECONDS = 15, 30
RECOVERED = "SELECT count(DISTINCT stream) FROM agentlog.events WHERE type = 'run.recovered'"


def run(bench: Bench) -> None:
    with Postgres() as postgres, bench.model() as model:
        config, url, env = two_apps(model) | {"server": {"drain_seconds": 0}}, postgres.create(), {"AGENTLOG_KEY": KEY}
        with (
            bench.agentlog(config, "--database-url", url, env=env) as dying,
            bench.agentlog(config, "--database-url", url, "--log-level", "error", env=env) as surviving,
        ):
            uvloop.run(failover(bench, dying, surviving, lambda: int(postgres.sql(url, RECOVERED))))


async def failover(bench: Bench, dying: Process, surviving: Process, count_recovered: Callable[[], int]) -> None:
    async with client() as http:
        lost, own = (Crowd(http, node.url + MCP, mcp_session(node.url + MCP)) for node in (dying, surviving))
        until, calls = time.monotonic() + START_SECONDS, []
        for crowd, runs in ((own, OWN), (lost, ORPHANS)):
            for _ in range(runs):
                calls.append(asyncio.create_task(crowd.call(str(len(calls)), WORDS, until)))
                await asyncio.sleep(1 / ARRIVALS)
        while (lost.streaming, own.streaming) != (ORPHANS, OWN) and time.monotonic() < until:
            await asyncio.sleep(0.1)
        await asyncio.sleep(2)
        orphans, busy = lost.streaming, own.streaming  # fewer than were offered, if a node had no room
        os.kill(dying.pid, signal.SIGKILL)
        died, recovered = time.monotonic(), 0
        while recovered < orphans and time.monotonic() - died < PATIENCE_SECONDS:
            await asyncio.sleep(0.25)
            recovered = await asyncio.to_thread(count_recovered)
        seconds, kept = time.monotonic() - died, own.streaming
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
    bench.report(
        f"A node with {busy} streams takes over a dead node's {orphans}",
        f"{recovered} recovered in {seconds:.1f} s, and {kept} of its own went on",
        f"All of {ORPHANS}, beside {OWN}, in under 15 s",
        (recovered, kept) == (ORPHANS, OWN) and seconds < 15,
    )
