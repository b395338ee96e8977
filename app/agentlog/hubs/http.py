"""The HTTP under a session with a hub, and the transport that MCP had before Streamable HTTP.

The SDK's requests go through our own connection pools, so that they pass the address guard and are bounded in size.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

import aiohttp
import httpx2
from mcp import MCPError
from mcp.client._transport import TransportStreams
from mcp.types import CONNECTION_CLOSED, INTERNAL_ERROR
from yarl import URL

from agentlog import __version__, limits
from agentlog.catalog.entries import Hub
from agentlog.hubs.repair import repaired, repaired_line
from agentlog.hubs.streams import Inbox, Outbox
from agentlog.outbound.guard import PrivateAddress
from agentlog.outbound.http import Http, release_when_ended
from agentlog.retry_after import retry_after

_AIOHTTP_HEADERS = ("host", "connection", "accept-encoding", "content-length")  # aiohttp writes these itself
_STALE_HEADERS = (b"content-encoding", b"content-length")  # once the body is decoded and repaired
_ENDPOINT_SECONDS = 5  # for an event stream to show that it is of the old transport


@dataclass(slots=True)
class Exchange:
    """What became of one request. The SDK's errors do not tell a refusal from a lost answer."""

    is_handshake: bool = False  # it is several requests, of which the last counts
    connected: bool = True
    status: int | None = None
    had_session: bool = False
    wait: float | None = None  # from `Retry-After`

    def includes(self, request: httpx2.Request) -> bool:
        """The request itself counts, also after a redirect, but not what the SDK sends to resume or cancel it."""
        return request.method == "POST" and (self.is_handshake or self.status in (None, 307, 308))


current_exchange: ContextVar[Exchange | None] = ContextVar("exchange", default=None)


class NoEventStream(Exception):
    """The address does not speak HTTP+SSE either."""


@asynccontextmanager
async def old_transport(
    client: httpx2.AsyncClient, url: str, on_end: Callable[[], None]
) -> AsyncIterator[TransportStreams]:
    """HTTP+SSE. The SDK's own version leaves a request waiting for ever when its POST is refused."""

    async def post(message: bytes) -> None:
        if exchange := current_exchange.get():
            exchange.had_session = True  # it is in the endpoint's address
        try:
            response = await client.post(endpoint, content=message, headers={"Content-Type": "application/json"})
        except httpx2.RequestError as error:
            raise MCPError(CONNECTION_CLOSED, str(error)) from None
        if not response.is_success:
            raise MCPError(INTERNAL_ERROR, response.text or response.reason_phrase)

    async def listen() -> None:
        try:
            with suppress(httpx2.HTTPError):
                async for event in events:
                    if event.event == "message":
                        inbox.put(event.data.encode())
                        await inbox.wait_for_room()
        finally:
            inbox.close()

    async with (
        client.stream("GET", url, headers={"Accept": "text/event-stream"}) as response,
        aclosing(cast(Any, aiter(httpx2.EventSource(response, max_event_size=None)))) as events,
    ):
        endpoint = await _endpoint(url, events)
        inbox = Inbox(on_end)
        listening = asyncio.create_task(listen())
        try:
            with inbox.stream:
                yield inbox.stream, Outbox(post)
        finally:
            inbox.close()
            listening.cancel()
            await asyncio.wait([listening])


async def _endpoint(url: str, events: AsyncIterator[httpx2.ServerSentEvent]) -> str:
    """Where to post messages. Credentials go there too, so it must be at the hub's own origin."""
    with suppress(TimeoutError, httpx2.HTTPError, ValueError):
        async with asyncio.timeout(_ENDPOINT_SECONDS):
            async for event in events:
                if event.event == "endpoint" and (endpoint := URL(url).join(URL(event.data.strip(), encoded=True))):
                    if endpoint.origin() != URL(url).origin():
                        break
                    return str(endpoint)
    raise NoEventStream


def is_trusted(hub: Hub, url: URL) -> bool:
    """The config file vouches for the hub's own host, and for no other that its metadata names."""
    return hub.trusted and url.raw_host == URL(hub.address).raw_host


def http_client(
    http: Http, hub: Hub, auth: httpx2.Auth | None = None, headers: Mapping[str, str] | None = None
) -> httpx2.AsyncClient:
    sent = httpx2.Headers({"User-Agent": f"agentlog/{__version__}"}, encoding="utf-8")
    for name, value in (headers or {}).items():
        sent[name] = value
    return httpx2.AsyncClient(transport=_Transport(http, hub), auth=auth, headers=sent, trust_env=False)


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, http: Http, hub: Hub) -> None:
        self._http, self._hub = http, hub

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, exchange = URL(str(request.url), encoded=True), current_exchange.get()
        if exchange is None or not exchange.includes(request):
            exchange = Exchange()  # which nobody reads
        exchange.had_session |= "mcp-session-id" in request.headers
        try:
            response = await self._http.session(is_trusted(self._hub, url), writes=True).request(
                request.method,
                url,
                headers=[header for header in request.headers.multi_items() if header[0] not in _AIOHTTP_HEADERS],
                data=await request.aread() or None,
                allow_redirects=False,
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, PrivateAddress) as error:
            exchange.connected = False
            raise httpx2.ConnectError(str(error)) from None
        except (aiohttp.ClientError, ValueError) as error:
            raise httpx2.ReadError(f"the connection failed: {type(error).__name__}") from None
        exchange.status, exchange.wait = response.status, retry_after(response.headers)
        headers = httpx2.Headers([header for header in response.raw_headers if header[0].lower() not in _STALE_HEADERS])
        if response.content_type in ("text/plain", "application/octet-stream") and response.status == 200:
            headers["Content-Type"] = "application/json"  # what a server sends when nobody set the type
        return httpx2.Response(response.status, headers=headers, stream=_Body(response))


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """Whole lines of an event stream, or else the whole body, repaired."""
        response, held, size = self._response, bytearray(), 0
        is_stream = response.content_type == "text/event-stream"
        try:
            async for chunk in response.content.iter_any():
                held += chunk
                size += len(chunk)
                if size > limits.HUB_RESPONSE_BYTES:
                    raise httpx2.ReadError(f"the response is larger than {limits.HUB_RESPONSE_BYTES} bytes")
                if is_stream and (b"\n" in chunk or b"\r" in chunk):
                    lines = bytes(held).splitlines(keepends=True)
                    held = bytearray(b"" if lines[-1].endswith((b"\n", b"\r")) else lines.pop())
                    if response.method == "GET" and not all(map(bytes.strip, lines)):
                        size = len(held)  # this stream lasts as long as the session, so the limit is for each event
                    yield b"".join(map(repaired_line, lines))
            if not is_stream:
                yield repaired(bytes(held))
        except aiohttp.ClientError as error:
            raise httpx2.ReadError(f"the connection failed: {type(error).__name__}") from None

    async def aclose(self) -> None:
        """The SDK stops reading at the result. It also closes a response to cancel its call, so the wait is short."""
        release_when_ended(self._response, 0.1)
