"""HTTP requests to a hub's address. They use our own connection pools, so they pass the guard and are bounded."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from http.client import responses

import aiohttp
import httpx2
from mcp import MCPError
from mcp.client.oauth import Challenge
from mcp.types import CONNECTION_CLOSED, INTERNAL_ERROR, ErrorData
from multidict import CIMultiDict
from yarl import URL

from agentlog import limits
from agentlog.catalog.entries import Hub
from agentlog.event_stream import EventStreamParser, ServerEvent
from agentlog.hubs.grants import Link
from agentlog.hubs.repair import read_message
from agentlog.outbound.calls import CallFailed, quoted
from agentlog.outbound.guard import PrivateAddress
from agentlog.outbound.http import Http, read_up_to, release_when_ended
from agentlog.retry_after import retry_after

NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, PrivateAddress)
_ERROR_BYTES = 64 * limits.KIB
_LINGER_SECONDS = 0.1  # short, because closing a response is also how the stateless protocol cancels its call


class HttpError(MCPError):
    """The hub answered with a status that is no success."""

    def __init__(self, response: aiohttp.ClientResponse, error: ErrorData, had_session: bool) -> None:
        super().__init__(error.code, error.message, error.data)
        self.status, self.wait, self.had_session = response.status, retry_after(response.headers), had_session
        self.challenge = Challenge.from_response(httpx2.Response(response.status, headers=response.raw_headers), "")


class ConnectionLost(MCPError):
    """The request may have arrived, and its answer has not."""

    def __init__(self, detail: str) -> None:
        super().__init__(CONNECTION_CLOSED, detail)


def is_trusted(hub: Hub, url: URL) -> bool:
    """The config file vouches for the hub's own host, and for no other that its metadata names."""
    return hub.trusted and url.raw_host == URL(hub.address).raw_host


class HubHttp:
    """The requests of one session."""

    def __init__(self, http: Http, link: Link) -> None:
        self.url = resolved(link.address.url)
        self.headers = CIMultiDict(link.headers)  # of every request
        self.has_session = False
        self._cookies = aiohttp.CookieJar(unsafe=True, quote_cookie=False)  # `unsafe`: the host may be an address
        self._hub_id, self._pool = link.hub.id, http.session(is_trusted(link.hub, self.url), writes=True)
        if link.token:
            if not (link.token.isascii() and link.token.isprintable()):
                raise CallFailed(f"the token of hub {link.hub.id!r} cannot be sent: a header cannot hold it")
            self.headers["Authorization"] = f"Bearer {link.token}"

    async def request(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None = None
    ) -> aiohttp.ClientResponse:
        """A successful response. Raises `HttpError`, `ConnectionLost`, or `CallFailed` if nothing was sent."""
        sent = self.headers.copy()
        sent.update(headers)
        for _ in range(limits.HUB_REDIRECTS + 1):
            response = await self._send(method, url, sent, body)
            if 200 <= response.status < 300:
                return response
            error, target = await _error_in(response), _redirect_target(response)
            if target is None:
                break
            if not _may_follow(response, target):
                error.message = f"its redirect to {target.origin()}{target.raw_path} is not followed"
                break
            url = target
        raise HttpError(response, error, self.has_session)

    async def _send(
        self, method: str, url: URL, headers: CIMultiDict[str], body: bytes | None
    ) -> aiohttp.ClientResponse:
        """With the session's cookies, by which a load balancer may keep it on one server."""
        if cookies := self._cookies.filter_cookies(url):
            headers = headers.copy()
            headers.setdefault("Cookie", "; ".join(f"{name}={cookie.coded_value}" for name, cookie in cookies.items()))
        try:
            response = await self._pool.request(method, url, headers=headers, data=body, allow_redirects=False)
        except NOT_CONNECTED as error:
            detail = f"hub {self._hub_id!r} cannot be reached: {quoted(str(error))}"
            raise CallFailed(detail, retry=True, unsent=True) from None
        except (aiohttp.ClientError, ValueError) as error:
            raise _broken(error) from None
        if "Set-Cookie" in response.headers:
            self._cookies.update_cookies_from_headers(response.headers.getall("Set-Cookie"), url)
        return response


async def read_body(response: aiohttp.ClientResponse) -> bytes:
    """Raises `ConnectionLost`."""
    try:
        body = await read_up_to(response, limits.HUB_RESPONSE_BYTES + 1)
    except aiohttp.ClientError as error:
        raise _broken(error) from None
    finally:
        response.release()
    if len(body) > limits.HUB_RESPONSE_BYTES:
        raise _too_large()
    return body


async def read_events(response: aiohttp.ClientResponse, parser: EventStreamParser) -> AsyncGenerator[ServerEvent]:
    """Until the stream ends or breaks. Raises `ConnectionLost` if it is too large.

    A GET's stream may last as long as the session, so there the limit is only the parser's, for each event.
    """
    try:
        async for chunk in response.content.iter_any():
            if response.method == "POST" and response.content.total_bytes > limits.HUB_RESPONSE_BYTES:
                raise _too_large()
            for event in parser.feed(chunk):
                yield event
    except aiohttp.ClientError:
        pass
    except ValueError:
        raise _too_large() from None
    finally:
        release(response)


def release(response: aiohttp.ClientResponse) -> None:
    if response.method == "GET":  # its stream is not about to end
        response.release()
    else:
        release_when_ended(response, _LINGER_SECONDS)


def resolved(address: str, base: URL | None = None) -> URL:
    """With what a request cannot hold escaped. yarl would undo escapes, even in a signature. Raises `ValueError`."""
    try:
        escaped = URL(str(httpx2.URL(address)), encoded=True)
    except httpx2.InvalidURL:
        raise ValueError("it is no address") from None
    return base.join(escaped) if base else escaped


def is_same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, str(one.raw_host).lower(), one.port) == (other.scheme, str(other.raw_host).lower(), other.port)


async def _error_in(response: aiohttp.ClientResponse) -> ErrorData:
    """The body's JSON-RPC error, or else its text, unless that is a page for browsers."""
    body = b""
    with suppress(aiohttp.ClientError):
        async with response:
            if response.content_type not in ("text/html", "text/event-stream"):
                body = await read_up_to(response, _ERROR_BYTES)
    try:
        return ErrorData.model_validate(read_message(body).get("error"))
    except ValueError:
        words = body.decode(errors="replace").strip()
        return ErrorData(code=INTERNAL_ERROR, message=words or responses.get(response.status, ""))


def _redirect_target(response: aiohttp.ClientResponse) -> URL | None:
    if response.status in (301, 302, 303, 307, 308) and (location := response.headers.get("Location")):
        with suppress(ValueError):
            target = resolved(location, response.url)
            return target if target.raw_host and target.port else None
    return None


def _may_follow(response: aiohttp.ClientResponse, target: URL) -> bool:
    """Credentials go along, so it must stay at the hub's origin, or move up to HTTPS there, and keep its method."""
    url = response.url
    is_upgrade = url.is_default_port() and is_same_origin(url.with_port(None).with_scheme("https"), target)
    keeps_method = response.method == "GET" or response.status in (307, 308)
    return keeps_method and "@" not in target.raw_authority and (is_same_origin(url, target) or is_upgrade)


def _broken(error: Exception) -> ConnectionLost:
    return ConnectionLost(f"the connection failed: {type(error).__name__}")  # its text may quote a header


def _too_large() -> ConnectionLost:
    return ConnectionLost(f"the response is larger than {limits.HUB_RESPONSE_BYTES} bytes")
