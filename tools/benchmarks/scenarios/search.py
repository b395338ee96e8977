"""Search and spending on a large log of varied text, and what the index costs the calls."""

import asyncio
import itertools
import os
import random
import statistics
import threading
import time
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

import orjson

from agentlog.log.events.runs import RUN_ACCEPTED, RUN_ENDED, STEP_FINISHED, STEP_STARTED
from agentlog.log.keys import load_keys
from agentlog.log.location import Location
from agentlog.log.reports import REPORTS
from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import load, tool_calls
from tools.benchmarks.processes import Process, listening
from tools.benchmarks.scenarios.scale import TOKEN, get, median_seconds

AT_ONCE = 1000
VOCABULARY = 50_000
COMMON = ["the", "order", "is", "my", "not", "please", "refund", "today"]
RARE = "the order is my please today not refund"  # of common words, and only in the first run
# The server as shipped, but that it never indexes.
WITHOUT_INDEX = """
from agentlog.cli import main
from agentlog.log.text_index import TextIndex
async def idle(self): pass
TextIndex.keep_current = idle
main()
"""


class Prose:
    """Words whose frequencies fall as in natural text. One text in ten is Chinese."""

    def __init__(self) -> None:
        self._chance = chance = random.Random(0)
        made_up = ("".join(chance.choices("aeioubdgklmnprst", k=chance.randint(3, 9))) for _ in range(VOCABULARY))
        self._words, self._characters = [*COMMON, *made_up], [chr(0x4E00 + n) for n in range(3000)]
        self._weights = list(itertools.accumulate(1 / rank for rank in range(1, len(self._words) + 1)))

    def text(self, length: int) -> str:
        chance = self._chance
        if chance.random() < 0.1:
            return "".join(chance.choices(self._characters, cum_weights=self._weights[:3000], k=length))
        return " ".join(chance.choices(self._words, cum_weights=self._weights, k=length))


async def fill(data_dir: Path, runs: int) -> float:
    """Write that many runs of one call to a model, and index them. Returns the runs indexed in a second."""
    prose = Prose()
    async with Location(data_dir).open(write=True) as store:
        keys = await load_keys(store, data_dir)
        for n in range(runs):
            appender, app, subject = store.appender(os.urandom(16).hex()), f"app{n % 50}", f"customer-{n % 20_000}"
            origin = {"origin": "partner", "owner": app, "company": f"company{n % 25}", "agent": "echo"}
            place = {"strategy": "solo", "conversation": f"{n:032x}", "turn": 1, "subject": keys.subject(app, subject)}
            usage = {"prompt_tokens": 20, "completion_tokens": 30, "cost": 0.000125}
            effort = {"step": "answer", "ms": 1, "agent_id": "echo", "usage": usage, "model": f"model{n % 3}"}
            appender.append(RUN_ACCEPTED, origin | place, {"text": prose.text(12) if n else RARE, "subject": subject})
            appender.append(STEP_STARTED, {"step": "answer", "kind": "openai", "attempt": 1}, {})
            appender.append(STEP_FINISHED, effort, {"text": prose.text(20)})
            appender.append(
                RUN_ENDED, {"status": "completed", "ms": 1, "tokens": 50, "cost": 0.000125}, {"answer": [3]}
            )
            if n % AT_ONCE == 0:
                await store.flush()
        await store.flush()
        await store.follower.catch_up(*REPORTS)
        began = time.perf_counter()
        await store.index.catch_up()
        return runs / (time.perf_counter() - began)


def run(bench: Bench) -> None:
    runs, data_dir = 1_000_000 if bench.full else 100_000, bench.scratch()
    bench.report(f"Indexing {runs:,} runs of 32 words", f"{asyncio.run(fill(data_dir, runs)):,.0f} runs/s")
    searches = {
        "a rare phrase": f"/runs?q={quote(RARE)}",
        "a common word": "/runs?q=order",
        "two Chinese characters": f"/runs?q={quote(chr(0x4E05) + chr(0x4E40))}",
        "a subject": "/runs?subject=customer-7",
    }
    with bench.agentlog(offering(), *TOKEN, data_dir=data_dir) as server:
        while orjson.loads(get(server, "/admin/v1/checkpoints/latest"))["until"] < 4 * runs:
            pass  # the log was written with no server, so this one first signs all of it
        for name, path in searches.items():
            assert orjson.loads(get(server, path))["runs"], name
            ms = 1000 * median_seconds(lambda p=path: get(server, p), 21)
            bench.report(f"The first page for {name}, {runs:,} runs", f"{ms:.0f} ms", "Under 100 ms", ms < 100)
        usage = f"/admin/v1/usage?by=company,month&since={datetime.now(UTC):%Y-%m}-01"
        ms = 1000 * median_seconds(lambda: get(server, usage), 21)
        bench.report("A month's usage by company", f"{ms:.0f} ms", "Under 200 ms", ms < 200)
        calls_beside_searches(bench, server, list(searches.values()))
    cost_of_indexing(bench)


def calls_beside_searches(bench: Bench, server: Process, paths: list[str]) -> None:
    """One caller, who shows how long a search keeps the event loop; and one searcher, who never rests."""
    alone, stop = bench.load(tool_calls(server.url + MCP), 1), threading.Event()

    def search() -> None:
        for path in itertools.takewhile(lambda _: not stop.is_set(), itertools.cycle(paths)):
            get(server, path)

    (searcher := threading.Thread(target=search)).start()
    beside = bench.load(tool_calls(server.url + MCP), 1)
    stop.set()
    searcher.join()
    measured = f"{beside.p99_ms:.0f} ms, against {alone.p99_ms:.0f} ms alone"
    bench.report("A call's p99 beside searches", measured, "At most 20 ms more", beside.p99_ms <= alone.p99_ms + 20)


def cost_of_indexing(bench: Bench) -> None:
    (config := bench.scratch() / "config.json").write_bytes(orjson.dumps(offering()))

    def rate(*program: str) -> float:
        data_dir = bench.scratch()
        with listening(*program, "serve", "--data-dir", data_dir, "--config", config, data_dir=data_dir) as server:
            load(tool_calls(server.url + MCP), 64, 1)
            return bench.load(tool_calls(server.url + MCP)).per_second

    turns = [(rate("-m", "agentlog"), rate("-c", WITHOUT_INDEX)) for _ in range(3)]
    indexing, without = map(statistics.median, zip(*turns, strict=True))
    measured = f"{indexing:,.0f}/s against {without:,.0f}/s: {indexing / without:.2f} times"
    bench.report("Calls while indexing", measured, "At least 0.9 times", indexing >= 0.9 * without)
