"""Every page of the console, on a log of a million events: a month of 20 apps calling 10 agents."""

import asyncio
import random
import urllib.request
from functools import partial
from pathlib import Path
from unittest.mock import patch

from agentlog.catalog.config import parse_config
from agentlog.engine.team.runs import RunRequest
from agentlog.log.event import DAY, EventType, now
from agentlog.log.location import Location
from agentlog.log.upcasting import NEWEST
from agentlog.runtime.runtime import open_runtime
from agentlog.web.console.forms import FORMS
from tools.benchmarks.harness import Bench, offering
from tools.benchmarks.scenarios.scale import TOKEN, get, median_seconds

EVENTS = 1_000_000
APPS = [f"app-{n}" for n in range(20)]
AGENTS = [f"agent-{n}" for n in range(10)]
CONFIG = offering(
    *({"name": name, "id": name, "message_template": "{name} has looked into it."} for name in (*AGENTS, "idle")),
    teams=[{"name": "all", "id": "all", "agents": AGENTS, "strategy": "broadcast", "rounds": 20}],
    hubs=[{"id": "hub", "url": "http://127.0.0.1:1/mcp", "auth": "oauth"}],
    apps=[{"id": app, "company": "bench", "secret": "bench-secret-for-timing"} for app in APPS],
)
ENTRIES = ("apps/app-0", "agents/agent-0", "teams/all", "companies/bench", "skills/bench", "hubs/hub")
SEARCHES = (
    *("", "q=request-7", "q=0", "app=app-3", "agent=agent-3", "status=failed", "status=completed", "until=2020-01-01"),
    *("app=app-3&agent=idle", "app=app-3&agent=all", "agent=agent-3&status=paused", "app=app-3&status=cancelled"),
)
TABS = ("", "/step?seq=2", "/conversation", "/events", "/proof", "/replay")


def run(bench: Bench) -> None:
    data_dir = bench.scratch()
    events, run_ids = asyncio.run(fill(data_dir))
    pages = [
        *("", "?period=week", "?period=month", "?period=month&app=app-3", "/playground", "/audit", "/sign-in"),
        *(f"/runs?{search}" for search in SEARCHES),
        *(f"/runs/{run_id}{tab}" for run_id in run_ids for tab in TABS),
        *(f"/{place}" for place in (*FORMS, *ENTRIES, *(f"new/{kind}" for kind in FORMS))),
    ]
    with bench.agentlog(CONFIG, *TOKEN, data_dir=data_dir) as server:
        get(server, f"/admin/v1/runs/{run_ids[-1]}/export")  # it returns once checkpoints cover the log
        browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
        browser.open(f"{server.url}/console/sign-in", b"token=bench-token-for-timing").close()

        def fetch(page: str) -> None:
            with browser.open(address := f"{server.url}/console{page}") as response:
                assert response.read() and response.url == address

        first = {page: median_seconds(partial(fetch, page), 1) * 1000 for page in pages}
        times = {page: median_seconds(partial(fetch, page), 11) * 1000 for page in pages}

    def slowest(of: dict[str, float]) -> str:
        page = max(of, key=of.__getitem__)
        named = page.replace(run_ids[-1], "{200 steps}").replace(run_ids[0], "{id}")
        return f"At worst {of[page]:.0f} ms (`/console{named}`)"

    work = f"{len(pages)} console pages, {events:,} events"
    bench.report(work, slowest(times), "Under 100 ms", max(times.values()) < 100)
    bench.report(f"{work}: first view after a start", slowest(first), "Under 100 ms", max(first.values()) < 100)


async def fill(data_dir: Path) -> tuple[int, list[str]]:
    """Copies of one real run, spread over apps, agents and time, and then a real run of 200 steps."""
    async with open_runtime(Location(data_dir), "serve", parse_config(CONFIG)) as runtime:
        store, dice = runtime.store, random.Random(0)

        async def perform(**asked: object) -> str:
            admitted = await runtime.teams.start("bench:bench", RunRequest.read(asked))
            await asyncio.gather(*runtime.engine.driver.tasks.values())
            return admitted.run_id

        original = await store.read(await perform(prompt="Where is my order?", agents=AGENTS[:1]))
        runs, at = EVENTS // len(original), now() - 30 * DAY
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
        long_run = await perform(prompt="Should we ship?", team="all")
        return await store.settled(), [copied, long_run]
