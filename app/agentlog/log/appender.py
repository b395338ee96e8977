"""The one writer of a stream."""

import asyncio
from collections.abc import Callable, Iterator
from os import urandom
from struct import iter_unpack
from typing import Any

import orjson
from msgspec import Struct

from agentlog.log.event import GENESIS, AnyEvent, E, Event, EventType, P, event_hash, now, payload_digest
from agentlog.log.quotas import Quota

COLUMNS = ("stream", "seq", "type", "version", "at", "envelope", "digest", "hash", "salt", "payload")


def salts() -> Iterator[bytes]:
    """Drawn many at a time, since each call to the system lets go of the GIL."""
    while True:
        for (salt,) in iter_unpack("16s", urandom(4096)):
            yield salt


class Conflict(Exception):
    """Someone else appended first: the `seq`, or the turn of a conversation, was taken."""


class Append(Struct):
    """What one appender contributes to one commit. It is stored whole or not at all."""

    appender: "Appender"
    quota: Quota | None = None  # claimed together with the events
    events: list[AnyEvent] = []
    values: list[Any] = []  # the `COLUMNS` of each event, end to end
    waiters: list[asyncio.Future[list[AnyEvent]]] = []
    queued_at: float = 0  # by the monotonic clock


class Appender:
    """Appends to a stream after a known event. If the stream has moved on, the commit is refused.

    `append` only queues, so no cancellation can leave a gap. Whoever is about to act on an event, or show it,
    awaits `durable` first. After one refused commit the appender is dead, and so is all that it had queued.
    """

    __slots__ = (
        "_enqueue",
        "_salts",
        "committed",
        "failure",
        "hash",
        "latest",
        "on_failure",
        "queued",
        "seq",
        "stream",
    )

    def __init__(
        self, enqueue: Callable[[Append], None], salts: Iterator[bytes], stream: str, after: AnyEvent | None
    ) -> None:
        self._enqueue, self._salts = enqueue, salts
        self.stream = stream
        self.seq = self.committed = after.seq if after else 0
        self.hash = after.hash if after else GENESIS
        self.queued: Append | None = None  # still open for more events
        self.latest: Append | None = None  # the last one that is not yet on disk
        self.failure: Exception | None = None
        self.on_failure: Callable[[], object] | None = None

    def append(
        self, type: EventType[E, P], envelope: E, payload: P, quota: Quota | None = None, stored: object = None
    ) -> Event[E, P]:
        """`stored` is the payload as it goes to disk, if that has references in it."""
        if self.failure:
            raise self.failure
        head, body, salt = orjson.dumps(envelope).decode(), orjson.dumps(stored or payload), next(self._salts)
        stream, seq, at, digest = self.stream, self.seq + 1, now(), payload_digest(salt, body)
        self.hash = link = event_hash(self.hash, digest, stream, seq, type.name, type.version, at, head)
        self.seq = seq
        event = Event(stream, seq, type.name, at, envelope, payload, link)
        if (queued := self.queued) is None:
            queued = self.queued = self.latest = Append(self, quota)
            self._enqueue(queued)
        queued.events.append(event)
        queued.values += (stream, seq, type.name, type.version, at, head, digest, link, salt, body)
        return event

    async def durable(self) -> list[AnyEvent]:
        """Wait until all that was appended is on disk. Returns the stream's events in the commit waited for."""
        if self.failure:
            raise self.failure
        if self.latest is None:
            return []
        waiter: asyncio.Future[list[AnyEvent]] = asyncio.get_running_loop().create_future()
        self.latest.waiters.append(waiter)
        return await waiter

    def settle(self, append: Append, failure: Exception | None) -> None:
        """The store's report on one append."""
        if self.latest is append:
            self.latest = None
        for waiter in append.waiters:
            if waiter.done():
                continue
            if failure:
                waiter.set_exception(failure)
            else:
                waiter.set_result(append.events)
        if not failure:
            self.committed = append.events[-1].seq
        elif not self.failure:
            self.failure = failure
            if self.on_failure:
                self.on_failure()
