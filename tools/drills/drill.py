"""One drill: load under faults, then calm, then the collecting of evidence."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import aiohttp
import orjson

from tools.drills.admin import Admin
from tools.drills.clients import Clients
from tools.drills.cluster import Cluster
from tools.drills.evidence import Evidence, Promise
from tools.drills.world import World
from tools.postgres import Postgres

T = TypeVar("T")


@dataclass(frozen=True)
class Plan:
    seed: int
    kills: int
    nodes: int  # more than one share a PostgreSQL
    clients: int
    patience: float  # seconds for everything to end, once the faults have
    bug: str | None = None


async def drill(plan: Plan, folder: Path) -> Evidence:
    evidence, config = Evidence(), folder / "config.json"
    async with AsyncExitStack() as stack:
        world = World(plan.seed, evidence)
        config.write_bytes(orjson.dumps(await stack.enter_async_context(world.serving())))
        postgres = stack.enter_context(Postgres()) if plan.nodes > 1 else None
        cluster = Cluster(folder, config, plan.nodes, postgres, plan.bug, evidence)
        stack.push_async_callback(cluster.close)
        await cluster.start()
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())
        http, urls = await stack.enter_async_context(session), [node.url for node in cluster.nodes]
        clients, admin = Clients(http, urls, plan.seed, evidence), Admin(http, urls, plan.seed, evidence)
        await clients.connect()

        async with asyncio.TaskGroup() as group:
            load = [*(clients.work() for _ in range(plan.clients)), admin.edit(), admin.revoke()]
            tasks = [group.create_task(work) for work in load]
            await cluster.suffer(plan.kills, random.Random(f"{plan.seed} faults"))
            world.calm = clients.calm = admin.calm = True
            for task in (await asyncio.wait(tasks, timeout=plan.patience))[1]:
                task.cancel()

        try:
            await _each([job for job in evidence.jobs if job.outcomes], clients.ask_again, plan.patience)
            await _each([admin.list_runs, admin.read_trail], lambda fetch: fetch(), plan.patience + 60)
            await _each(evidence.runs, admin.read_stream, plan.patience)
        except* TimeoutError:
            evidence.found(Promise.ENDS, "a request for what had ended already got no answer")
        await cluster.finish()
    return evidence


async def _each(items: Iterable[T], work: Callable[[T], Awaitable[None]], seconds: float) -> None:
    """Eight at a time."""
    waiting = iter(items)

    async def worker() -> None:
        for item in waiting:
            await asyncio.wait_for(work(item), seconds)

    async with asyncio.TaskGroup() as group:
        for _ in range(8):
            group.create_task(worker())
