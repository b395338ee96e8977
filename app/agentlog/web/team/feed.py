"""A run as server-sent events. An event's id is its `seq`, so a cursor is good on any node and after any restart."""

from functools import partial

from aiohttp import web

from agentlog.log.event import AnyEvent
from agentlog.log.events.runs import is_about_a_step
from agentlog.log.runs import RunRow, find_run, halts
from agentlog.log.store import Store
from agentlog.projections.team import public_event
from agentlog.web.heartbeat import HEARTBEAT
from agentlog.web.service import Service
from agentlog.web.sse import HEADERS, RunFeed, encode
from agentlog.web.tokens import Caller
from agentlog.web.wire import HttpError


class Feed(RunFeed):
    __slots__ = ("_after", "_resumed_at")

    def __init__(self, after: int | None, resumed_at: int | None = None) -> None:
        """Without a cursor it shows nothing. With `resumed_at`, a later pause that needs the caller ends it too."""
        super().__init__()
        self._after, self._resumed_at = after, resumed_at

    def show(self, event: AnyEvent) -> bytes:
        is_news = self._resumed_at is not None and event.seq > self._resumed_at
        self.done = self.record.ended is not None or (is_news and self.record.needs_caller)
        if self._after is None or event.seq <= self._after:
            return b""
        data = encode(public_event(self.record, event))
        return b"id: %d\nevent: %b\ndata: %b\n\n" % (event.seq, event.type.encode(), data)

    def can_wait(self, event: AnyEvent) -> bool:
        return self._after is None and is_about_a_step(event)


async def existing_run(store: Store, run_id: str) -> RunRow:
    if not (run_id.isalnum() and (run := await find_run(store, run_id))):
        raise HttpError(404, "run not found")
    return run


def cursor_of(request: web.Request) -> int:
    text = request.headers.get("Last-Event-ID", "").strip() or request.query.get("after") or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise HttpError(400, "the cursor must be the id of one of this run's events")
    return int(text)


async def follow(
    service: Service, request: web.Request, caller: Caller, run_id: str, headers: dict[str, str] | None = None
) -> web.StreamResponse:
    """Stream the run from the request's cursor. At its end the answer is 204, on which an EventSource stops."""
    store, after = service.runtime.store, cursor_of(request)
    run, last = await existing_run(store, run_id), await store.last(run_id)
    assert last
    if after > last.seq:
        raise HttpError(400, "the cursor must be the id of one of this run's events")
    if not run.is_unfinished and not await halts(store, run_id, after):
        return web.Response(status=204)
    await service.runtime.reads.note(caller.name, "follow", [run_id])
    feed = Feed(after)
    frames = feed.take(await store.read(run_id))
    first = service.streams.retry + (frames or HEARTBEAT)
    allowed = partial(service.tokens.is_current, caller)
    return await service.streams.respond(request, run_id, feed, first, allowed, HEADERS | (headers or {}))
