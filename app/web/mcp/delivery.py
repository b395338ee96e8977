"""A delivery: one client's view of a run, as progress notifications and one result."""

from app import limits
from app.catalog.entries import App
from app.engine.engine import Engine
from app.log.event import AnyEvent
from app.log.events import Json
from app.projections.partner import Progress, progress, shortened, tool_result
from app.projections.record import Record
from app.web.mcp.cursors import Cursor, Cursors
from app.web.mcp.rpc import complete, success
from app.web.sse import encode


class Delivery:
    """It takes the run's events from the first, and shows those after its cursor."""

    __slots__ = ("_app", "_cursors", "_engine", "_retry", "_streaming", "done", "record", "seq", "start")

    def __init__(self, engine: Engine, app: App, start: Cursor, retry: bytes | None) -> None:
        """`retry` is the SSE field that goes with the first frame. Without one, no frames are made."""
        self._engine, self._app, self.start, self._retry = engine, app, start, retry
        self._cursors = None if retry is None else Cursors(engine.keys, app.id, start)
        self._streaming = retry is not None
        self.record: Record
        self.done = False
        self.seq = 0

    def priming(self) -> bytes:
        """An event with an id and no data, so that the client has a cursor before there is anything to say."""
        return self._frame(self.start.seq, b"")

    def take(self, events: list[AnyEvent]) -> bytes:
        frames, shown, streaming = [], self.start.seq, self._streaming
        for event in events:
            if event.seq == 1:
                self.record = Record(event)
            else:
                self.record.add(event)
            self.seq = event.seq
            if self.record.ended or (self.record.paused and event.seq >= shown):
                self.done = True
                if streaming and event.seq > shown:
                    frames.append(self._frame(event.seq, self._fitted_result()))
                break
            if streaming and event.seq > shown and self.start.progress_token is not None and (news := progress(event)):
                frames.append(self._frame(event.seq, encode(self._notification(event.seq, news))))
        return b"".join(frames)

    def result(self) -> Json:
        task = self.record.accepted.content
        skills = task["setup"].get("skills", ()) if task else ()
        hubs = [tool["hub"] for skill in skills for tool in skill.get("tools", ())]
        return tool_result(
            self.record, self._engine.hubs.requirements(self._app, list(dict.fromkeys(hubs))) if hubs else []
        )

    def _fitted_result(self) -> bytes:
        result = self.result()
        data, chars = encode(success(self.start.rpc_id, result)), len(result["structuredContent"].get("answer", ""))
        while len(data) > limits.SSE_EVENT_BYTES and chars:
            data = encode(success(self.start.rpc_id, shortened(result, chars)))
            chars = int(chars * 0.95 * limits.SSE_EVENT_BYTES / len(data))
        return data

    def _notification(self, seq: int, news: Progress) -> Json:
        facts = {"status": news.status} if news.text is None else {"status": news.status, "offset": news.offset}
        params = {
            "progressToken": self.start.progress_token,
            "progress": seq,
            "message": news.text or news.status,
            "_meta": {"agentlog/progress": facts},
        }
        return {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}

    def _frame(self, seq: int, data: bytes) -> bytes:
        assert self._cursors
        retry, self._retry = self._retry or b"", b""  # in a frame of its own, older clients would take it for an event
        return b"id: %b\n%bdata: %b\n\n" % (self._cursors.at(seq), retry, data)


class StatelessDelivery(Delivery):
    """For MCP 2026-07-28, whose streams have no cursors."""

    __slots__ = ()

    def __init__(self, engine: Engine, app: App, start: Cursor, *, streaming: bool) -> None:
        super().__init__(engine, app, start, None)
        self._streaming = streaming

    def result(self) -> Json:
        return complete(super().result())

    def _frame(self, seq: int, data: bytes) -> bytes:
        return b"data: %b\n\n" % data
