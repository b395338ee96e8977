"""What is done to the servers."""

import asyncio
import random
import signal
from contextlib import suppress

from agentlog.log.keys import key_text
from tests.support.waiting import until
from tools.drills.api import Halt
from tools.drills.cluster import LEASE_SECONDS, Cluster
from tools.drills.disk import Disk
from tools.drills.evidence import Evidence, Phase
from tools.drills.node import START_SECONDS, Node

KILLS_PER_PAUSE = 6
KILLS_PER_DATABASE_CRASH = 20
KILLS_PER_ROTATION = 40
KILLS_PER_LULL = 20
LONGEST_LULL, LONGEST_WAIT_FOR_WORK = 3, 1


class Faults:
    def __init__(self, cluster: Cluster, disk: Disk | None, seed: int, phase: Phase, evidence: Evidence) -> None:
        self._cluster, self._disk, self._phase, self._counts = cluster, disk, phase, evidence.counts
        self._jobs, self._rng = evidence.jobs, random.Random(f"{seed} faults")

    async def strike(self, kills: int) -> None:
        """Kill and restart nodes. Each other fault has its period, and first comes within three kills."""
        rng, nodes, postgres = self._rng, self._cluster.nodes, self._cluster.postgres
        for kill in range(kills):
            await asyncio.gather(asyncio.sleep(rng.uniform(0.05, 0.6)), self._let_work(rng.choice([0, 0, 3, 6])))
            await self._kill(node := rng.choice(nodes))
            self._counts["kills"] += 1
            await self._restart(node, is_killed_again=rng.random() < 0.1)
            for period, first, fault in (
                (KILLS_PER_PAUSE, 0, postgres and self._pause),
                (KILLS_PER_DATABASE_CRASH, 1, postgres and self._crash_database),
                (KILLS_PER_ROTATION, 2, not self._phase.is_released and self._rotate_key),
                (KILLS_PER_LULL, KILLS_PER_LULL - 1, self._lull),
            ):
                if fault and kill % period == first:
                    await asyncio.sleep(rng.uniform(0.3, 0.7))
                    await fault()

    async def upgrade(self) -> None:
        """Kill the released servers in mid-load, and start this checkout's on their store."""
        cluster = self._cluster
        await asyncio.sleep(self._rng.uniform(0.3, 0.7))
        for node in cluster.nodes:
            await self._kill(node)
        await asyncio.sleep(1.5 * LEASE_SECONDS if cluster.postgres else 0)  # an old lease holds the upgrade off
        cluster.program.release, self._phase.is_released = None, False
        cluster.config.write(is_released=False)
        await asyncio.gather(*(self._restart(node, is_killed_again=True) for node in cluster.nodes))
        self._counts["upgrades"] += 1

    async def _kill(self, node: Node) -> None:
        await self._cluster.stop(node, signal.SIGKILL)
        self._cut_power()

    def _cut_power(self, *, of_database: bool = False) -> None:
        """The disk holds the store: with several nodes, that is PostgreSQL's folder and none of theirs."""
        if self._disk and of_database == bool(self._cluster.postgres):
            self._disk.cut_power()
            self._counts["power cuts"] += 1

    async def _restart(self, node: Node, *, is_killed_again: bool) -> None:
        node.launch()
        if is_killed_again:
            await asyncio.sleep(self._rng.uniform(0, 0.2))
            await self._kill(node)
            self._counts["further kills in mid-start"] += 1
            node.launch()
        await node.listening()

    async def _let_work(self, requests: int) -> None:
        """On a busy machine, kills by the clock alone would leave the servers no time to do anything."""
        goal = len(self._jobs) + requests
        with suppress(TimeoutError):
            await until(lambda: len(self._jobs) >= goal, LONGEST_WAIT_FOR_WORK)

    async def _lull(self) -> None:
        """Let an erasure finish. In a large log, its work on the search index takes longer than a node lives here."""
        with suppress(TimeoutError):
            await until(lambda: not self._phase.is_erasing, LONGEST_LULL)

    async def _pause(self) -> None:
        node = self._rng.choice(self._cluster.nodes)
        node.signal(signal.SIGSTOP)
        await asyncio.sleep(LEASE_SECONDS * self._rng.uniform(1.4, 1.8))
        node.signal(signal.SIGCONT)
        self._counts["pauses past the lease"] += 1

    async def _crash_database(self) -> None:
        await asyncio.to_thread(self._cluster.postgres.stop)
        self._cut_power(of_database=True)
        await asyncio.sleep(self._rng.uniform(0, 1.5 * LEASE_SECONDS))
        await asyncio.to_thread(self._cluster.postgres.start)
        self._counts["database crashes"] += 1

    async def _rotate_key(self) -> None:
        """Stop every node, and run `rotate-key` until the store has the new key. The first try may be killed."""
        cluster, variables = self._cluster, self._cluster.program.variables
        await asyncio.gather(*(cluster.stop(node, signal.SIGTERM) for node in cluster.nodes))
        variables["AGENTLOG_NEW_KEY"] = key_text(self._rng.randbytes(32))
        status, words = await cluster.command("rotate-key", kill_after=self._rng.uniform(0, 0.2))
        self._cut_power()
        deadline = asyncio.get_running_loop().time() + START_SECONDS  # a killed node counts until its lease ends
        while status and "has had the key" not in words:
            if asyncio.get_running_loop().time() > deadline:
                raise Halt(f"rotate-key failed: {words}")
            status, words = await cluster.command("rotate-key")
        if cluster.postgres:
            variables["AGENTLOG_KEY"] = variables["AGENTLOG_NEW_KEY"]
        await cluster.start()
        self._counts["key rotations"] += 1
