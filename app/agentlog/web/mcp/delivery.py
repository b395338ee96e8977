"""A delivery: one client's view of a run, as progress notifications and one result."""

from agentlog import limits
from agentlog.catalog.entries import App
from agentlog.log.event import AnyEvent
from agentlog.log.events import Json
from agentlog.log.events.runs import STEP_STARTED, is_about_a_step
from agentlog.projections.partner import Progress, awaits_approval, progress, shortened, tool_result
from agentlog.projections.record import Record
from agentlog.runtime.runtime import Runtime
from agentlog.web.mcp.cursors import Cursor, Cursors
from agentlog.web.mcp.rpc import complete, success
from agentlog.web.sse import RunFeed, encode

WAITING = b": waiting for approval\n\n"  # a comment, for a client that asked for no progress


def result_for(runtime: Runtime, app: App, record: Record) -> Json:
    setups = record.setups if record.accepted.content else []
    hubs = [tool["hub"] for setup in setups for skill in setup["skills"] for tool in skill["tools"] if tool["hub"]]
    return tool_result(record, runtime.hubs.requirements(app, list(dict.fromkeys(hubs))) if hubs else [])


class Delivery(RunFeed):
    __slots__ = ("_app", "_cursors", "_retry", "_runtime", "_streaming", "start")

    def __init__(self, runtime: Runtime, app: App, start: Cursor, retry: bytes | None) -> None:
        """`retry` is the SSE field that goes with the first frame. Without one, no frames are made."""
        super().__init__()
        self._runtime, self._app, self.start, self._retry = runtime, app, start, retry
        self._cursors = None if retry is None else Cursors(runtime.keys, app.id, start)
        self._streaming = retry is not None

    def priming(self) -> bytes:
        """An event with an id and no data, so that the client has a cursor before there is anything to say."""
        return self._frame(self.start.seq, b"")

    def show(self, event: AnyEvent) -> bytes:
        if event.type == STEP_STARTED.name:  # partners see nothing of it
            return b""
        shown, record = self.start.seq, self.record
        self.done = bool(record.ended or (record.needs_caller and event.seq >= shown))
        if not self._streaming or event.seq <= shown:
            return b""
        if self.done:
            return self._frame(event.seq, self._fitted_result())
        if self.start.progress_token is not None and (update := progress(event)):
            return self._frame(event.seq, encode(self._notification(event.seq, update)))
        return WAITING if awaits_approval(event) else b""

    def can_wait(self, event: AnyEvent) -> bool:
        wants_progress = self._streaming and self.start.progress_token is not None
        return is_about_a_step(event) and not (wants_progress and progress(event))

    def result(self) -> Json:
        return result_for(self._runtime, self._app, self.record)

    def _fitted_result(self) -> bytes:
        result = self.result()
        data, content = encode(success(self.start.rpc_id, result)), result["structuredContent"]
        chars = len(content.get("answer") or content.get("partialAnswer", ""))
        while len(data) > limits.SSE_EVENT_BYTES and chars:
            data = encode(success(self.start.rpc_id, shortened(result, chars)))
            chars = int(chars * 0.95 * limits.SSE_EVENT_BYTES / len(data))
        return data

    def _notification(self, seq: int, update: Progress) -> Json:
        facts = {"status": update.status} if update.text is None else {"status": update.status, "offset": update.offset}
        params = {
            "progressToken": self.start.progress_token,
            "progress": seq,
            "message": update.text or update.status,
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

    def __init__(self, runtime: Runtime, app: App, start: Cursor, *, streaming: bool) -> None:
        super().__init__(runtime, app, start, None)
        self._streaming = streaming

    def result(self) -> Json:
        return complete(super().result())

    def _frame(self, seq: int, data: bytes) -> bytes:
        return b"data: %b\n\n" % data
