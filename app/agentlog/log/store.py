"""The store: shared commits, reads and subscriptions, over a backend that runs SQL.

One writer takes what is waiting, from every stream and in order, and commits it together, with no timer. Nothing is
published before its commit has returned. SQL given to `query`, `lookup` and `execute` must suit every backend,
with `?` for parameters.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from agentlog.background import retry_while_unavailable
from agentlog.errors import Code, Refused, Unavailable
from agentlog.log.appender import COLUMNS, Append, Appender, Conflict, salts
from agentlog.log.definitions import Definitions, definition_stream
from agentlog.log.event import DAY, AnyEvent, E, Event, EventType, P, Row, now
from agentlog.log.events import Nothing
from agentlog.log.follower import Follower
from agentlog.log.migrations import FORMAT_VERSION
from agentlog.log.quotas import QuotaUse
from agentlog.log.reports import REPORTS, Report
from agentlog.log.subscriptions import CanWait, Subscriptions
from agentlog.log.upcasting import decode

if TYPE_CHECKING:
    from agentlog.log.text_index import TextIndex

logger = logging.getLogger(__name__)

PAGE = 256
SMALL_BATCH = 16  # appends; so few are never spread over two commits
PROBE_SECONDS = 1.0
PROBE = "INSERT INTO reports VALUES ('probe', ?) ON CONFLICT (name) DO UPDATE SET position = excluded.position"
SELECT_ROWS = f"SELECT position, {', '.join(COLUMNS)} FROM events"
SELECT_ENVELOPES = SELECT_ROWS.replace("payload", "NULL")  # rows that read as if they were erased
SELECT_HASHES = "SELECT hash FROM events WHERE position > ? AND position <= ? ORDER BY position"

Rows = Sequence[Sequence[Any]]


def placeholders(count: int) -> str:
    """The inside of `IN (...)` or `VALUES (...)`. With no values it is `NULL`, since PostgreSQL has no empty list."""
    return ", ".join("?" * count) or "NULL"


class InvalidWrite(ValueError):
    """The database refused a value, or a constraint failed. Unlike after a `Conflict`, trying again cannot help."""


class Store(ABC):
    format = FORMAT_VERSION  # lower in an old store that was opened without upgrading it
    available = True  # False while this node cannot be sure that it is current
    index: "TextIndex"
    nodes = 1  # how many servers share the store

    def __init__(self, writable: bool) -> None:
        self.writable = writable
        self.follower = Follower(self)
        self.definitions = Definitions(self.definition_text)
        self._salts = salts()
        self._queue: list[Append] = []
        self._flushes: list[asyncio.Event] = []
        self._writer: asyncio.Task[None] | None = None
        self._oldest_at: float | None = None  # when the first append of the commit under way was made
        self._failed_at: float | None = None  # when the last write failed, unless one has succeeded since
        self._subscribers = Subscriptions()
        self.held: dict[str, Appender] = {}  # streams that only this process appends to for now

    # What a backend provides. Each raises `Unavailable` when the database fails.

    @abstractmethod
    async def query(self, sql: str, *params: object) -> Rows:
        """Read, in a transaction that ends before this returns."""

    async def lookup(self, sql: str, *params: object) -> Rows:
        """Like `query`, for at most a page of rows found by index."""
        return await self.query(sql, *params)

    async def query_many(self, columns: Sequence[str], source: str, *params: object) -> Rows:
        """Like `query` of `SELECT columns FROM source`, for thousands of rows that hold only numbers and text."""
        return await self.query(f"SELECT {', '.join(columns)} FROM {source}", *params)

    @abstractmethod
    async def execute(self, sql: str, *params: object) -> None:
        """Write durably to a table outside the log."""

    @abstractmethod
    async def insert(self, batch: list[Append]) -> list[Append]:
        """Commit all that `within_quota` lets through, and return that. On `Conflict`, commit nothing."""

    @abstractmethod
    async def insert_with_secrets(self, event: Sequence[Any], secrets: Mapping[str, bytes], after: int) -> None:
        """In one transaction, add the `COLUMNS` of one event and replace all secrets.

        Raises `Conflict` unless this is the only writer, and `after` is still the last position.
        """

    @abstractmethod
    async def advance_report(self, report: Report, after: int, until: int, rows: str) -> None:
        """In one transaction, merge a JSON array of rows into a report and move its position from `after` to `until`.

        If the position is not `after`, do nothing.
        """

    async def settled(self) -> int:
        """The highest position at or below which no further event can appear.

        That is the last one, since writers take turns on every backend, and so commit in the order of positions.
        """
        return int((await self.lookup("SELECT coalesce(max(position), 0) FROM events"))[0][0])

    @abstractmethod
    async def adopt(self) -> list[str]:
        """Take over the running runs that no other node drives. Returns the ids of all that are now this node's."""

    async def wait_for_orphans(self) -> None:
        """Return when another node may have left runs behind."""
        await asyncio.Event().wait()

    async def require_available(self) -> None:  # noqa: B027
        """Raise `Unavailable` unless this node is current enough for a request that has just arrived."""

    def check_lease(self) -> None:  # noqa: B027
        """Raise `Unavailable` if another node may have taken over this one's runs by now."""

    @abstractmethod
    async def rebuild_tables(self, reports: Sequence[str]) -> None:
        """Make the triggers' tables and the indexes again, and put these reports back to empty at position 0."""

    @abstractmethod
    async def scrub(self) -> None:
        """Remove the copies of erased payloads that the database itself still holds."""

    @abstractmethod
    async def close(self) -> None: ...

    async def rebuild(self) -> None:
        """Make every derived table and index again from the events."""
        await self.rebuild_tables([report.table for report in REPORTS])
        await self.follower.catch_up(*REPORTS)
        await self.index.rebuild()

    # Appending

    def appender(self, stream: str, after: AnyEvent | None = None) -> Appender:
        return Appender(self._enqueue, self._salts, stream, after)

    async def record(self, stream: str, type: EventType[E, P], envelope: E, payload: P) -> Event[E, P]:
        """Append one event to a stream that many append to, wherever its end is."""
        while True:
            appender = self.appender(stream, await self.last(stream))
            event = appender.append(type, envelope, payload)
            try:
                await appender.durable()
            except Conflict:
                continue
            return event

    async def record_with_secrets(
        self, stream: str, type: EventType[E, Nothing], envelope: E, secrets: Mapping[str, bytes], after: int
    ) -> None:
        """See `insert_with_secrets`. It wakes no follower, so it is for a command that has the store to itself."""
        appends: list[Append] = []
        Appender(appends.append, self._salts, stream, await self.last(stream)).append(type, envelope, Nothing())
        await self.insert_with_secrets(appends[0].values, secrets, after)

    async def flush(self) -> None:
        """Wait until all that has been appended so far is committed or refused."""
        if self._writer:
            flushed = asyncio.Event()
            self._flushes.append(flushed)
            await flushed.wait()

    @property
    def lag(self) -> float:
        """Seconds for which the oldest append in the commit under way has waited."""
        return monotonic() - self._oldest_at if self._oldest_at else 0

    async def takes_writes(self) -> bool:
        """After a failed commit it tries a small write itself, since a node that gets no calls would never find out."""
        if self._failed_at and monotonic() - self._failed_at > PROBE_SECONDS:
            self._failed_at = monotonic()
            with suppress(Unavailable):
                await self.execute(PROBE, now())
                self._failed_at = None
        return self.available and not self._failed_at

    def _enqueue(self, append: Append) -> None:
        append.queued_at = monotonic()
        self._queue.append(append)
        if self._writer is None:
            self._writer = asyncio.create_task(self._write(), context=Context())  # or its log lines would name this run

    async def _write(self) -> None:
        batch: list[Append] = []
        try:
            while self._queue or self._flushes:
                flushes, self._flushes = self._flushes, []
                size = len(self._queue) if flushes else self._batch_size(len(batch))
                batch, self._queue = self._queue[:size], self._queue[size:]
                self._oldest_at = batch[0].queued_at if batch else None
                await asyncio.sleep(0)  # lets a run that was just accepted add its next events to this commit
                for append in batch:
                    append.appender.queued = None
                await self._commit(batch)
                for flushed in flushes:
                    flushed.set()
        finally:
            self._writer = self._oldest_at = None

    def _batch_size(self, last_size: int) -> int:
        """If all runs waited for one commit, the event loop would be idle during it. So it takes about half of them.

        The others are those of the last commit, which are about to append again, and the rest of the queue.
        """
        waiting = sum([bool(append.waiters) for append in self._queue])
        return len(self._queue) if waiting <= SMALL_BATCH else (last_size + len(self._queue) + 1) // 2

    async def _commit(self, batch: list[Append]) -> None:
        sound = []
        for append in batch:
            if failure := append.appender.failure:
                append.appender.settle(append, failure)
            else:
                sound.append(append)
        try:
            committed = await self.insert(sound) if sound else []
        except Exception as error:
            if len(sound) > 1 and not isinstance(error, Unavailable):  # find the culprit, and spare its neighbours
                await self._commit(sound[: len(sound) // 2])
                await self._commit(sound[len(sound) // 2 :])
            else:
                if isinstance(error, Unavailable):
                    self._failed_at = monotonic()
                elif not isinstance(error, Conflict):
                    logger.error("the store refused events of %s: %r", sound[0].appender.stream, error)
                for append in sound:
                    append.appender.settle(append, error)
            return
        if committed:
            self._failed_at = None
        if self._queue:  # a pass later, so that the next commit has begun before those who waited for this one run
            asyncio.get_running_loop().call_soon(self._publish, sound, committed)
        else:
            self._publish(sound, committed)

    def _publish(self, sound: list[Append], committed: list[Append]) -> None:
        self.follower.wake()
        for append in committed:
            append.appender.settle(append, None)
            self.wake(append.appender.stream, append.events)
        if len(committed) < len(sound):
            for append in sound:
                if append.appender.committed < append.events[-1].seq:
                    append.appender.settle(append, Refused(Code.QUOTA_EXCEEDED))

    @staticmethod
    def within_quota(batch: list[Append], use: Mapping[str, QuotaUse]) -> list[Append]:
        """The appends that may be committed, given what each owner with a quota in the batch has used."""
        return [a for a in batch if not a.quota or use[a.quota.owner].claim(a.quota, a.events[0].at // DAY)]

    # Reading

    async def rows(self, stream: str, after: int = 0, limit: int = PAGE) -> list[Row]:
        found = await self.lookup(
            f"{SELECT_ROWS} WHERE stream = ? AND seq > ? ORDER BY seq LIMIT ?", stream, after, limit
        )
        return [Row(*row) for row in found]

    async def read(self, stream: str, after: int = 0, limit: int = PAGE) -> list[AnyEvent]:
        """One page of a stream."""
        rows = await self.rows(stream, after, limit)
        return await decode(rows, self.definitions) if rows else []

    async def read_batched(self, stream: str) -> list[AnyEvent]:
        """Like `read`, for a stream that probably does not exist. A backend may look for many of those at once."""
        return await self.read(stream)

    async def decode(self, rows: Iterable[Row]) -> list[AnyEvent]:
        """Stored events as today's code reads them."""
        return await decode(rows, self.definitions)

    async def definition_text(self, digest: str) -> bytes | None:
        return next((row.payload for row in await self.rows(definition_stream(digest), limit=1)), None)

    async def events(self, stream: str, after: int = 0) -> AsyncIterator[AnyEvent]:
        """The rest of a stream as it stands, a page at a time."""
        while True:
            page = await self.read(stream, after)
            for event in page:
                yield event
            if len(page) < PAGE:
                return
            after = page[-1].seq
            await asyncio.sleep(0)

    async def last(self, stream: str) -> AnyEvent | None:
        found = await self.lookup(f"{SELECT_ROWS} WHERE stream = ? ORDER BY seq DESC LIMIT 1", stream)
        return (await self.decode([Row(*found[0])]))[0] if found else None

    async def scan(self, after: int, until: int, limit: int = PAGE) -> list[Row]:
        """One page of all streams, by position."""
        sql = f"{SELECT_ROWS} WHERE position > ? AND position <= ? ORDER BY position LIMIT ?"
        return [Row(*row) for row in await self.query(sql, after, until, limit)]

    async def hashes(self, after: int, until: int) -> bytes:
        """The hashes of the events in a range of positions, end to end."""
        return b"".join(link for (link,) in await self.query(SELECT_HASHES, after, until))

    # Following

    async def next(self, stream: str, after: int, can_wait: CanWait | None = None) -> list[AnyEvent]:
        """The next events of a stream, waiting for some if need be. A reader that is not waiting here costs nothing.

        Events that `can_wait` may be kept back until one comes that cannot, which spares the reader a waking.
        """
        while True:
            subscription = self._subscribers.open(stream, after, can_wait)  # before the read, so no commit is missed
            try:
                appender = self.held.get(stream)
                if not (appender and appender.committed <= after) and (page := await self.read(stream, after)):
                    await asyncio.sleep(0)  # a long replay takes turns with everyone else
                    return page
                if committed := await subscription.woken:
                    return committed
            finally:
                self._subscribers.close(stream, subscription)

    async def follow(self, stream: str, after: int) -> AsyncIterator[AnyEvent]:
        """Every later event of a stream, for ever, outlasting any failure of the database."""
        while True:
            page = await retry_while_unavailable(partial(self.next, stream, after))
            for event in page:
                yield event
            after = page[-1].seq

    def wake(self, stream: str, events: list[AnyEvent] | None = None) -> None:
        """Hand a stream's subscribers its newly committed events or, without any, make them read again."""
        for subscription in self._subscribers.get(stream, ()):
            subscription.hear(events or [])
