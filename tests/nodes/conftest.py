import asyncio
from contextlib import suppress

import pytest
from yarl import URL

from agentlog.log.location import Location


@pytest.fixture
def node(tmp_path, database_url):
    """`node("a")` is the location of one node: a folder of its own, and the database that all share."""

    def location(name, url=database_url, lease=None):
        return Location(tmp_path / name, f"{url}?agentlog.lease_seconds={lease}" if lease else url)

    return location


@pytest.fixture
def location(node):
    return node("default")


class Relay:
    """Passes TCP on to a loopback port, until it is told to stall. With `fallback`, it is a load balancer."""

    def __init__(self, port, fallback=None):
        self.ports = [port, fallback] if fallback else [port]
        self.flowing = asyncio.Event()
        self.flowing.set()
        self._tasks = set()

    async def start(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    def instead_of(self, url):
        return str(URL(url).with_port(self.port))

    async def stop(self):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _accept(self, reader, writer):
        self._tasks.add(task := asyncio.create_task(self._relay(reader, writer)))
        task.add_done_callback(lambda _: writer.close())

    async def _relay(self, reader, writer):
        for port in self.ports:
            with suppress(ConnectionRefusedError):
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
                await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))
                return

    async def _pump(self, reader, writer):
        try:
            with suppress(ConnectionError):
                while data := await reader.read(65536):
                    await self.flowing.wait()
                    writer.write(data)
        finally:
            writer.close()


@pytest.fixture
async def relay():
    """`await relay(port)` starts a `Relay`."""
    started = []

    async def start(*ports):
        started.append(await Relay(*ports).start())
        return started[-1]

    yield start
    for one in started:
        await one.stop()
