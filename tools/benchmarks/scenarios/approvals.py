"""A start, and the first page of each list, with 10,000 approvals waiting against 100."""

import asyncio
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from uuid import uuid4

import orjson

from agentlog.log.event import EventType
from agentlog.log.location import Location
from agentlog.log.search import RunFilter, find_runs
from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import mcp_session, post
from tools.benchmarks.processes import listening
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
        few, many = (measure(bench, config, count) for count in (FEW, MANY))
    for name, seconds in many.items():
        ratio = seconds / few[name]
        measured = f"{seconds * 1000:,.1f} ms against {few[name] * 1000:,.1f} ms: {ratio:.2f} times"
        bench.report(
            f"{name}, with {MANY:,} approvals waiting against {FEW}", measured, "At most 1.5 times", ratio <= 1.5
        )


def measure(bench: Bench, config: object, count: int) -> dict[str, float]:
    with ThreadPoolExecutor(1) as caller, bench.agentlog(config, *TOKEN) as server:
        params = {"name": "agent_0", "arguments": {"requestId": "first", "message": "go"}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        caller.submit(post, server.url + MCP, message, mcp_session(server.url + MCP))
        while not orjson.loads(get(server, "/runs?status=paused"))["runs"]:
            time.sleep(0.05)
    asyncio.run(copy_the_run(server.data_dir, count - 1))
    starts = []
    for _ in range(5):
        with bench.agentlog(config, *TOKEN, data_dir=server.data_dir) as server:
            starts.append(server.start_seconds)
    with bench.agentlog(config, *TOKEN, data_dir=server.data_dir) as server:
        assert len(orjson.loads(get(server, LISTS[0]))["approvals"]) == FEW
        lists = {f"`GET {path}`": median_seconds(partial(get, server, path), 21) for path in LISTS}
    return {"A start": statistics.median(starts), **lists}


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
