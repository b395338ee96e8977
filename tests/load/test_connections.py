"""New connections, on the event loop that the server really uses."""

import asyncio
import select
import socket
from contextlib import ExitStack

import pytest

from tests.support.servers import Served

CONNECTIONS = 200


def test_a_burst_of_connections_is_not_accepted_one_pass_of_the_loop_at_a_time(location):
    """On a busy node each pass is long, and another app's connection would wait behind the whole burst."""

    async def passes_to_answer_all():
        server, passes = await Served(None, location).start(), 0
        address = "127.0.0.1", int(server.url.rpartition(":")[2])
        with ExitStack() as sockets:
            clients = [sockets.enter_context(socket.create_connection(address)) for _ in range(CONNECTIONS)]
            for client in clients:
                client.sendall(b"GET /livez HTTP/1.0\r\n\r\n")
            while len(select.select(clients, [], [], 0)[0]) < CONNECTIONS:
                await asyncio.sleep(0)
                passes += 1
        await server.stop()
        return passes

    assert pytest.importorskip("uvloop").run(passes_to_answer_all()) < CONNECTIONS / 4
