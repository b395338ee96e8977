"""Following a run over HTTP. MCP, the team API and the console all stream through this."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

import orjson
from aiohttp import web

from agentlog import limits
from agentlog.errors import Code, Refused, Unavailable
from agentlog.log.event import AnyEvent
from agentlog.projections.record import Record
from agentlog.runtime.runtime import Runtime
from agentlog.web.heartbeat import HEARTBEAT, Heartbeat

HEADERS = {"Content-Type": "text/event-stream; charset=utf-8", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
SLICE_BYTES = 256 * limits.KIB
# JSON allows these raw, and some clients split lines on them.
_SEPARATORS = [(character.encode(), b"\\u%04x" % ord(character)) for character in "\u2028\u2029\u0085"]


def encode(value: object) -> bytes:
    """JSON with every character escaped that some client takes for a line break."""
    data = orjson.dumps(value)
    if not data.isascii():
        for raw, escaped in _SEPARATORS:
            if raw[0] in data:
                data = data.replace(raw, escaped)
    return data


@lru_cache(maxsize=64)
def accepts(header: str) -> frozenset[str]:
    """The media ranges that an Accept header allows."""
    ranges = (item.replace(" ", "").lower().split(";") for item in (header or "*/*").split(","))
    return frozenset(name for name, *options in ranges if not {"q=0", "q=0.0", "q=0.00", "q=0.000"} & set(options))


def wants_stream(request: web.Request) -> bool:
    return "text/event-stream" in accepts(request.headers.get("Accept", ""))


class RunFeed(ABC):
    """One client's projection of a run. It takes the run's events from the first, and shows those after its cursor."""

    __slots__ = ("done", "record", "seq")

    def __init__(self) -> None:
        self.record: Record
        self.done = False  # it needs no more events
        self.seq = 0  # of the last event that it took

    def take(self, events: list[AnyEvent]) -> bytes:
        """The frames for the next events."""
        frames = []
        for event in events:
            if event.seq == 1:
                self.record = Record(event)
            else:
                self.record.add(event)
            self.seq = event.seq
            frames.append(self.show(event))
            if self.done:
                break
        return b"".join(frames)

    @abstractmethod
    def show(self, event: AnyEvent) -> bytes:
        """The frame, if any, for the event that the record has just taken. After the last, set `done`."""

    @abstractmethod
    def can_wait(self, event: AnyEvent) -> bool:
        """True only if `show` will have no frame for this event, and will not be done after it."""


class Streams:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._store = runtime, runtime.store
        self._capacity = runtime.capacity
        self.listeners: Counter[str] = Counter()
        self._open: dict[asyncio.Task[object], Callable[[], bool]] = {}
        runtime.catalog.listeners.append(self._cut_revoked)

    @property
    def retry(self) -> bytes:
        """A field, to go inside a frame."""
        return b"retry: %d\n" % (self._runtime.config.server.sse_retry_seconds * 1000)

    async def respond(
        self,
        request: web.Request,
        stream: str,
        feed: RunFeed,
        first: bytes,
        allowed: Callable[[], bool] = lambda: True,
        headers: dict[str, str] = HEADERS,
    ) -> web.StreamResponse:
        """Send `first`, then the feed's frames until it is done, the client leaves, or it is no longer `allowed`."""
        if feed.done:
            return await self.whole(request, feed.record, first, 200, headers)
        response = web.StreamResponse(headers=headers)
        heartbeat = Heartbeat(response, self._runtime.config.server.heartbeat_seconds)
        with self._listening(stream, allowed):
            try:
                await response.prepare(request)
                frames = first or HEARTBEAT
                while not feed.done:
                    if frames:
                        heartbeat.hold()
                        await self._write(response, feed.record, frames)
                        heartbeat.start()
                    frames = feed.take(await self._store.next(stream, feed.seq, feed.can_wait))
                heartbeat.hold()
                await self._write(response, feed.record, frames, is_last=True)
            except (ConnectionError, Unavailable):
                pass  # the client resumes from its cursor
            finally:
                heartbeat.stop()
        return response

    async def whole(
        self, request: web.Request, record: Record, body: bytes, status: int, headers: dict[str, str]
    ) -> web.StreamResponse:
        """A response that is made from a run's record, and may be as large."""
        if len(body) <= SLICE_BYTES:
            return web.Response(body=body, status=status, headers=headers)
        response = web.StreamResponse(status=status, headers=headers)
        response.content_length = len(body)
        with suppress(ConnectionError):
            await response.prepare(request)
            await self._write(response, record, body)
        return response

    async def _write(self, response: web.StreamResponse, record: Record, data: bytes, is_last: bool = False) -> None:
        """Much data goes out in slices, so that it is not copied whole, and counts as held until the client has it."""
        if len(data) <= SLICE_BYTES:
            await (response.write_eof(data) if is_last else response.write(data))  # the end shares its packet
            return
        with self._capacity.sending(record.origin.owner, len(data) + record.reply_chars):
            for start in range(0, len(data), SLICE_BYTES):
                await response.write(data[start : start + SLICE_BYTES])

    async def wait(self, stream: str, feed: RunFeed, allowed: Callable[[], bool] = lambda: True) -> None:
        """Let the feed take events until it is done, for a client that wants only the end."""
        if not feed.done:
            with self._listening(stream, allowed):
                while not feed.done:
                    feed.take(await self._store.next(stream, feed.seq, feed.can_wait))

    @contextmanager
    def _listening(self, stream: str, allowed: Callable[[], bool]) -> Iterator[None]:
        if self.listeners[stream] >= limits.LISTENERS:
            raise Refused(Code.RATE_LIMITED, retry_after=5)
        if not allowed():
            raise Refused(Code.INVALID_MCP_SESSION)
        task = asyncio.current_task()
        assert task
        self.listeners[stream] += 1
        self._open[task] = allowed
        try:
            yield
        finally:
            del self._open[task]
            self.listeners[stream] -= 1
            if not self.listeners[stream]:
                del self.listeners[stream]

    def _cut_revoked(self) -> None:
        for task, allowed in self._open.items():
            if not allowed():
                task.cancel()

    async def finish(self) -> None:
        """Give last frames a moment to go out, and cut the streams that remain. Their clients will resume."""
        if self._open:
            await asyncio.wait(self._open, timeout=0.25)
        for task in self._open:
            task.cancel()
