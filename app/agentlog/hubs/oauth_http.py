"""The HTTP client for the SDK's OAuth steps. It uses our own pools, so its requests pass the guard and are bounded."""

import aiohttp
import httpx2
from yarl import URL

from agentlog.catalog.entries import Hub
from agentlog.hubs.http import NOT_CONNECTED, ConnectionLost, is_trusted, read_body
from agentlog.outbound.http import Http

_AIOHTTP_HEADERS = ("host", "connection", "accept-encoding", "content-length", "user-agent")  # it writes these itself
_STALE_HEADERS = (b"content-encoding", b"content-length")  # once the body is decoded


def oauth_client(http: Http, hub: Hub) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=_Transport(http, hub), trust_env=False)


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, http: Http, hub: Hub) -> None:
        self._http, self._hub = http, hub

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = URL(str(request.url), encoded=True)
        try:
            response = await self._http.session(is_trusted(self._hub, url), writes=True).request(
                request.method,
                url,
                headers=[header for header in request.headers.multi_items() if header[0] not in _AIOHTTP_HEADERS],
                data=await request.aread() or None,
                allow_redirects=False,
            )
            body = await read_body(response)
        except NOT_CONNECTED as error:
            raise httpx2.ConnectError(str(error)) from None
        except (aiohttp.ClientError, ValueError) as error:
            raise httpx2.ReadError(f"the connection failed: {type(error).__name__}") from None
        except ConnectionLost as error:
            raise httpx2.ReadError(error.message) from None
        headers = [header for header in response.raw_headers if header[0].lower() not in _STALE_HEADERS]
        return httpx2.Response(response.status, headers=headers, content=body.decode("utf-8-sig", "replace"))
