"""A run as server-sent events. An event's id is its `seq`, so a cursor is good on any node and after any restart."""

from aiohttp import web

from app.log.event import AnyEvent
from app.log.runs import RunRow, find_run
from app.log.store import Store
from app.projections.record import Record
from app.projections.team import news
from app.web.service import Service
from app.web.sse import HEADERS, encode
from app.web.wire import HttpError


class Feed:
    """It takes the run's events from the first, and shows those after its cursor. Without one it shows none."""

    __slots__ = ("_after", "done", "record", "seq")

    def __init__(self, after: int | None) -> None:
        self._after = after
        self.record: Record
        self.done = False
        self.seq = 0

    def take(self, events: list[AnyEvent]) -> bytes:
        frames = []
        for event in events:
            if event.seq == 1:
                self.record = Record(event)
            else:
                self.record.add(event)
            self.seq = event.seq
            if self._after is not None and event.seq > self._after:
                data = encode(news(self.record, event))
                frames.append(b"id: %d\nevent: %b\ndata: %b\n\n" % (event.seq, event.type.encode(), data))
            if self.record.ended:
                self.done = True
                break
        return b"".join(frames)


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
    service: Service, request: web.Request, run_id: str, headers: dict[str, str] | None = None
) -> web.StreamResponse:
    """Stream the run from the request's cursor. At its end the answer is 204, on which an EventSource stops."""
    store, after = service.engine.store, cursor_of(request)
    run, last = await existing_run(store, run_id), await store.last(run_id)
    assert last
    if after > last.seq:
        raise HttpError(400, "the cursor must be the id of one of this run's events")
    if run.status not in ("running", "paused") and after >= last.seq - run.erased:
        return web.Response(status=204)
    feed = Feed(after)
    frames = feed.take(await store.read(run_id))
    first = service.streams.retry + (frames or b": keep-alive\n\n")
    return await service.streams.respond(request, run_id, feed, first, headers=HEADERS | (headers or {}))
