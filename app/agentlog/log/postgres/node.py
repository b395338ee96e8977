"""This process as one node among several: it renews its lease, and polls for what the others have committed.

A notification only makes it poll sooner. It is sent after the commits that it tells of and apart from them, because
`NOTIFY` takes a lock on the whole server until its transaction ends.
"""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

import asyncpg

from agentlog.errors import Unavailable
from agentlog.log.postgres.connections import Connections, connect

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.2  # between polls, when no notification comes
MIN_POLL_SECONDS = 0.02  # between polls, however many come
CURRENT_SECONDS = 1.0  # a node that last knew the whole catalog longer ago than this takes no requests
CATCH_UP_SECONDS = 3.0  # for which a request waits for a poll that is late
TRUSTED_SHARE = 0.9  # of its lease, so that a node gives its runs up before another can take them

_POLL = """
    SELECT (SELECT coalesce(max(position), 0) FROM events),
        (SELECT coalesce(max(seq), 0) FROM events WHERE stream = 'catalog'),
        count(*) FILTER (WHERE expires > now()), count(*) FILTER (WHERE expires > now() AND serving),
        count(*) FILTER (WHERE expires <= now())
    FROM nodes"""
# A node that was paused or cut off while the master key was replaced still has the old one, and gets no lease again.
_RENEW = """
    SELECT renew($1, $2), rotations FROM (SELECT count(*) AS rotations FROM events WHERE stream = 'keys') AS keys
    WHERE rotations = coalesce($3, rotations)"""
_CHANGED = "SELECT DISTINCT stream FROM events WHERE position > $1 AND position <= $2 AND stream || '' = ANY ($3)"


class Node:
    def __init__(
        self,
        url: str,
        subscribed: Callable[[], list[str]],
        wake: Callable[[str], None],
        on_growth: Callable[[], None],
        give_up: Callable[[], None],
    ) -> None:
        self.id = os.urandom(8).hex()
        self.serving = False
        self.servers = 1
        self.orphans = asyncio.Event()  # some node's lease has run out
        self._url, self._subscribed, self._wake, self._give_up = url, subscribed, wake, give_up
        self._on_growth = on_growth
        self._connection = Connections(1, self._connect)
        self._poll_now, self._unannounced, self._alone = asyncio.Event(), False, True
        self._position: int | None = None  # subscribers have been woken for everything up to here
        self._renew_at = self._leased_until = 0.0
        self._expiry: asyncio.TimerHandle | None = None
        self._catalog_seen = 0.0, 0  # when the catalog's end was last polled, and its `seq` then
        self._catalog_read: int | None = None
        self._current_at = 0.0
        self._rotations: int | None = None  # of the master key, when this node joined
        self._outdated = self._poll_failed = False
        self._polling: asyncio.Task[None] | None = None

    @property
    def leased(self) -> bool:
        return monotonic() < self._leased_until

    @property
    def current(self) -> bool:
        return monotonic() - self._current_at < CURRENT_SECONDS and self.leased

    async def catches_up(self) -> bool:
        """Wait to be current as of this moment. A burst of calls delays the poll, which is no reason to refuse them."""
        arrived = monotonic()
        while arrived - self._current_at >= CURRENT_SECONDS:
            if self._poll_failed or not self.leased or monotonic() - arrived > CATCH_UP_SECONDS:
                return False
            await asyncio.sleep(POLL_SECONDS / 2)
        return self.leased

    async def join(self) -> None:
        await self._poll()
        self._polling = asyncio.create_task(self._keep_polling())

    async def leave(self) -> None:
        """End the lease now, so that the other nodes take over its unfinished runs without waiting."""
        if self._polling:
            self._polling.cancel()
            await asyncio.wait([self._polling])
            with suppress(Unavailable):
                await self._connection.fetch("UPDATE nodes SET expires = '-infinity' WHERE id = $1", self.id)
                await self._notify()
        if self._expiry:
            self._expiry.cancel()
        await self._connection.close()

    def announce(self) -> None:
        """Tell the other nodes, soon, that this one has committed."""
        if not self._alone:
            self._unannounced = True
            self._poll_now.set()

    def read_catalog(self, seq: int | None) -> None:
        """Note how far the catalog's subscriber has come. A node is current as of the last end that it has reached."""
        self._catalog_read = seq
        polled_at, end = self._catalog_seen
        if seq is None or seq >= end:
            self._current_at = polled_at

    async def _connect(self) -> asyncpg.Connection:
        # A renewal need not wait for the disk: one that is lost ends a lease early, and the fence still holds.
        connection = await connect(self._url, synchronous_commit="off")
        try:
            await connection.add_listener("agentlog", self._on_notification)
        except BaseException:
            connection.terminate()
            raise
        return connection

    def _on_notification(self, connection: object, process: int, channel: str, sender: str) -> None:
        if sender != self.id:
            self._alone = False
            self._poll_now.set()

    async def _notify(self) -> None:
        await self._connection.fetch("SELECT pg_notify('agentlog', $1)", self.id)

    async def _keep_polling(self) -> None:
        while True:
            await asyncio.sleep(MIN_POLL_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS - MIN_POLL_SECONDS):
                    await self._poll_now.wait()
            self._poll_now.clear()
            try:
                await self._poll()
                self._poll_failed = False
            except Unavailable:
                self._poll_failed = True

    async def _poll(self) -> None:
        if monotonic() >= self._renew_at:
            await self._renew()
        if self._unannounced:
            self._unannounced = False
            await self._notify()
        began = monotonic()
        ((position, catalog_end, living, servers, expired),) = await self._connection.fetch(_POLL)
        self.servers, self._alone, self._catalog_seen = max(1, servers), living <= 1, (began, catalog_end)
        self.read_catalog(self._catalog_read)
        if expired:
            self.orphans.set()
        # Whoever subscribes after this list is made reads the stream first, and so finds all up to `position`.
        if self._position is not None and position > self._position and (streams := self._subscribed()):
            for (stream,) in await self._connection.fetch(_CHANGED, self._position, position, streams):
                self._wake(stream)
        if position != self._position:
            self._on_growth()
        self._position = position

    async def _renew(self) -> None:
        began = monotonic()
        renewed = await self._connection.fetch(_RENEW, self.id, self.serving, self._rotations)
        if not renewed:
            if not self._outdated:
                logger.error("the master key has been replaced: restart this node with the new one")
            self._outdated = True
            raise Unavailable
        ((seconds, self._rotations),) = renewed
        if self._expiry and not self.leased:
            self._lose_lease()
        if self._expiry:
            self._expiry.cancel()
        else:
            self.orphans.set()  # the runs that it gave up may still be its own
        self._renew_at, self._leased_until = began + seconds / 10, began + seconds * TRUSTED_SHARE
        self._expiry = asyncio.get_running_loop().call_later(self._leased_until - monotonic(), self._lose_lease)

    def _lose_lease(self) -> None:
        logger.warning("this node could not renew its lease in time, and gives up its runs")
        if self._expiry:
            self._expiry.cancel()
        self._expiry, self._leased_until = None, 0.0
        self._give_up()
