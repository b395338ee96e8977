"""The SDK's HTTP, carried by our own pools, so that it passes the guard and is bounded in size."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass

import aiohttp
import httpx2
from yarl import URL

from agentlog import __version__, limits
from agentlog.catalog.entries import Hub
from agentlog.outbound.guard import PrivateAddress
from agentlog.outbound.http import Http

_OWN_HEADERS = ("host", "connection", "accept-encoding", "content-length")  # aiohttp writes these


@dataclass(slots=True)
class Exchange:
    """What became of one request. The SDK's errors do not tell a refusal from a lost answer."""

    connected: bool = True
    status: int | None = None


exchange: ContextVar[Exchange | None] = ContextVar("exchange", default=None)


def is_trusted(hub: Hub, url: URL) -> bool:
    """The config file vouches for the hub's own host, and for no other that its metadata names."""
    return hub.trusted and url.raw_host == URL(hub.url).raw_host


def http_client(http: Http, hub: Hub, auth: httpx2.Auth | None = None) -> httpx2.AsyncClient:
    headers = {"User-Agent": f"agentlog/{__version__}"}
    return httpx2.AsyncClient(transport=_Transport(http, hub), auth=auth, headers=headers, trust_env=False)


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, http: Http, hub: Hub) -> None:
        self._http, self._hub = http, hub

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, noted = URL(str(request.url), encoded=True), exchange.get()
        if noted is None or request.method != "POST" or noted.status not in (None, 307, 308):
            noted = Exchange()  # only the request itself counts, and not what resumes or cancels it
        try:
            response = await self._http.session(is_trusted(self._hub, url), writes=True).request(
                request.method,
                url,
                headers=[header for header in request.headers.multi_items() if header[0] not in _OWN_HEADERS],
                data=await request.aread() or None,
                allow_redirects=False,
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, PrivateAddress) as error:
            noted.connected = False
            raise httpx2.ConnectError(str(error)) from None
        except (aiohttp.ClientError, ValueError) as error:
            raise httpx2.ReadError(f"the connection failed: {type(error).__name__}") from None
        noted.status = response.status
        headers = [header for header in response.raw_headers if header[0].lower() != b"content-encoding"]
        return httpx2.Response(response.status, headers=headers, stream=_Body(response))


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            size = 0
            async for chunk in self._response.content.iter_any():
                if (size := size + len(chunk)) > limits.HUB_RESPONSE_BYTES:
                    raise httpx2.ReadError(f"the response is larger than {limits.HUB_RESPONSE_BYTES} bytes")
                yield chunk
        except aiohttp.ClientError as error:
            raise httpx2.ReadError(f"the connection failed: {type(error).__name__}") from None

    async def aclose(self) -> None:
        """The SDK stops reading at the result. The stream's end is just behind, and frees the connection."""
        try:
            if not self._response.content.is_eof():
                with suppress(TimeoutError, aiohttp.ClientError):
                    async with asyncio.timeout(0.1):
                        await self._response.content.readany()
        finally:
            self._response.release()
