"""The hub client: one session for each app and hub, so that nobody waits for another's, and none is shared."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic
from typing import TYPE_CHECKING

from agentlog import limits
from agentlog.catalog.pins import Shape
from agentlog.hubs import Link, load_sdk
from agentlog.log.event import SECOND, now
from agentlog.log.events import Json
from agentlog.outbound.calls import CallFailed, NotAuthorized, Reply
from agentlog.outbound.http import Http

if TYPE_CHECKING:
    from agentlog.hubs.session import HubSession

GOODBYE_SECONDS = 1


class Connection:
    """A session must be opened and closed by one task, so it has its own."""

    def __init__(self, http: Http, link: Link) -> None:
        self.link = link
        self.users, self.used_at = 0, monotonic()
        self.tools: dict[str, Shape] = {}
        self.listed_at = 0  # when the listing was asked for
        self.changed_at = 0  # when the hub last said that its tools had changed
        self.listing = asyncio.Lock()
        self._opened, self._closing = asyncio.Event(), asyncio.Event()
        self._session: HubSession | CallFailed | NotAuthorized = CallFailed(f"hub {link.hub.id!r} hung up", retry=True)
        self.task = asyncio.create_task(self._hold(http))

    async def session(self) -> "HubSession":
        await self._opened.wait()
        if isinstance(self._session, Exception):
            raise self._session
        return self._session

    def listed_since(self, since: int) -> bool:
        return self.listed_at >= max(since, self.changed_at, now() - limits.LISTING_SECONDS * SECOND)

    def close(self) -> None:
        if not self._closing.is_set():
            self._closing.set()
            timer = asyncio.get_running_loop().call_later(GOODBYE_SECONDS * self._opened.is_set(), self.task.cancel)
            self.task.add_done_callback(lambda _: timer.cancel())

    def _tools_changed(self) -> None:
        self.changed_at = now()

    async def _hold(self, http: Http) -> None:
        try:
            await load_sdk()
            from agentlog.hubs.session import open_session

            async with open_session(http, self.link, self._tools_changed) as self._session:
                self._opened.set()
                await self._closing.wait()
        except CallFailed as error:
            self._session = CallFailed(str(error), retry=error.retry)  # no call was sent, so none is in doubt
        except NotAuthorized as error:
            self._session = error
        finally:
            self._opened.set()


class HubClient:
    """Its calls raise `CallFailed` or `NotAuthorized`, and take no longer than the hub's `timeout`."""

    def __init__(self, http: Http) -> None:
        self._http = http
        self._current: dict[tuple[str, str], Connection] = {}
        self._open: set[Connection] = set()

    def listed_since(self, app_id: str, hub_id: str, since: int) -> bool:
        connection = self._current.get((app_id, hub_id))
        return connection is not None and connection.listed_since(since)

    async def list_tools(self, link: Link, since: int) -> dict[str, Shape]:
        """The hub's tools as of `since` or later, and at most a minute ago."""
        try:
            async with self._using(link) as connection, connection.listing:
                if not connection.listed_since(since):
                    session, asked_at = await connection.session(), now()
                    connection.tools, connection.listed_at = await session.list_tools(), asked_at
                return connection.tools
        except CallFailed as error:
            raise CallFailed(str(error), retry=error.retry) from None  # a listing changes nothing

    async def call(self, link: Link, name: str, arguments: Json) -> Reply:
        async with self._using(link) as connection:
            return await (await connection.session()).call(name, arguments)

    async def close_idle(self) -> None:
        for connection in list(self._current.values()):
            if not connection.users and monotonic() - connection.used_at > limits.HUB_IDLE_SECONDS:
                self._retire(connection)

    async def close(self) -> None:
        for connection in self._open:
            connection.close()
        await asyncio.gather(*(connection.task for connection in self._open), return_exceptions=True)

    @asynccontextmanager
    async def _using(self, link: Link) -> AsyncIterator[Connection]:
        """After any failure the next call gets a new session. Those under way finish on the old one."""
        connection, key = self._connection(link), (link.app, link.hub.id)
        connection.users += 1
        sound = False
        try:
            async with asyncio.timeout(link.hub.timeout):
                yield connection
            sound = True
        except TimeoutError:
            raise CallFailed(f"hub {link.hub.id!r} did not answer in {link.hub.timeout:g} s", unknown=True) from None
        finally:
            connection.users, connection.used_at = connection.users - 1, monotonic()
            if not sound or self._current.get(key) is not connection:
                self._retire(connection)

    def _connection(self, link: Link) -> Connection:
        key = link.app, link.hub.id
        if old := self._current.get(key):
            if old.link == link and not old.task.done():
                return old
            self._retire(old)
        connection = self._current[key] = Connection(self._http, link)
        self._open.add(connection)
        connection.task.add_done_callback(lambda _: self._open.discard(connection))
        return connection

    def _retire(self, connection: Connection) -> None:
        key = connection.link.app, connection.link.hub.id
        if self._current.get(key) is connection:
            del self._current[key]
        if not connection.users:
            connection.close()
