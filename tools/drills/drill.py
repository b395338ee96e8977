"""One drill: load under faults, then calm, then the collecting of evidence."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import aiohttp

from tools.drills.admin import Admin
from tools.drills.api import Halt
from tools.drills.approver import Approver
from tools.drills.archivist import Archivist
from tools.drills.checker import leftovers
from tools.drills.clients import Clients
from tools.drills.cluster import DATA, Cluster
from tools.drills.command import Program, check_out_release
from tools.drills.config import ConfigFile
from tools.drills.disk import Disk
from tools.drills.evidence import Evidence, Phase, Promise
from tools.drills.faults import Faults
from tools.drills.world import world
from tools.postgres import Postgres

T = TypeVar("T")

MOST_KILLS_OF_THE_RELEASE = 20
LISTING_SECONDS = 300


@dataclass(frozen=True)
class Plan:
    seed: int
    kills: int
    nodes: int  # more than one share a PostgreSQL
    clients: int
    patience: float  # seconds for everything to end, once the faults have
    upgrade: bool
    power_cuts: bool
    bug: str | None = None


async def drill(plan: Plan, folder: Path) -> Evidence:
    evidence, phase = Evidence(), Phase(is_released=plan.upgrade)
    async with AsyncExitStack() as stack:
        config = ConfigFile(folder / "config.json", await stack.enter_async_context(world(plan.seed, phase, evidence)))
        config.write(is_released=plan.upgrade)
        disk, postgres = _storage(plan, folder, stack)
        program = Program(plan.bug, check_out_release(folder / "release") if plan.upgrade else None)
        cluster = Cluster(folder, config, plan.nodes, postgres, program, evidence)
        stack.push_async_callback(cluster.close)
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())
        http = await stack.enter_async_context(session)
        try:
            await _Drill(plan, cluster, disk, http, phase, evidence).run()
        except* Halt as halts:
            evidence.found(Promise.SOUND, f"the drill was cut short: {halts.exceptions[0]}")
    return evidence


def _storage(plan: Plan, folder: Path, stack: AsyncExitStack) -> tuple[Disk | None, Postgres | None]:
    if plan.nodes == 1:
        return stack.enter_context(Disk(folder / DATA)) if plan.power_cuts else None, None
    disk = None
    if plan.power_cuts:
        disk = stack.enter_context(Disk(folder / "database"))
        folder.chmod(0o711)  # PostgreSQL runs as another user
        disk.folder.chmod(0o1777)
    postgres = stack.enter_context(Postgres(disk and disk.folder, bytea_output="escape"))  # a dump has text
    if disk:
        disk.flush()  # its first files were written without a sync
    return disk, postgres


class _Drill:
    def __init__(
        self,
        plan: Plan,
        cluster: Cluster,
        disk: Disk | None,
        http: aiohttp.ClientSession,
        phase: Phase,
        evidence: Evidence,
    ) -> None:
        self._plan, self._cluster, self._phase, self._evidence = plan, cluster, phase, evidence
        self._faults = Faults(cluster, disk, plan.seed, phase, evidence)
        self._clients = Clients(http, cluster.urls, plan.seed, phase, evidence)
        self._admin = Admin(http, cluster, plan.seed, phase, evidence)
        self._approver = Approver(http, cluster.urls, plan.seed, evidence)
        self._archivist = Archivist(http, cluster, plan.seed, phase, evidence)

    async def run(self) -> None:
        await self._cluster.start()
        await self._clients.connect()
        await self._load_under_faults()
        try:
            await self._collect()
        except* TimeoutError:
            self._evidence.found(Promise.ENDS, "a request for what had ended already got no answer")
        await self._cluster.finish()

    async def _load_under_faults(self) -> None:
        plan, clients, admin = self._plan, self._clients, self._admin
        async with asyncio.TaskGroup() as group:

            def begin(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
                return group.create_task(self._noting_a_halt(work), name=work.__qualname__)

            load = [*(clients.work() for _ in range(plan.clients)), admin.edit(), admin.revoke()]
            tasks = list(map(begin, load))
            early_kills = min(plan.kills // 3, MOST_KILLS_OF_THE_RELEASE) if plan.upgrade else 0
            await self._faults.strike(early_kills)
            if plan.upgrade:
                await self._faults.upgrade()
            tasks += map(begin, [admin.reload(), self._archivist.work(clients.finished)])
            approving = begin(self._approver.work())
            await self._faults.strike(plan.kills - early_kills)
            self._phase.is_calm = True
            try:
                async with asyncio.timeout(plan.patience):
                    await asyncio.wait(tasks)
                    await admin.wait_for_runs()
            except TimeoutError:
                late = {task.get_name() for task in tasks if not task.done()}
                self._evidence.found(Promise.ENDS, f"these did not end: {', '.join(sorted(late)) or 'some runs'}")
            for task in (*tasks, approving):
                task.cancel()

    async def _noting_a_halt(self, work: Awaitable[None]) -> None:
        """The others go on, so that one wrong answer does not waste a long drill."""
        try:
            await work
        except Halt as halt:
            self._evidence.found(Promise.SOUND, str(halt))

    async def _collect(self) -> None:
        evidence, admin, patience = self._evidence, self._admin, self._plan.patience
        await _each([job for job in evidence.jobs.values() if job.outcomes], self._clients.ask_again, patience)
        with suppress(TimeoutError):  # the server erases a fork that was running a little after that ends
            async with asyncio.timeout(patience):
                evidence.stored = self._cluster.stored_marks()
                while any(leftovers(evidence)):
                    await asyncio.sleep(1)
                    evidence.stored = self._cluster.stored_marks()
        await _each([admin.list_runs, admin.read_trail], lambda fetch: fetch(), LISTING_SECONDS)
        await _each(evidence.runs, admin.read_stream, patience)


async def _each(items: Iterable[T], work: Callable[[T], Awaitable[None]], seconds: float) -> None:
    """Eight at a time."""
    waiting = iter(items)

    async def worker() -> None:
        for item in waiting:
            await asyncio.wait_for(work(item), seconds)

    async with asyncio.TaskGroup() as group:
        for _ in range(8):
            group.create_task(worker())
