"""A hub that is a program: MCP over its standard input and output.

The SDK has such a transport too, but its program outlives a killed server, and its lines have no limit.
"""

import asyncio
import logging
import os
import shlex
import shutil
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import cast

from mcp.client._transport import TransportStreams

from agentlog import limits
from agentlog.catalog.entries import Hub
from agentlog.catalog.environment import expand, inherited_environment
from agentlog.hubs import watchdog
from agentlog.hubs.streams import POLL_SECONDS, Inbox, Outbox
from agentlog.outbound.calls import QUOTED_CHARS, CallFailed, quoted

logger = logging.getLogger(__name__)


class _Output(asyncio.SubprocessProtocol):
    """Passes on the program's messages, and logs whatever else it prints."""

    def __init__(self, hub_id: str, inbox: Inbox, stop: Callable[[], None]) -> None:
        self._hub_id, self._inbox, self._stop = hub_id, inbox, stop
        self._unfinished = {1: bytearray(), 2: bytearray()}  # the last line so far, by file descriptor
        self._minute, self._logged = monotonic(), 0
        self.log_tail = ""  # the end of what was logged
        self.has_ended = False
        self.exited = asyncio.Event()
        self._is_paused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._stdout = cast(asyncio.ReadTransport, cast(asyncio.SubprocessTransport, transport).get_pipe_transport(1))

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        line = self._unfinished[fd]
        *ends, rest = data.split(b"\n")
        for end in ends:
            line += end
            self._take(fd)
        line += rest
        if len(line) > limits.HUB_RESPONSE_BYTES:
            self._take(fd)
        if self._inbox.is_full and not (self._is_paused or self._stdout.is_closing()):
            self._is_paused = True
            self._stdout.pause_reading()
            self._resume_when_there_is_room()

    def _resume_when_there_is_room(self) -> None:
        if self._stdout.is_closing():
            return
        if self._inbox.is_full:
            asyncio.get_running_loop().call_later(POLL_SECONDS, self._resume_when_there_is_room)
        else:
            self._is_paused = False
            self._stdout.resume_reading()

    def pipe_connection_lost(self, fd: int, error: Exception | None) -> None:
        if fd:
            self._take(fd)
        if fd == 1:
            self._end()

    def process_exited(self) -> None:
        self.has_ended = True
        self.exited.set()
        self._stop()  # what it has started may be holding its output open

    def _end(self) -> None:
        self.has_ended = True
        self._inbox.close()

    def _take(self, fd: int) -> None:
        line = bytes(self._unfinished[fd]).strip()
        self._unfinished[fd].clear()
        is_cut_off = fd == 1 and self.has_ended and not self.exited.is_set()  # by a message that was too large
        if not line or is_cut_off:
            return
        if fd == 2:
            self._log(line.decode(errors="replace"))
        elif len(line) > limits.HUB_RESPONSE_BYTES:
            self._log(f"a message is larger than {limits.HUB_RESPONSE_BYTES} bytes")
            self._end()
        elif not self._inbox.put(line):  # a banner is logged, but a broken message may hold a tool's result
            self._log("a line of its output is not MCP" if b'"jsonrpc"' in line else line.decode(errors="replace"))

    def _log(self, line: str) -> None:
        if monotonic() - self._minute > 60:
            self._minute, self._logged = monotonic(), 0
        self._logged += 1
        if self._logged < limits.HUB_LOG_LINES:
            logger.warning("hub %s: %s", self._hub_id, line := quoted(line))
            self.log_tail = f"{self.log_tail}\n{line}"[-QUOTED_CHARS:]
        elif self._logged == limits.HUB_LOG_LINES:
            logger.warning("hub %s prints too much: the rest of this minute is left out", self._hub_id)


class Program:
    """One start of a hub's program."""

    def __init__(self, hub: Hub, env: Mapping[str, str], on_end: Callable[[], None]) -> None:
        self._hub, self._env, self._on_end = hub, inherited_environment() | dict(env), on_end
        self._output: _Output | None = None
        self.has_ended = False  # by itself

    @property
    def log_tail(self) -> str:
        return self._output.log_tail.strip() if self._output else ""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[TransportStreams]:
        """Raises `CallFailed` if it cannot be started."""
        pipe, inbox = asyncio.subprocess.PIPE, Inbox(self._on_end)
        with inbox.stream:
            watcher = await asyncio.create_subprocess_exec(
                sys.executable,
                "-IS",
                watchdog.__file__,
                stdin=pipe,
                env=inherited_environment(),
                start_new_session=True,
            )
            assert watcher.stdin
            process, output = None, _Output(self._hub.id, inbox, watcher.stdin.close)
            try:
                process, self._output = await self._start(output), output
                if not watcher.stdin.is_closing():
                    watcher.stdin.write(b"%d" % process.get_pid())
                requests = cast(asyncio.WriteTransport, process.get_pipe_transport(0))

                async def write(message: bytes) -> None:
                    if output.has_ended or requests.is_closing():
                        raise CallFailed(f"the program of hub {self._hub.id!r} has ended", retry=True, unsent=True)
                    requests.write(message + b"\n")

                yield inbox.stream, Outbox(write, requests.get_write_buffer_size)
            finally:
                self.has_ended = output.has_ended
                if process and (stdin := process.get_pipe_transport(0)):
                    stdin.close()
                watcher.stdin.close()
                try:
                    await watcher.wait()
                    if process:
                        with suppress(TimeoutError):
                            await asyncio.wait_for(output.exited.wait(), watchdog.GRACE_SECONDS)
                finally:
                    inbox.close()
                    if process:
                        process.close()

    async def _start(self, output: _Output) -> asyncio.SubprocessTransport:
        hub = self._hub

        def filled(word: str) -> str:
            return os.path.expanduser(expand(word, os.environ | self._env))

        try:
            command, *arguments = map(filled, (hub.command or "", *(hub.args or ())))
            cwd = hub.cwd and filled(hub.cwd)
            if not (arguments or shutil.which(command)):  # some editors take the whole line as the command
                command, *arguments = shlex.split(command)
            if os.sep not in command:
                command = shutil.which(command, path=self._env.get("PATH")) or command
            process, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: output,
                command,
                *arguments,
                cwd=cwd,
                env=self._env,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            place = f" in {hub.cwd!r}" if hub.cwd else ""
            reason = getattr(error, "strerror", None) or error
            raise CallFailed(f"hub {hub.id!r} cannot start {hub.command!r}{place}: {reason}") from None
        return process
