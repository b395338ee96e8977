"""The servers under drill, and the faults that they suffer."""

import asyncio
import os
import random
import signal
from multiprocessing.process import BaseProcess
from pathlib import Path

import click

from tools.drills.command import launch
from tools.drills.evidence import Evidence, Promise
from tools.postgres import Postgres, reserve_port

TOKEN = "drill-admin-token"
LEASE_SECONDS = 2
KILLS_PER_PAUSE = 6
KILLS_PER_DATABASE_RESTART = 20
START_SECONDS = 60


class Node:
    def __init__(self, folder: Path, store_flags: list[str], config: Path, bug: str | None) -> None:
        self.reservation, self._bug = reserve_port(), bug
        self._port = self.reservation.getsockname()[1]
        self.url, self.output = f"http://127.0.0.1:{self._port}", folder.with_suffix(".log")
        self.store_flags = ["--data-dir", str(folder), *store_flags]
        self._arguments = ["serve", "--port", str(self._port), "--config", str(config), "--token", TOKEN]
        self.process: BaseProcess | None = None

    def launch(self) -> None:
        self.process = launch([*self._arguments, *self.store_flags], self.output, self._bug)

    async def listening(self) -> None:
        """It listens before it recovers its runs, so a fault may well strike it in the middle of that."""
        async with asyncio.timeout(START_SECONDS):
            while self.process and self.process.is_alive():
                try:
                    _, writer = await asyncio.open_connection("127.0.0.1", self._port)
                except ConnectionError:
                    await asyncio.sleep(0.01)
                else:
                    writer.close()
                    return
        raise click.ClickException(f"a node did not start:\n{self.output.read_text()[-2000:]}")

    def signal(self, number: int) -> None:
        if self.process and self.process.pid and self.process.is_alive():
            os.kill(self.process.pid, number)

    async def stop(self, number: int) -> int | None:
        """Its exit status."""
        if not (process := self.process):
            return None
        self.signal(number)
        await asyncio.to_thread(process.join, START_SECONDS)
        if (status := process.exitcode) is not None:
            process.close()
            self.process = None
        return status


class Cluster:
    def __init__(
        self, folder: Path, config: Path, size: int, postgres: Postgres | None, bug: str | None, evidence: Evidence
    ) -> None:
        flags = ["--database-url", f"{postgres.create()}?agentlog.lease_seconds={LEASE_SECONDS}"] if postgres else []
        self.nodes = [Node(folder / f"node-{n}", flags, config, bug) for n in range(1, size + 1)]
        self._folder, self._postgres, self._evidence = folder, postgres, evidence

    async def start(self) -> None:
        for node in self.nodes:
            node.launch()
        for node in self.nodes:
            await node.listening()

    async def suffer(self, kills: int, rng: random.Random) -> None:
        for kill in range(kills):
            await asyncio.sleep(rng.uniform(0.05, 0.7))
            await self._kill(rng.choice(self.nodes), rng)
            if self._postgres and kill % KILLS_PER_PAUSE == 1:
                await asyncio.sleep(rng.uniform(0.3, 0.7))
                await self._pause(rng.choice(self.nodes), LEASE_SECONDS * rng.uniform(1.4, 1.8))
            if self._postgres and kill % KILLS_PER_DATABASE_RESTART == 2:
                await asyncio.sleep(rng.uniform(0.3, 0.7))
                await asyncio.to_thread(self._postgres.stop)
                await asyncio.sleep(rng.uniform(0, 1.5 * LEASE_SECONDS))
                await asyncio.to_thread(self._postgres.start)
                self._evidence.counts["database crashes"] += 1

    async def finish(self) -> None:
        """Stop the servers in good order, and let the commands judge the log."""
        for node in self.nodes:
            await self._stop(node, signal.SIGTERM, 0)
            if b"Traceback" in node.output.read_bytes():
                self._evidence.found(Promise.SOUND, f"{node.output} holds a traceback")
        for promise, command in ((Promise.VERIFIES, ["verify"]), (Promise.REPLAYS, ["replay", "--all"])):
            output = self._folder / f"{command[0]}.log"
            process = launch([*command, *self.nodes[0].store_flags], output)
            await asyncio.to_thread(process.join)
            if process.exitcode:
                self._evidence.found(promise, " ".join(output.read_text().split())[-300:])

    async def close(self) -> None:
        for node in self.nodes:
            await node.stop(signal.SIGKILL)
            node.reservation.close()

    async def _kill(self, node: Node, rng: random.Random) -> None:
        await self._stop(node, signal.SIGKILL, -signal.SIGKILL)
        self._evidence.counts["kills"] += 1
        node.launch()
        if rng.random() < 0.1:
            await asyncio.sleep(rng.uniform(0, 0.1))
            await self._stop(node, signal.SIGKILL, -signal.SIGKILL)
            self._evidence.counts["further kills in mid-start"] += 1
            node.launch()
        await node.listening()

    async def _pause(self, node: Node, seconds: float) -> None:
        node.signal(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        node.signal(signal.SIGCONT)
        self._evidence.counts["pauses past the lease"] += 1

    async def _stop(self, node: Node, number: int, expected: int) -> None:
        if (status := await node.stop(number)) != expected:
            self._evidence.found(Promise.SOUND, f"a node ended with status {status}: see {node.output}")
