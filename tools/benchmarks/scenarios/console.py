"""Every page of the console, on a large log: a month of 20 apps calling 10 agents."""

import asyncio
import random
import urllib.request
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from unittest.mock import patch

from agentlog.audit.fork import Changes
from agentlog.audit.source import Source
from agentlog.catalog.config import parse_config
from agentlog.engine.team.runs import RunRequest
from agentlog.log.event import DAY, EventType, now
from agentlog.log.location import Location
from agentlog.log.reports import REPORTS
from agentlog.log.upcasting import NEWEST
from agentlog.runtime.local import LocalOperations
from agentlog.runtime.runtime import open_runtime
from agentlog.web.console.forms import FORMS
from tools.benchmarks.harness import Bench, offering
from tools.benchmarks.scenarios.scale import TOKEN, get, median_seconds

TURNS = 60
ANSWER = (
    "## Your order\n\n"
    + "It was **paid** on Monday, and left our [warehouse](https://shop.test/w) the day after.\n\n" * 8
)
ANSWER += "| Item | Price |\n| --- | --: |\n" + "| Tea | 4.50 |\n" * 5
APPS = [f"app-{n}" for n in range(20)]
AGENTS = [f"agent-{n}" for n in range(10)]
CONFIG = offering(
    *({"name": name, "id": name, "message_template": "{name} has looked into it."} for name in (*AGENTS, "idle")),
    {"name": "writer", "id": "writer", "message_template": ANSWER},
    teams=[{"name": "all", "id": "all", "agents": AGENTS, "strategy": "broadcast", "rounds": 20}],
    hubs=[{"id": "hub", "url": "http://127.0.0.1:1/mcp", "auth": "oauth"}],
    apps=[{"id": app, "company": "bench", "secret": "bench-secret-for-timing"} for app in APPS],
)
ENTRIES = ("apps/app-0", "agents/agent-0", "teams/all", "companies/bench", "skills/bench", "hubs/hub")
ENTRIES += ("agents/agent-0/versions",)
SEARCHES = (
    *("", "q=request-7", "q=0", "app=app-3", "agent=agent-3", "status=failed", "status=completed", "until=2020-01-01"),
    *("app=app-3&agent=idle", "app=app-3&agent=all", "agent=agent-3&status=paused", "app=app-3&status=cancelled"),
    *("text=order", "text=paid+on+Monday", "subject=ann", "label=plan=pro", "session_id=long", "called=-"),
    *("time=ended&since=2020-01-01", "time=ended&since=2020-01-01&status=failed&app=app-3&called=agent-3"),
    *("time=ended&since=2020-01-01&called=-", "time=ended&since=2020-01-01&app=operator:fork", "status=running"),
)
TABS = ("", "/step?seq=2", "/conversation", "/events", "/proof", "/replay", "/fork?seq=2", "/replies?before=100")


def run(bench: Bench) -> None:
    data_dir = bench.scratch()
    runs = 1_000_000 if bench.full else 250_000
    measure(bench, data_dir, runs, asyncio.run(fill(data_dir, runs)))


def measure(bench: Bench, data_dir: Path, runs: int, named: dict[str, str]) -> None:
    day = datetime.now(UTC).date() - timedelta(9)
    pages = [
        *("", "?period=week", "?period=month", "?period=month&app=app-3", "/playground", "/audit", "/sign-in"),
        *("/inbox", "/people", "/holds", "/erasure", "/playground?run={last turn}", "/playground?run={200 steps}"),
        *("/audit?actor=person:nobody", "/audit?run={one step}", "/audit?source=decisions", "/audit?until=2020-01-01"),
        *(f"/runs?{search}" for search in SEARCHES),
        *("/overview/apps?period=month&sort=cost", "/overview/agents?period=month", "/overview/usage.csv"),
        *(f"/runs?since={day}&until={day}&time={time}" for time in ("", "ended")),
        *(f"/runs/{{{name}}}{tab}" for name in ("one step", "200 steps", "last turn") for tab in TABS),
        *("/runs/{fork}/compare", "/runs?parent={200 steps}"),
        *(f"/{place}" for place in (*FORMS, *ENTRIES, *(f"new/{kind}" for kind in FORMS))),
    ]
    with bench.agentlog(CONFIG, *TOKEN, data_dir=data_dir) as server:
        get(server, f"/admin/v1/runs/{named['fork']}/export")  # it returns once checkpoints cover the log
        browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
        browser.open(f"{server.url}/console/sign-in", b"token=bench-token-for-timing").close()

        def fetch(page: str) -> None:
            with browser.open(address := f"{server.url}/console{page.format_map(named)}") as response:
                assert response.read() and response.url == address

        first = {page: median_seconds(partial(fetch, page), 1) * 1000 for page in pages}
        times = {page: median_seconds(partial(fetch, page), 11) * 1000 for page in pages}

    def slowest(of: dict[str, float]) -> str:
        page = max(of, key=of.__getitem__)
        return f"At worst {of[page]:.0f} ms (`/console{page}`)"

    work = f"{len(pages)} console pages, {runs:,} runs"
    bench.report(work, slowest(times), "Under 100 ms", max(times.values()) < 100)
    bench.report(f"{work}: first view after a start", slowest(first), "Under 100 ms", max(first.values()) < 100)


async def fill(data_dir: Path, runs: int) -> dict[str, str]:
    """Copies of one real run, spread over apps, agents and time, and then some real runs. Returns ids by name."""
    async with open_runtime(Location(data_dir), "serve", parse_config(CONFIG)) as runtime:
        store, dice = runtime.store, random.Random(0)

        async def perform(**asked: object) -> str:
            admitted = await runtime.teams.start("bench:bench", RunRequest.read(asked))
            await asyncio.gather(*runtime.engine.driver.tasks.values())
            return admitted.run_id

        original = await store.read(await perform(prompt="Where is my order?", agents=AGENTS[:1]))
        at = now() - 30 * DAY
        with patch("agentlog.log.appender.now", lambda: at):
            for n in range(runs):
                owner, at = dice.choice(APPS), at + 30 * DAY // runs
                appender = store.appender(run_id := runtime.keys.run_id(owner, f"request-{n}"))
                facts = {
                    "run.accepted": {"owner": owner, "agent": dice.choice(AGENTS), "conversation": f"{n:032x}"},
                    "run.ended": {"status": "failed", "code": "EXECUTION_FAILED"} if n % 100 == 1 else {},
                }
                for event in original:
                    appender.append(
                        EventType(event.type, NEWEST.get(event.type, 1)),
                        event.envelope | facts.get(event.type, {}),
                        event.payload,
                    )
                if n % 2000 == 0:
                    await store.flush()
                    copied = run_id
        about = {"session_id": "long", "subject": "ann", "labels": {"plan": "pro"}}
        for _ in range(TURNS):
            last_turn = await perform(prompt="And my order?", agents=["writer"], **about)
        long_run = await perform(prompt="Should we ship?", team="all")
        source, changes = await Source.stored(store, long_run), Changes(at="round/1/agent-0", result="No.")
        fork = await LocalOperations(runtime, "bench:bench").fork(source, changes)
        await asyncio.gather(*runtime.engine.driver.tasks.values())
        # A month was written in minutes, which leaves the follower further behind than a server's ever is.
        await store.follower.catch_up(*REPORTS)
        await store.index.catch_up()
        return {"one step": copied, "200 steps": long_run, "last turn": last_turn, "fork": fork}
