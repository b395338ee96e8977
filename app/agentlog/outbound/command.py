"""Agents of the kind `cli`: a program that is given the message as its last argument, with no shell."""

import asyncio
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress

from agentlog import limits
from agentlog.catalog.agents import CliAgent
from agentlog.outbound.calls import CallFailed, Reply
from agentlog.outbound.charsets import decoded

ERROR_BYTES = 1000


class _Output(asyncio.SubprocessProtocol):
    """Keeps what the program prints, up to the limit, and the end of its errors."""

    def __init__(self) -> None:
        self.printed, self.errors = bytearray(), b""
        self.exited, self.over = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        if fd == 2:
            self.errors = (self.errors + data)[-ERROR_BYTES:]
        elif not self.over.is_set():
            self.printed += data
            if len(self.printed) > limits.OUTPUT_BYTES:
                self.over.set()

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, error: Exception | None) -> None:
        self.over.set()


async def run_command(agent: CliAgent, message: str, environment: Mapping[str, str]) -> Reply:
    # Not every program knows `--`, and after an option that takes a value it would even be that value.
    if message.startswith("-") and agent.args[-1:] != ["--"]:
        message = " " + message
    if "\0" in message:
        raise CallFailed("a program cannot be given a message with a NUL character")
    try:
        process, output = await asyncio.get_running_loop().subprocess_exec(
            _Output,
            *(agent.command, *agent.args, message),
            stdin=asyncio.subprocess.DEVNULL,
            cwd=agent.cwd,
            env=environment,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise CallFailed(f"cannot start the program: {error}") from None
    try:
        await output.over.wait()
    finally:
        if (status := process.get_returncode()) is None or not output.over.is_set():
            _kill(process)
            await output.exited.wait()
        process.close()
    if status is None or len(output.printed) > limits.OUTPUT_BYTES:
        raise CallFailed(f"the program printed more than {limits.OUTPUT_BYTES} bytes", unknown=status is None)
    if status:
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        raise CallFailed(f"the program {how}: {decoded(output.errors, agent.encoding).strip()}", unknown=status < 0)
    return Reply(decoded(bytes(output.printed), agent.encoding).rstrip("\r\n"))


def _kill(process: asyncio.SubprocessTransport) -> None:
    """With all that it has started."""
    with suppress(ProcessLookupError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.get_pid(), signal.SIGKILL)
