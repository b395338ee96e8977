"""Following one call to its result, over as many connections as that takes."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import aiohttp

from agentlog import limits
from agentlog.client.connection import JSON, STREAM, Connection, parse, result_of
from agentlog.client.retry import RetryPolicy, TryAgain
from agentlog.client.values import ClientError, Json, Progress, Rejected, Result
from agentlog.errors import Code
from agentlog.event_stream import EventStreamParser


class Sent(NamedTuple):
    """A call is known by these two, to a cancellation."""

    session: str | None
    rpc_id: int


class _ListenerFailed(Exception):
    """Carries a listener's own error past the retries, which would take a timeout in it for the server's."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Call:
    def __init__(
        self,
        connection: Connection,
        params: Json,
        patience: Callable[[], RetryPolicy],
        on_progress: Callable[[Progress], object] | None,
        cancel: asyncio.Event | None,
    ) -> None:
        self._connection, self._params, self._on_progress, self._cancel = connection, params, on_progress, cancel
        self._new_patience, self._patience = patience, patience()
        self._sent = Sent(None, 0)
        self._cursor: str | None = None
        self._heard = 0  # a repeated call replays its progress, under the same numbers

    async def result(self) -> Result:
        try:
            result = await self._patience.persist(self._attempt)
        except _ListenerFailed as failed:
            raise failed.error from failed.error.__cause__
        if result.content.get("answerTruncated"):  # too long for an event, but not for a plain reply
            return await self._patience.persist(self._whole)
        return result

    async def _whole(self) -> Result:
        return _result(await self._connection.ask("tools/call", self._params))

    async def _attempt(self) -> Result:
        async with await self._connect() as response:
            if response.content_type != STREAM:
                return _result(result_of(parse(await response.read())))
            canceller = asyncio.create_task(self._cancel_when_asked())  # only now is there surely a run to cancel
            try:
                return await self._read(response)
            finally:
                canceller.cancel()
                if response.content.total_bytes:  # it was being served until now, however quietly
                    self._patience.renew()

    async def _connect(self) -> aiohttp.ClientResponse:
        """A new session repeats the call instead of resuming it, since only then could it cancel the call."""
        connection, session = self._connection, await self._connection.open()
        if self._cursor and session == self._sent.session:
            try:
                return await connection.resume(self._cursor, session)
            except Rejected as rejected:
                if rejected.code != Code.INVALID_CURSOR:
                    raise
        message = connection.message("tools/call", {**self._params, "_meta": {"progressToken": "progress"}})
        self._sent, self._cursor = Sent(session, message["id"]), None
        return await connection.post(message, session, f"{JSON}, {STREAM}")

    async def _read(self, response: aiohttp.ClientResponse) -> Result:
        parser = EventStreamParser(2 * limits.SSE_EVENT_BYTES)
        async for chunk in response.content.iter_any():
            try:
                events = parser.feed(chunk)
            except ValueError as error:
                raise Rejected("INVALID_RESPONSE", str(error)) from None
            for event in events:
                message, self._cursor = parse(event.data), event.id
                if "id" in message:
                    return _result(result_of(message))
                if message.get("method") == "notifications/progress":
                    await self._hear(message["params"])
        raise TryAgain("the stream ended before the result")

    async def _hear(self, news: Json) -> None:
        if self._on_progress and news["progress"] > self._heard:
            self._heard, facts = news["progress"], news["_meta"]["agentlog/progress"]
            text = news["message"] if "offset" in facts else ""
            try:
                await tell(self._on_progress, Progress(facts["status"], text, facts.get("offset", 0)))
            except Exception as error:
                raise _ListenerFailed(error) from None

    async def _cancel_when_asked(self) -> None:
        if self._cancel:
            await self._cancel.wait()
            with suppress(ClientError):  # the stream still tells how the run ends
                await self._new_patience().persist(self._send_cancellation)

    async def _send_cancellation(self) -> None:
        connection = self._connection
        if connection.stateless:
            if task_id := (await connection.ask("tools/call", self._params, tasks=True)).get("taskId"):
                await connection.ask("tasks/cancel", {"taskId": task_id}, tasks=True)
            return
        if (session := await connection.open()) != self._sent.session:  # it expired under the open stream
            message = connection.message("tools/call", self._params)
            (await connection.post(message, session, f"{JSON}, {STREAM}")).close()
            self._sent = Sent(session, message["id"])
        await connection.notify("notifications/cancelled", {"requestId": self._sent.rpc_id}, session)


async def tell(listener: Callable[[Any], object], news: object) -> None:
    """A listener may be a plain function or an async one."""
    if inspect.isawaitable(outcome := listener(news)):
        await outcome


def _result(result: Json) -> Result:
    if not isinstance(content := result.get("structuredContent"), dict):
        raise Rejected("INVALID_RESPONSE", "The result is not an agent's.")
    if content.get("errorCode") == Code.REQUEST_IN_PROGRESS:
        raise TryAgain(Code.REQUEST_IN_PROGRESS, 1)
    return Result(content, result.get("_meta", {}).get("agentlog/receipt"))
