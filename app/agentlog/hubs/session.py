"""One MCP session with a hub. Nothing here sends a call twice: retrying is the journal's business."""

import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import mcp.types as types
import orjson
from mcp import Client, ClientSession, MCPError
from mcp.client.oauth import AuthorizationRequiredError, BearerAuth, OAuthError
from mcp.client.streamable_http import streamable_http_client
from pydantic_core import to_json

from agentlog import __version__, limits
from agentlog.catalog.pins import Shape
from agentlog.hubs import Link
from agentlog.hubs.transport import Exchange, exchange, http_client
from agentlog.log.events import Json
from agentlog.outbound.calls import CallFailed, NotAuthorized, Reply, quoted
from agentlog.outbound.http import Http
from agentlog.redaction import redact

for _name in ("mcp.client", "client"):  # they quote what hubs send, which belongs in the trace and nowhere else
    logging.getLogger(_name).setLevel(logging.CRITICAL)

_RISKS = {"read_only_hint", "destructive_hint", "idempotent_hint", "open_world_hint"}
# The SDK, or a gateway, gives these codes to answers that it lost, so they do not show that nothing was done.
_NO_VERDICT = (types.INVALID_REQUEST, types.INTERNAL_ERROR, types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT)


@asynccontextmanager
async def open_session(http: Http, link: Link, tools_changed: Callable[[], None]) -> AsyncIterator["HubSession"]:
    async def hear(message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            tools_changed()

    auth = BearerAuth(link.token, allow_insecure_http=True) if link.token else None  # a plain string never resends
    with _explained(link):
        async with http_client(http, link.hub, auth) as client:
            transport = streamable_http_client(
                link.hub.url, http_client=client, max_sse_event_size=None, keep_open_on_network_error=True
            )
            async with Client(
                transport,
                client_info=types.Implementation(name="agentlog", version=__version__),
                message_handler=hear,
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
            with _explained(self._link):
                page = await self._session.list_tools(params=params)
                text = to_json({tool.name: _shape(tool) for tool in page.tools}, inf_nan_mode="null").decode()
                shapes |= orjson.loads(self._without_token(text))  # a bound past 64 bits becomes a float
            if (size := size + len(text)) > limits.HUB_RESPONSE_BYTES:
                break
            if not page.next_cursor:
                return shapes
            params = types.PaginatedRequestParams(cursor=page.next_cursor)
        raise CallFailed(f"hub {self._link.hub.id!r} lists too many tools")

    async def call(self, name: str, arguments: Json) -> Reply:
        with _explained(self._link):
            result = await self._session.call_tool(name, arguments, allow_input_required=True)
        if not isinstance(result, types.CallToolResult):
            return Reply("The tool asked for input from a person, and there is none to ask.", {"isError": True})
        pieces = [_as_text(block) for block in result.content]
        if result.structured_content is not None and not any(block.type == "text" for block in result.content):
            pieces.append(to_json(result.structured_content).decode())
        text, most = self._without_token("\n".join(pieces)), limits.TOOL_RESULT_CHARS
        if result.is_error:  # it may quote any credential. Other results are data, which only looks like one by chance.
            text = redact(text)
        if len(text) > most:
            text = f"{text[:most]}\n[Cut: the whole result has {len(text)} characters.]"
        return Reply(text, {"isError": True} if result.is_error else None)

    def _without_token(self, text: str) -> str:
        token = self._link.token
        return text.replace(token, "[redacted]") if token and len(token) >= 8 else text


def _shape(tool: types.Tool) -> Shape:
    risks = tool.annotations.model_dump(include=_RISKS, by_alias=True, exclude_none=True) if tool.annotations else {}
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
def _explained(link: Link) -> Iterator[None]:
    noted = Exchange()
    earlier = exchange.set(noted)
    try:
        yield
    except Exception as error:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        raise _failure(link, error, noted) from None
    finally:
        exchange.reset(earlier)


def _failure(link: Link, error: Exception, noted: Exchange) -> CallFailed | NotAuthorized:
    """The outcome is unknown unless something shows that the hub did not act."""
    hub, status = f"hub {link.hub.id!r}", noted.status or 0
    if isinstance(error, AuthorizationRequiredError):
        if link.hub.auth == "oauth":
            return NotAuthorized(link.hub.id, error.challenge.scopes if error.challenge else ())
        return CallFailed(f"{hub} refused its token")
    if isinstance(error, OAuthError):
        return CallFailed(f"the token of {hub} cannot be sent: {error}")
    if not isinstance(error, MCPError):
        return CallFailed(f"{hub} sent something that is not MCP ({type(error).__name__})", unknown=True)
    said = quoted(str(error.__cause__ or error.message))
    if not noted.connected:
        return CallFailed(f"{hub} cannot be reached: {said}", retry=True)
    if status >= 300:
        retry = status in (400, 404, 408, 429) or status >= 500  # the first two: it may have forgotten the session
        return CallFailed(f"{hub} answered HTTP {status}: {said}", retry=retry, unknown=not 400 <= status < 500)
    if error.code == types.PARSE_ERROR:
        return CallFailed(f"{hub} sent something that is not MCP", unknown=True)
    if error.code in _NO_VERDICT:
        return CallFailed(f"{hub} gave no result: {said}", retry=True, unknown=True)
    return CallFailed(f"{hub} answered with error {error.code}: {said}")
