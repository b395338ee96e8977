"""The servers under drill, and their store."""

import re
import signal
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tools.drills.command import Program
from tools.drills.config import ConfigFile
from tools.drills.evidence import MARK, Evidence, Promise
from tools.drills.node import Node, ended
from tools.postgres import KEY, Postgres

LEASE_SECONDS = 2
DATA = "data"  # the folder that holds each node's data folder


class Cluster:
    def __init__(
        self,
        folder: Path,
        config: ConfigFile,
        size: int,
        postgres: Postgres | None,
        program: Program,
        evidence: Evidence,
    ) -> None:
        self.folder, self.config, self.postgres, self.program = folder, config, postgres, program
        self._evidence, self._database = evidence, postgres and postgres.create()
        if postgres:  # on SQLite the key is in a file
            program.variables["AGENTLOG_KEY"] = KEY
        url = self._database and f"{self._database}?agentlog.lease_seconds={LEASE_SECONDS}"
        names = [f"node-{n}" for n in range(1, size + 1)]
        self.nodes = [Node(program, folder / DATA / name, folder / f"{name}.log", config.path, url) for name in names]
        self.urls = [node.url for node in self.nodes]

    async def start(self) -> None:
        for node in self.nodes:
            node.launch()
        for node in self.nodes:
            await node.listening()

    async def stop(self, node: Node, number: int) -> None:
        if (status := await node.stop(number)) != (0 if number == signal.SIGTERM else -number):
            self._evidence.found(Promise.SOUND, f"a node ended with status {status}: see {node.output}")

    async def command(self, *arguments: str, kill_after: float | None = None) -> tuple[int | None, str]:
        """Its exit status and its output."""
        output = self.folder / f"{arguments[0]}.log"
        output.write_text("")
        process = self.program.launch([*arguments, *self.nodes[0].store_flags], output)
        try:
            await ended(process, kill_after)
        finally:
            process.kill()
        return await ended(process), " ".join(output.read_text().split())

    def files(self) -> Iterator[tuple[str, bytes]]:
        """The name and the content of every file in the data folders."""
        for path in (self.folder / DATA).rglob("*"):
            with suppress(FileNotFoundError, IsADirectoryError):
                yield str(path.relative_to(self.folder)), path.read_bytes()

    def stored_marks(self) -> dict[str, set[str]]:
        """The marks of the jobs whose text is in each file, and in PostgreSQL's tables."""
        dump = [("the database", self.postgres.dump(self._database).encode())] if self.postgres else []
        return {
            name: {mark.decode() for mark in re.findall(MARK.encode(), content)}
            for name, content in (*self.files(), *dump)
        }

    async def finish(self) -> None:
        """Stop the servers in good order, and let the commands judge the log."""
        for node in self.nodes:
            await self.stop(node, signal.SIGTERM)
            output = node.output.read_bytes()
            self._evidence.counts["reloads"] += output.count(b'"reloaded ')
            if b"Traceback" in output:
                self._evidence.found(Promise.SOUND, f"{node.output} holds a traceback")
        self.program.bug = None
        for promise, arguments in ((Promise.VERIFIES, ["verify"]), (Promise.REPLAYS, ["replay", "--all"])):
            status, words = await self.command(*arguments)
            if status:
                self._evidence.found(promise, words[-300:])

    async def close(self) -> None:
        for node in self.nodes:
            await node.stop(signal.SIGKILL)
            node.reservation.close()
