"""HTTP+SSE, which MCP had before Streamable HTTP. The SDK's version waits for ever when a POST is refused."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress

from mcp.client._transport import TransportStreams
from yarl import URL

from agentlog import limits
from agentlog.event_stream import EventStreamParser, ServerEvent
from agentlog.hubs.http import ConnectionLost, HttpError, HubHttp, is_same_origin, read_events, release, resolved
from agentlog.hubs.streams import Inbox, Outbox

_ENDPOINT_SECONDS = 5  # for an event stream to show that it is of this transport


class NoEventStream(Exception):
    """The address does not speak HTTP+SSE either."""


@asynccontextmanager
async def old_transport(http: HubHttp, on_end: Callable[[], None]) -> AsyncIterator[TransportStreams]:
    async def post(message: bytes) -> None:
        release(await http.request("POST", endpoint, {"Content-Type": "application/json"}, message))

    async def listen() -> None:
        try:
            with suppress(ConnectionLost):
                async for event in events:
                    if event.name in (None, b"", b"message"):
                        await inbox.pass_on(event.data)
        finally:
            inbox.close()

    try:
        response = await http.request("GET", http.url, {"Accept": "text/event-stream"})
    except HttpError as error:
        raise (error if error.challenge else NoEventStream) from None
    async with aclosing(read_events(response, EventStreamParser(limits.HUB_RESPONSE_BYTES))) as events:
        endpoint = await _endpoint(response.url, events)
        http.has_session = True  # it is in the endpoint's address
        inbox = Inbox(on_end)
        listening = asyncio.create_task(listen())
        try:
            with inbox.stream:
                yield inbox.stream, Outbox(post)
        finally:
            inbox.close()
            listening.cancel()
            await asyncio.wait([listening])


async def _endpoint(url: URL, events: AsyncIterator[ServerEvent]) -> URL:
    """Where to post messages. Credentials go there too, so it must be at the hub's own origin."""
    with suppress(TimeoutError, ConnectionLost, ValueError):
        async with asyncio.timeout(_ENDPOINT_SECONDS):
            async for event in events:
                if event.name == b"endpoint":
                    endpoint = resolved(event.data.decode().strip(), url)
                    if not is_same_origin(endpoint, url):
                        break
                    return endpoint
    raise NoEventStream
