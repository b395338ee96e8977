"""A test run that is killed leaves nothing running."""

import asyncio
import os
import signal
import socket
import sys
from pathlib import Path

from tests.support.programs import need
from tests.support.servers import environment, free_port
from tests.support.waiting import until
from tools.postgres import PROGRAMS

STARTS_POSTGRES = """
from tools.postgres import Postgres
with Postgres(fsync="off") as server:
    print(server.port, server.folder, flush=True)
    input()
"""
STARTS_A_SERVER = """
import asyncio, sys
from tests.support.servers import launch
async def main(port, folder):
    server = await launch("serve", "--port", port, "--data-dir", folder)
    while b"is listening on" not in await server.stdout.readline():
        pass
    print(port, flush=True)
    input()
asyncio.run(main(*sys.argv[1:]))
"""


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", int(port)))


async def kill_once_started(source, *arguments, kill):
    """Gives the words of its first line, which begins with a port."""
    pipe = asyncio.subprocess.PIPE
    parent = await asyncio.create_subprocess_exec(
        sys.executable, "-c", source, *arguments, stdin=pipe, stdout=pipe, env=environment(), start_new_session=True
    )
    words = (await parent.stdout.readline()).decode().split()
    assert is_listening(words[0])
    kill(parent.pid, signal.SIGKILL)
    await asyncio.wait_for(parent.communicate(), 30)
    return words


async def test_postgres_and_its_folder_go_when_their_parents_whole_group_is_killed():
    need("pg_ctl", PROGRAMS)
    port, folder = await kill_once_started(STARTS_POSTGRES, kill=os.killpg)
    await until(lambda: not Path(folder).exists() and not is_listening(port))


async def test_a_forked_server_goes_when_its_parent_is_killed(tmp_path):
    (port,) = await kill_once_started(STARTS_A_SERVER, str(free_port()), tmp_path, kill=os.kill)
    await until(lambda: not is_listening(port))
