"""Streamable HTTP, as a dispatcher under the SDK's session.

A request is one POST, sent and read in its caller's task. The SDK's own transport takes each through three more tasks
and a second HTTP library, and its errors do not tell a refusal from a lost answer.
"""

import asyncio
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from contextvars import Context
from typing import Any

import aiohttp
import msgspec
from mcp import MCPError
from mcp.shared.dispatcher import CallOptions
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp.types import INVALID_REQUEST, REQUEST_TIMEOUT, ErrorData

from agentlog import limits
from agentlog.event_stream import EventStreamParser
from agentlog.hubs.http import ConnectionLost, HttpError, HubHttp, read_body, read_events, release
from agentlog.hubs.repair import is_response, read_message
from agentlog.hubs.streams import Inbox, Outbox
from agentlog.log.events import Json
from agentlog.outbound.calls import CallFailed

_ACCEPT = {"Accept": "application/json, text/event-stream"}
_POST_HEADERS = _ACCEPT | {"Content-Type": "application/json"}
_JSON_TYPES = ("application/json", "text/plain", "application/octet-stream")  # the last two if nobody set the type
_RECONNECT_SECONDS = 1.0  # unless the stream gives a time of its own
_LEAST_RECONNECT_SECONDS = 0.05
_CLOSE_SECONDS = 1


@asynccontextmanager
async def streamable_http(http: HubHttp) -> AsyncIterator["StreamableHttp"]:
    inbox = Inbox(lambda: None)
    with inbox.stream:
        dispatcher = StreamableHttp(http, inbox)
        try:
            yield dispatcher
        finally:
            inbox.close()
            await dispatcher.close()


class StreamableHttp(JSONRPCDispatcher[Any]):
    """The base class takes the hub's own requests and notifications, and writes our notifications and replies."""

    def __init__(self, http: HubHttp, inbox: Inbox) -> None:
        super().__init__(inbox.stream, Outbox(self._tell))
        self._http, self._inbox, self._request_ids = http, inbox, itertools.count(1)
        self._is_initialized = False  # never, in the stateless protocol
        self._listening: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None, **_: Any
    ) -> Json:
        """Raises `MCPError`, `ValueError` for an answer that is not MCP, or `CallFailed` if nothing was sent."""
        opts, request_id = opts or {}, next(self._request_ids)
        message = {"jsonrpc": "2.0", "id": request_id, "method": method} | ({"params": params} if params else {})
        try:
            async with asyncio.timeout(opts.get("timeout")):
                response = await self._post(msgspec.json.encode(message), opts.get("headers", {}))
                if method == "initialize" and (session_id := response.headers.get("Mcp-Session-Id")):
                    self._http.headers["Mcp-Session-Id"], self._http.has_session = session_id, True
                answer = await self._answer_in(response, request_id)
        except TimeoutError:
            raise MCPError(REQUEST_TIMEOUT, f"{method} timed out") from None
        except asyncio.CancelledError:
            if self._is_initialized:  # in the stateless protocol, the closed connection says it
                notice = {"requestId": request_id, "reason": "caller cancelled"}
                self._start(self.notify("notifications/cancelled", notice))
            raise
        if "error" in answer:
            raise MCPError.from_error_data(ErrorData.model_validate(answer["error"]))
        result: Json = answer["result"]
        if method == "initialize":
            self._begin_session(str(result.get("protocolVersion")))
        return result

    async def close(self) -> None:
        """Let cancellations go out first, since ending the session would make them unknown to the hub."""
        if self._listening:
            self._listening.cancel()
        with suppress(TimeoutError, MCPError, CallFailed):
            async with asyncio.timeout(_CLOSE_SECONDS):
                await asyncio.gather(*self._tasks, return_exceptions=True)
                if self._http.has_session:
                    release(await self._http.request("DELETE", self._http.url, _ACCEPT))

    def _begin_session(self, version: str) -> None:
        self._http.headers["MCP-Protocol-Version"], self._is_initialized = version, True
        if self._http.has_session:
            self._listening = self._start(self._listen())

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work, context=Context())  # it belongs to no one run
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _post(self, body: bytes, headers: Mapping[str, str]) -> aiohttp.ClientResponse:
        return await self._http.request("POST", self._http.url, {**_POST_HEADERS, **headers}, body)

    async def _tell(self, message: bytes) -> None:
        """Send a notification or a reply."""
        release(await self._post(message, {}))

    async def _answer_in(self, response: aiohttp.ClientResponse, request_id: int) -> Json:
        if response.content_type == "text/event-stream":
            async with aclosing(self._messages(response)) as messages:
                async for data, is_resumed in messages:
                    message = read_message(data)
                    # A hub may replay more than was asked for, so after a resumption the id must match.
                    if is_response(message) and (not is_resumed or str(message["id"]) == str(request_id)):
                        return message
                    await self._inbox.pass_on(data)
            raise ConnectionLost("its event stream ended without a response")
        body = await read_body(response)
        if response.status == 202:
            raise ConnectionLost("it answered the request with 202 Accepted")
        if response.content_type not in _JSON_TYPES:
            raise MCPError(INVALID_REQUEST, f"Unexpected content type: {response.content_type!a}")
        message = read_message(body)
        if not is_response(message) or ("result" in message and str(message["id"]) != str(request_id)):
            raise ValueError("it is no answer to the request")
        return message

    async def _listen(self) -> None:
        """Read the stream on which the hub may send what belongs to no request."""
        with suppress(ConnectionLost):
            async with aclosing(self._messages(await self._open_stream(None, 0, _RECONNECT_SECONDS))) as messages:
                async for data, _ in messages:
                    await self._inbox.pass_on(data)

    async def _messages(self, response: aiohttp.ClientResponse) -> AsyncGenerator[tuple[bytes, bool]]:
        """Each message of a stream, and whether a GET brought it. A POST's stream can go on only from an event's id."""
        needs_id, last_id, delay = response.method == "POST", None, _RECONNECT_SECONDS
        while True:
            parser = EventStreamParser(limits.HUB_RESPONSE_BYTES)
            async with aclosing(read_events(response, parser)) as events:
                async for event in events:
                    if event.data and event.name in (None, b"", b"message"):
                        yield event.data, response.method == "GET"
            last_id = parser.last_id or last_id
            if parser.retry_seconds is not None:
                delay = max(parser.retry_seconds, _LEAST_RECONNECT_SECONDS)
            if needs_id and not last_id:
                return
            response = await self._open_stream(last_id, delay, delay)

    async def _open_stream(self, last_id: str | None, *delays: float) -> aiohttp.ClientResponse:
        """Try after each delay. Any failure is a `ConnectionLost`: a 401 or 404 here says nothing of the request."""
        headers = {"Accept": "text/event-stream"} | ({"Last-Event-ID": last_id} if last_id else {})
        for delay in delays:
            await asyncio.sleep(delay)
            try:
                response = await self._http.request("GET", self._http.url, headers)
            except (MCPError, CallFailed) as error:
                if isinstance(error, HttpError) and error.status == 405:
                    break
                continue
            if response.content_type == "text/event-stream":
                return response
            release(response)
        raise ConnectionLost("its event stream broke, and could not be resumed")
