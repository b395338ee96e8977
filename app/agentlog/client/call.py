"""Following one call to its result, over as many connections as that takes."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import aiohttp

from agentlog import limits
from agentlog.client.connection import JSON, STREAM, Connection, parse_object, result_of
from agentlog.client.retry import RetryPolicy, TryAgain
from agentlog.client.values import ClientError, Json, Progress, Rejected, Result
from agentlog.errors import Code
from agentlog.event_stream import EventStreamParser


class _SentAs(NamedTuple):
    """The session and the id under which the call was last sent. A cancellation must name both."""

    session: str | None
    rpc_id: int


class _CallbackFailed(Exception):
    """Carries a callback's error past the retry policy, which would mistake a timeout in it for the server's."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Call:
    def __init__(
        self,
        connection: Connection,
        params: Json,
        new_retry_policy: Callable[[], RetryPolicy],
        on_progress: Callable[[Progress], object] | None,
        cancel: asyncio.Event | None,
    ) -> None:
        self._connection, self._params, self._on_progress, self._cancel = connection, params, on_progress, cancel
        self._new_retry_policy, self._retries = new_retry_policy, new_retry_policy()
        self._sent_as = _SentAs(None, 0)
        self._cursor: str | None = None
        self._last_progress = 0  # the last number reported; a repeated call replays progress under the same numbers

    async def result(self) -> Result:
        try:
            result = await self._retries.run(self._attempt)
        except _CallbackFailed as failed:
            raise failed.error from failed.error.__cause__
        if result.content.get("answerTruncated"):  # too long for an event, but not for a plain reply
            return await self._retries.run(self._fetch_whole_answer)
        return result

    async def _fetch_whole_answer(self) -> Result:
        return _parse_result(await self._connection.request("tools/call", self._params))

    async def _attempt(self) -> Result:
        async with await self._connect() as response:
            if response.content_type != STREAM:
                return _parse_result(result_of(parse_object(await response.read())))
            canceller = asyncio.create_task(self._cancel_when_asked())  # once a stream is open, the run exists
            try:
                return await self._read_stream(response)
            finally:
                canceller.cancel()
                if response.content.total_bytes:  # even a heartbeat shows that the server was serving
                    self._retries.reset()

    async def _connect(self) -> aiohttp.ClientResponse:
        """Resume the stream, or else send the call again: only a session that has sent a call can cancel it."""
        connection = self._connection
        session = await connection.open_session()
        if self._cursor and session == self._sent_as.session:
            try:
                return await connection.resume(self._cursor, session)
            except Rejected as rejected:
                if rejected.code != Code.INVALID_CURSOR:
                    raise
        meta = self._params["_meta"] | {"progressToken": "progress"}
        message = connection.new_request("tools/call", {**self._params, "_meta": meta})
        self._sent_as, self._cursor = _SentAs(session, message["id"]), None
        return await connection.post(message, session, f"{JSON}, {STREAM}")

    async def _read_stream(self, response: aiohttp.ClientResponse) -> Result:
        parser = EventStreamParser(2 * limits.SSE_EVENT_BYTES)
        async for chunk in response.content.iter_any():
            try:
                events = parser.feed(chunk)
            except ValueError as error:
                raise Rejected("INVALID_RESPONSE", str(error)) from None
            for event in events:
                message, self._cursor = parse_object(event.data), event.id
                if "id" in message:
                    return _parse_result(result_of(message))
                if message.get("method") == "notifications/progress":
                    await self._report_progress(message["params"])
        raise TryAgain("the stream ended before the result")

    async def _report_progress(self, params: Json) -> None:
        if not self._on_progress or params["progress"] <= self._last_progress:
            return
        self._last_progress = params["progress"]
        details = params["_meta"]["agentlog/progress"]
        text = params["message"] if "offset" in details else ""
        try:
            await invoke(self._on_progress, Progress(details["status"], text, details.get("offset", 0)))
        except Exception as error:
            raise _CallbackFailed(error) from None

    async def _cancel_when_asked(self) -> None:
        if self._cancel:
            await self._cancel.wait()
            with suppress(ClientError):  # the stream still tells how the run ends
                await self._new_retry_policy().run(self._send_cancellation)

    async def _send_cancellation(self) -> None:
        connection = self._connection
        if connection.stateless:
            # Repeating the call as a task starts nothing new, and gives the id by which to cancel it.
            task = await connection.request("tools/call", self._params, tasks=True)
            if task_id := task.get("taskId"):
                await connection.request("tasks/cancel", {"taskId": task_id}, tasks=True)
            return
        session = await connection.open_session()
        if session != self._sent_as.session:  # the old one expired, and the new one must send the call to cancel it
            message = connection.new_request("tools/call", self._params)
            (await connection.post(message, session, f"{JSON}, {STREAM}")).close()
            self._sent_as = _SentAs(session, message["id"])
        await connection.notify("notifications/cancelled", {"requestId": self._sent_as.rpc_id}, session)


async def invoke(callback: Callable[[Any], object], argument: object) -> None:
    """Call a plain function or an async one."""
    outcome = callback(argument)
    if inspect.isawaitable(outcome):
        await outcome


def _parse_result(result: Json) -> Result:
    content = result.get("structuredContent")
    if not isinstance(content, dict):
        raise Rejected("INVALID_RESPONSE", "The result is not an agent's.")
    if content.get("errorCode") == Code.REQUEST_IN_PROGRESS:
        raise TryAgain(Code.REQUEST_IN_PROGRESS, 1)
    return Result(content, result.get("_meta", {}).get("agentlog/receipt"))
