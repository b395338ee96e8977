"""One server's process."""

import asyncio
import os
import signal
from contextlib import suppress
from multiprocessing.process import BaseProcess
from pathlib import Path

from tools.drills.api import TOKEN, Halt
from tools.drills.command import Program
from tools.postgres import reserve_port

START_SECONDS = 60


class Node:
    def __init__(self, program: Program, folder: Path, output: Path, config: Path, database_url: str | None) -> None:
        self._program, self.folder, self.output = program, folder, output
        self.reservation = reserve_port()
        self._port = self.reservation.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        self.store_flags = ["--data-dir", str(folder), *(["--database-url", database_url] if database_url else [])]
        self._flags = ["--port", str(self._port), "--config", str(config), "--token", TOKEN]
        self._flags += ["--history", str(folder / "history.jsonl"), *self.store_flags]
        self._process: BaseProcess | None = None
        self._is_listening = False

    def launch(self) -> None:
        self._process = self._program.launch(["serve", *self._flags], self.output)

    async def listening(self) -> None:
        """It listens before it recovers its runs, so a fault may well strike it in the middle of that."""
        with suppress(TimeoutError):
            async with asyncio.timeout(START_SECONDS):
                while self._process and self._process.is_alive():
                    try:
                        _, writer = await asyncio.open_connection("127.0.0.1", self._port)
                    except ConnectionError:
                        await asyncio.sleep(0.01)
                    else:
                        writer.close()
                        self._is_listening = True
                        return
        raise Halt(f"a node did not start: {self.output.read_text()[-500:]}")

    def signal(self, number: int) -> None:
        if self._process and self._process.pid and self._process.is_alive():
            os.kill(self._process.pid, number)

    def reload(self) -> None:
        if self._is_listening:  # or the signal could come before Python has a handler for it
            self.signal(signal.SIGHUP)

    async def stop(self, number: int) -> int | None:
        """Its exit status."""
        if not (process := self._process):
            return None
        self._is_listening = False
        self.signal(number)
        if (status := await ended(process, START_SECONDS)) is not None:
            self._process = None
        return status


async def ended(process: BaseProcess, seconds: float | None = None) -> int | None:
    """Its exit status, or None if it is still running after that long."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while process.is_alive():
                await asyncio.sleep(0.002)
    return process.exitcode
