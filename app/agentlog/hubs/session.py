"""One MCP session with a hub, and the HTTP under it.

The SDK's requests go through our own connection pools, so that they pass the address guard and are bounded in size.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

import aiohttp
import httpx2
import mcp.types as types
import orjson
from mcp import Client, ClientSession, MCPError
from mcp.client.oauth import AuthorizationRequiredError, BearerAuth, OAuthError
from mcp.client.streamable_http import streamable_http_client
from pydantic_core import to_json
from yarl import URL

from agentlog import __version__, limits
from agentlog.catalog.entries import Hub
from agentlog.catalog.pins import Shape
from agentlog.hubs.grants import Link
from agentlog.log.events import Json
from agentlog.outbound.calls import CallFailed, NotAuthorized, Reply, quoted
from agentlog.outbound.guard import PrivateAddress
from agentlog.outbound.http import Http
from agentlog.redaction import redact

for _name in ("mcp.client", "client"):  # they quote what hubs send, which belongs in the trace and nowhere else
    logging.getLogger(_name).setLevel(logging.CRITICAL)

# The annotations that say how risky a tool is.
_HINTS = {"read_only_hint", "destructive_hint", "idempotent_hint", "open_world_hint"}
# The SDK, or a gateway, gives these codes to answers that it lost, so they do not show that nothing was done.
_INCONCLUSIVE_CODES = (types.INVALID_REQUEST, types.INTERNAL_ERROR, types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT)
_AIOHTTP_HEADERS = ("host", "connection", "accept-encoding", "content-length")  # aiohttp writes these itself


@dataclass(slots=True)
class _Exchange:
    """What became of one request. The SDK's errors do not tell a refusal from a lost answer."""

    connected: bool = True
    status: int | None = None


_exchange: ContextVar[_Exchange | None] = ContextVar("exchange", default=None)


@asynccontextmanager
async def open_session(http: Http, link: Link, tools_changed: Callable[[], None]) -> AsyncIterator["HubSession"]:
    async def on_message(message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            tools_changed()

    # Given a plain string, the SDK does not refresh the token and resend the request after a 401.
    auth = BearerAuth(link.token, allow_insecure_http=True) if link.token else None
    with _translate_errors(link):
        async with http_client(http, link.hub, auth) as client:
            transport = streamable_http_client(
                link.hub.url, http_client=client, max_sse_event_size=None, keep_open_on_network_error=True
            )
            async with Client(
                transport,
                client_info=types.Implementation(name="agentlog", version=__version__),
                message_handler=on_message,
                validate_tool_results=False,  # it would raise after the side effect
                cache=None,
            ) as connected:
                yield HubSession(link, connected.session)  # `Client.call_tool` may resend, and its session does not


class HubSession:
    """Its methods raise `CallFailed` or `NotAuthorized`."""

    def __init__(self, link: Link, session: ClientSession) -> None:
        self._link, self._session = link, session

    async def list_tools(self) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {}
        params, size = None, 0
        for _ in range(limits.LISTING_PAGES):
            with _translate_errors(self._link):
                page = await self._session.list_tools(params=params)
                text = to_json({tool.name: _shape(tool) for tool in page.tools}, inf_nan_mode="null").decode()
                shapes |= orjson.loads(self._without_token(text))  # a bound past 64 bits becomes a float
            size += len(text)
            if size > limits.HUB_RESPONSE_BYTES:
                break
            if not page.next_cursor:
                return shapes
            params = types.PaginatedRequestParams(cursor=page.next_cursor)
        raise CallFailed(f"hub {self._link.hub.id!r} lists too many tools")

    async def call(self, name: str, arguments: Json, meta: Json | None) -> Reply:
        with _translate_errors(self._link):
            result = await self._session.call_tool(name, arguments, meta=cast(Any, meta), allow_input_required=True)
        if not isinstance(result, types.CallToolResult):
            raise CallFailed("The tool asked for input from a person, and there is none to ask.")
        pieces = [_as_text(block) for block in result.content]
        if result.structured_content is not None and not any(block.type == "text" for block in result.content):
            pieces.append(to_json(result.structured_content).decode())
        text = self._without_token("\n".join(pieces))
        # An error may quote any credential. Other results are data, which redaction could corrupt.
        if result.is_error:
            text = redact(text)
        if len(text) > limits.TOOL_RESULT_CHARS:
            text = f"{text[: limits.TOOL_RESULT_CHARS]}\n[Cut: the whole result has {len(text)} characters.]"
        return Reply(text, {"isError": True} if result.is_error else None)

    def _without_token(self, text: str) -> str:
        token = self._link.token
        return text.replace(token, "[redacted]") if token and len(token) >= 8 else text


def _shape(tool: types.Tool) -> Shape:
    risks = tool.annotations.model_dump(include=_HINTS, by_alias=True, exclude_none=True) if tool.annotations else {}
    return {"description": tool.description or "", "inputSchema": tool.input_schema, "annotations": risks}


def _as_text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[{block.name}]({block.uri})"
    if isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return f"[Left out: {block.type} content.]"


@contextmanager
def _translate_errors(link: Link) -> Iterator[None]:
    """Turn whatever the SDK raises into `CallFailed` or `NotAuthorized`."""
    exchange = _Exchange()
    token = _exchange.set(exchange)
    try:
        yield
    except Exception as error:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        raise _failure(link, error, exchange) from None
    finally:
        _exchange.reset(token)


def _failure(link: Link, error: Exception, exchange: _Exchange) -> CallFailed | NotAuthorized:
    """The outcome is unknown unless something shows that the hub did not act."""
    hub, status = f"hub {link.hub.id!r}", exchange.status or 0
    if isinstance(error, AuthorizationRequiredError):
        if link.hub.auth == "oauth":
            return NotAuthorized(link.hub.id, error.challenge.scopes if error.challenge else ())
        return CallFailed(f"{hub} refused its token")
    if isinstance(error, OAuthError):
        return CallFailed(f"the token of {hub} cannot be sent: {error}")
    if not isinstance(error, MCPError):
        return CallFailed(f"{hub} sent something that is not MCP ({type(error).__name__})", unknown=True)
    detail = quoted(str(error.__cause__ or error.message))
    if not exchange.connected:
        return CallFailed(f"{hub} cannot be reached: {detail}", retry=True)
    if status >= 300:
        retry = status in (400, 404, 408, 429) or status >= 500  # 400 or 404 may mean a lost session
        return CallFailed(f"{hub} answered HTTP {status}: {detail}", retry=retry, unknown=not 400 <= status < 500)
    if error.code == types.PARSE_ERROR:
        return CallFailed(f"{hub} sent something that is not MCP", unknown=True)
    if error.code in _INCONCLUSIVE_CODES:
        return CallFailed(f"{hub} gave no result: {detail}", retry=True, unknown=True)
    return CallFailed(f"{hub} answered with error {error.code}: {detail}")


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
        url, exchange = URL(str(request.url), encoded=True), _exchange.get()
        if exchange is None or request.method != "POST" or exchange.status not in (None, 307, 308):
            exchange = _Exchange()  # only the request itself counts, and not what resumes or cancels it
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
        exchange.status = response.status
        headers = [header for header in response.raw_headers if header[0].lower() != b"content-encoding"]
        return httpx2.Response(response.status, headers=headers, stream=_Body(response))


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            size = 0
            async for chunk in self._response.content.iter_any():
                size += len(chunk)
                if size > limits.HUB_RESPONSE_BYTES:
                    raise httpx2.ReadError(f"the response is larger than {limits.HUB_RESPONSE_BYTES} bytes")
                yield chunk
        except aiohttp.ClientError as error:
            raise httpx2.ReadError(f"the connection failed: {type(error).__name__}") from None

    async def aclose(self) -> None:
        """The SDK stops reading at the result. Read on briefly to the stream's end, so the connection is reused."""
        try:
            if not self._response.content.is_eof():
                with suppress(TimeoutError, aiohttp.ClientError):
                    async with asyncio.timeout(0.1):
                        await self._response.content.readany()
        finally:
            self._response.release()
