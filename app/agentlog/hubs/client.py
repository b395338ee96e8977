"""The hub client. It keeps one session for each app and hub, so that no app waits for another or shares its state.

A hub that is a program runs once for all apps, since a second copy would contend for its files and ports.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import Context
from time import monotonic
from typing import TYPE_CHECKING

from agentlog import limits
from agentlog.catalog.entries import Hub
from agentlog.catalog.pins import Shape
from agentlog.hubs import load_sdk
from agentlog.hubs.grants import Link
from agentlog.log.event import SECOND, now
from agentlog.log.events import Json
from agentlog.outbound.calls import CallFailed, NotAuthorized, Reply
from agentlog.outbound.http import Http

if TYPE_CHECKING:
    from agentlog.hubs.session import HubSession

CLOSE_SECONDS = 1  # for an open session to end in good order, before it is cancelled
PROGRAM_CLOSE_SECONDS = 5  # longer than its watchdog takes to kill it


def _before_any_call(error: CallFailed) -> CallFailed:
    """Connecting and listing have no outcome to doubt."""
    return CallFailed(str(error), retry=error.retry, wait=error.wait, unsent=True)


def _key(app_id: str, hub: Hub) -> tuple[str, str]:
    return "" if hub.command else app_id, hub.id


class _PooledSession:
    """A session and its last listing. The SDK needs one task to open and close a session, so each has its own."""

    def __init__(self, http: Http, link: Link, retire: Callable[["_PooledSession"], None]) -> None:
        self.link, self._retire = link, retire
        self.users, self.used_at = 0, monotonic()
        self.tools: dict[str, Shape] = {}
        self.listed_at = 0  # when the listing was asked for
        self.changed_at = 0  # when the hub last said that its tools had changed
        self.listing_lock = asyncio.Lock()
        self._opened, self._closing = asyncio.Event(), asyncio.Event()
        # The session once it is open, or else the error that its users get.
        self._session: HubSession | CallFailed | NotAuthorized = CallFailed(
            f"hub {link.hub.id!r} hung up", retry=True, unsent=True
        )
        self.task = asyncio.create_task(self._keep_open(http), context=Context())  # it belongs to no one run

    async def session(self) -> "HubSession":
        await self._opened.wait()
        if isinstance(self._session, Exception):
            raise self._session
        return self._session

    def serves(self, link: Link) -> bool:
        return self.link == link and not self.task.done()

    def listed_since(self, since: int) -> bool:
        return self.listed_at >= max(since, self.changed_at, now() - limits.LISTING_SECONDS * SECOND)

    def close(self) -> None:
        if not self._closing.is_set():
            self._closing.set()
            grace = PROGRAM_CLOSE_SECONDS if self.link.hub.command else CLOSE_SECONDS
            timer = asyncio.get_running_loop().call_later(grace if self._opened.is_set() else 0, self.task.cancel)
            self.task.add_done_callback(lambda _: timer.cancel())

    def _tools_changed(self) -> None:
        self.changed_at = now()

    def _hung_up(self) -> None:
        if self._opened.is_set():
            self._retire(self)

    async def _keep_open(self, http: Http) -> None:
        try:
            await load_sdk()
            from agentlog.hubs.connecting import open_session

            async with open_session(http, self.link, self._tools_changed, self._hung_up) as session:
                self._session = session
                self._opened.set()
                await self._closing.wait()
        except CallFailed as error:
            self._session = _before_any_call(error)
        except NotAuthorized as error:
            self._session = error
        finally:
            self._opened.set()


class HubClient:
    """Its calls raise `CallFailed` or `NotAuthorized`, and take no longer than the hub's `timeout`."""

    def __init__(self, http: Http) -> None:
        self._http = http
        self._current: dict[tuple[str, str], _PooledSession] = {}
        self._open: set[_PooledSession] = set()

    def listed_since(self, app_id: str, hub: Hub, since: int) -> bool:
        pooled = self._current.get(_key(app_id, hub))
        return pooled is not None and pooled.listed_since(since)

    async def list_tools(self, link: Link, since: int) -> dict[str, Shape]:
        """The hub's tools as of `since` or later, and at most a minute ago."""
        current = self._current.get(_key(link.app, link.hub))
        if current and current.serves(link) and current.listed_since(since):
            return current.tools
        try:
            async with self._using(link) as pooled, pooled.listing_lock:
                if not pooled.listed_since(since):
                    session, asked_at = await pooled.session(), now()
                    pooled.tools, pooled.listed_at = await session.list_tools(), asked_at
                return pooled.tools
        except CallFailed as error:
            raise _before_any_call(error) from None

    async def call(self, link: Link, name: str, arguments: Json, meta: Json | None = None) -> Reply:
        async with self._using(link) as pooled:
            return await (await pooled.session()).call(name, arguments, meta)

    def close_idle(self) -> None:
        """Programs are left running, since they may hold state."""
        for pooled in list(self._current.values()):
            if not (pooled.users or pooled.link.hub.command) and monotonic() - pooled.used_at > limits.HUB_IDLE_SECONDS:
                self._retire(pooled)

    def close_outdated(self, hubs: Mapping[str, Hub]) -> None:
        """End the sessions, and so the programs, of hubs that have been changed or disabled."""
        for pooled in list(self._current.values()):
            if hubs[pooled.link.hub.id] != pooled.link.hub:
                self._retire(pooled)

    async def close(self) -> None:
        for pooled in self._open:
            pooled.close()
        await asyncio.gather(*(pooled.task for pooled in self._open), return_exceptions=True)

    @asynccontextmanager
    async def _using(self, link: Link) -> AsyncIterator[_PooledSession]:
        """After a failure the next call gets a new session. Those under way finish on the old one.

        A program is replaced only if it has ended, or has let a call time out.
        """
        pooled, key = self._acquire(link), _key(link.app, link.hub)
        pooled.users += 1
        keep = bool(link.hub.command)
        try:
            async with asyncio.timeout(link.hub.timeout):
                yield pooled
            keep = True
        except CallFailed as error:
            keep = keep and not error.unsent
            raise
        except TimeoutError:
            keep = False
            raise CallFailed(f"hub {link.hub.id!r} did not answer in {link.hub.timeout:g} s", unknown=True) from None
        finally:
            pooled.users, pooled.used_at = pooled.users - 1, monotonic()
            if not keep or self._current.get(key) is not pooled:
                self._retire(pooled)

    def _acquire(self, link: Link) -> _PooledSession:
        key = _key(link.app, link.hub)
        if old := self._current.get(key):
            if old.serves(link):
                return old
            self._retire(old)
        pooled = self._current[key] = _PooledSession(self._http, link, self._retire)
        self._open.add(pooled)
        pooled.task.add_done_callback(lambda _: self._open.discard(pooled))
        return pooled

    def _retire(self, pooled: _PooledSession) -> None:
        key = _key(pooled.link.app, pooled.link.hub)
        if self._current.get(key) is pooled:
            del self._current[key]
        if not pooled.users:
            pooled.close()
