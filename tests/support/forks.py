"""The `agentlog` command in a real process, without the second that a new interpreter spends on imports.

Each is forked from a server that has only imported `preload.py`. Tests of how the command starts, such as what it
imports, must use a new interpreter instead.
"""

import asyncio
import multiprocessing
import os
import re
import resource
import signal
import sys
from contextlib import ExitStack, suppress
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from pathlib import Path
from subprocess import PIPE
from threading import Thread
from unittest import mock

from agentlog.cli import main

_CONTEXT = multiprocessing.get_context("forkserver")


def start_fork_server(env):
    _CONTEXT.set_forkserver_preload([__name__, "tests.support.preload"])
    with mock.patch.dict(os.environ, env, clear=True):
        forkserver.ensure_running()


def cap(pid):
    """The process gets 150 MiB more than it has, and 20 seconds of processor time. Only Linux can do this."""
    data_bytes = int(re.search(r"VmData:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024
    resource.prlimit(pid, resource.RLIMIT_DATA, (data_bytes + 150 * 2**20,) * 2)
    resource.prlimit(pid, resource.RLIMIT_CPU, (20, 20))


def end_with_parent():
    """In a forked process, so that a test run or a drill that is killed leaves no server behind."""

    def watch():
        multiprocessing.parent_process().join()
        os._exit(1)

    Thread(target=watch, daemon=True).start()


def _run(arguments, env, files, capped):
    end_with_parent()
    if capped:
        cap(os.getpid())
    os.environ.clear()
    os.environ.update(env)
    for number, file in enumerate(files):
        os.dup2(file.fileno(), number)
        file.close()
    # The inherited objects remember what kind of file they had.
    sys.stdin, sys.stdout = os.fdopen(0, closefd=False), os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    main(arguments, prog_name="agentlog")


class Fork:
    """It has the parts of `asyncio.subprocess.Process` that tests use."""

    stdout = stderr = returncode = None

    async def start(self, arguments, env, *, stdin=None, stdout=PIPE, stderr=PIPE, capped=False):
        """Each stream is a file or a descriptor, or `PIPE` for an output."""
        with ExitStack() as ours:
            files = [
                ours.enter_context(_duplicate(stdin or ours.enter_context(open(os.devnull)))),
                ours.enter_context(await self._pipe("stdout") if stdout == PIPE else _duplicate(stdout)),
                ours.enter_context(await self._pipe("stderr") if stderr == PIPE else _duplicate(stderr)),
            ]
            self._process = _CONTEXT.Process(
                target=_run, args=([*map(str, arguments)], env, files, capped), daemon=True
            )
            self._process.start()
        self.pid, self._ended = self._process.pid, asyncio.Event()
        asyncio.get_running_loop().add_reader(self._process.sentinel, self._note_end)
        return self

    async def _pipe(self, name):
        near, far = multiprocessing.Pipe(duplex=False)
        reader = asyncio.StreamReader()
        await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), near)
        setattr(self, name, reader)
        return far

    def _note_end(self):
        asyncio.get_running_loop().remove_reader(self._process.sentinel)
        self.returncode = self._process.exitcode
        self._process.close()
        self._ended.set()

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    async def wait(self):
        await self._ended.wait()
        return self.returncode

    async def communicate(self):
        async def read(stream):
            return stream and await stream.read()

        out, err, _ = await asyncio.gather(read(self.stdout), read(self.stderr), self.wait())
        return out, err


def _duplicate(file):
    """As a `Connection`, which is how multiprocessing passes a descriptor."""
    return Connection(os.dup(file if isinstance(file, int) else file.fileno()))
