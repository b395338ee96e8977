"""A start, and the first page of each list, with 10,000 approvals waiting against 100."""

import asyncio
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from uuid import uuid4

import orjson

from agentlog.log.event import EventType
from agentlog.log.location import Location
from agentlog.log.search import RunFilter, find_runs
from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import mcp_session, post
from tools.benchmarks.processes import Process, listening
from tools.benchmarks.scenarios.scale import TOKEN, get, median_seconds

FEW, MANY = 100, 10_000
LISTS = ("/admin/v1/approvals", "/admin/v1/approvals?app=bench", "/runs")


def run(bench: Bench) -> None:
    with listening("-m", "tools.benchmarks.desk", data_dir=bench.folder) as desk:
        tools = [{"hub": "desk", "name": "look", "approval": "always"}]
        config = offering(
            {"name": "0", "id": "0", "kind": "openai", "model": "0", "base_url": f"{desk.url}/v1", "skills": ["desk"]},
            hubs=[{"id": "desk", "url": f"{desk.url}/mcp"}],
            skills=[{"id": "desk", "published": True, "tools": tools}],
        )
        serve = partial(bench.agentlog, config, *TOKEN)
        folders = [with_waiting_runs(serve, count) for count in (FEW, MANY)]

        def start(folder: Path) -> float:
            with serve(data_dir=folder) as server:
                return server.start_seconds

        report(bench, "A start", [[start(folder) for folder in folders] for _ in range(5)])
        with serve(data_dir=folders[0]) as few, serve(data_dir=folders[1]) as many:
            assert len(orjson.loads(get(many, LISTS[0]))["approvals"]) == FEW
            for path in LISTS:
                pairs = [[median_seconds(partial(get, server, path), 1) for server in (few, many)] for _ in range(41)]
                report(bench, f"`GET {path}`", pairs)


def report(bench: Bench, work: str, pairs: list[list[float]]) -> None:
    """The two sides take turns, so that noise falls on both."""
    few, many = (statistics.median(seconds) * 1000 for seconds in zip(*pairs, strict=True))
    measured = f"{many:,.1f} ms against {few:,.1f} ms: {many / few:.2f} times"
    bench.report(
        f"{work}, with {MANY:,} approvals waiting against {FEW}", measured, "At most 1.5 times", many <= 1.5 * few
    )


def with_waiting_runs(serve: Callable[[], AbstractContextManager[Process]], count: int) -> Path:
    """A data folder with one real run that waits, and copies of it."""
    with ThreadPoolExecutor(1) as caller, serve() as server:
        params = {"name": "agent_0", "arguments": {"requestId": "first", "message": "go"}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        caller.submit(post, server.url + MCP, message, mcp_session(server.url + MCP))
        while not orjson.loads(get(server, "/runs?status=paused"))["runs"]:
            time.sleep(0.05)
    asyncio.run(copy_the_run(server.data_dir, count - 1))
    return server.data_dir


async def copy_the_run(data_dir: Path, copies: int) -> None:
    async with Location(data_dir).open(write=True) as store:
        (original,) = (await find_runs(store, RunFilter(), 1)).runs
        rows = await store.rows(original.id)
        for n in range(copies):
            appender = store.appender(uuid4().hex)
            for row in rows:
                event = row.event()
                facts = event.envelope | ({"conversation": f"{n:032x}"} if row.seq == 1 else {})
                appender.append(EventType(row.type, row.version), facts, event.payload)
            if n % 1000 == 0:
                await store.flush()
        await store.flush()
        await store.rebuild()  # so that the reports and the search index are not being caught up while it is timed
