"""One MCP session with a hub, over whichever transport it speaks, and what each failure says about a call's fate."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any, cast

import mcp.types as types
import orjson
from mcp import Client, ClientSession, MCPError
from mcp.client.oauth import AuthorizationRequiredError, BearerAuth, OAuthError
from mcp.client.streamable_http import streamable_http_client
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic_core import to_json

from agentlog import __version__, limits
from agentlog.catalog.pins import Shape
from agentlog.hubs.grants import Link
from agentlog.hubs.http import Exchange, NoEventStream, current_exchange, http_client, old_transport
from agentlog.hubs.program import Program
from agentlog.hubs.results import is_true, result_text, shape_of
from agentlog.log.events import Json
from agentlog.outbound.calls import CallFailed, NotAuthorized, Reply, quoted
from agentlog.outbound.http import Http
from agentlog.redaction import redact

for _name in ("mcp.client", "mcp.shared", "client"):  # they quote what hubs send, which belongs only in the trace
    logging.getLogger(_name).setLevel(logging.CRITICAL)

# The SDK, or a gateway, gives these codes to answers that it lost, so they do not show that nothing was done.
_INCONCLUSIVE_CODES = (types.INVALID_REQUEST, types.INTERNAL_ERROR, types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT)
# Servers built on the TypeScript SDK's examples answer a forgotten session with 400, where the specification has 404.
_NO_SESSION = re.compile(
    r"(bad request: )?(no valid session|invalid( or missing)? session|session not found|server not initialized"
    r"|no transport found)",
    re.IGNORECASE,
)

Connect = Callable[[Any, str], Awaitable[ClientSession]]  # takes a transport, and the SDK's `mode`


@asynccontextmanager
async def open_session(
    http: Http, link: Link, tools_changed: Callable[[], None], hung_up: Callable[[], None]
) -> AsyncIterator["HubSession"]:
    """`hung_up` may also be called for a way of connecting that was tried and given up."""

    async def on_message(message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            tools_changed()

    async def connect(transport: Any, mode: str) -> ClientSession:
        client = Client(
            transport,
            mode=mode,
            client_info=types.Implementation(name="agentlog", version=__version__),
            message_handler=on_message,
            middleware=[_conform],
            validate_tool_results=False,  # it would raise after the side effect
            cache=None,
        )
        return (await stack.enter_async_context(client)).session  # `Client.call_tool` may resend, and this does not

    with _translate_errors(link, Exchange(is_handshake=True)) as exchange:
        async with AsyncExitStack() as stack:
            if link.hub.command:
                session = await _connect_to_program(link, connect, hung_up)
            else:
                # Given a plain string, the SDK does not refresh the token and resend the request after a 401.
                auth = BearerAuth(link.token, allow_insecure_http=True) if link.token else None
                client = await stack.enter_async_context(http_client(http, link.hub, auth, link.headers))
                session = await _connect_to_address(client, link.address.url, exchange, connect, hung_up)
            yield HubSession(link, session)


async def _connect_to_program(link: Link, connect: Connect, hung_up: Callable[[], None]) -> ClientSession:
    """`initialize` is tried first, since some programs crash on the newer `server/discover`, or never answer it."""
    program = Program(link.hub, link.env, hung_up)
    try:
        return await connect(program.running(), "legacy")
    except Exception as error:
        if program.has_ended:
            detail = f"the program of hub {link.hub.id!r} ended before it answered: {program.log_tail}"
            raise CallFailed(detail.removesuffix(": ")) from None
        if not isinstance(_cause(error), MCPError):
            raise
    return await connect(Program(link.hub, link.env, hung_up).running(), "auto")


async def _connect_to_address(
    client: Any, url: str, exchange: Exchange, connect: Connect, hung_up: Callable[[], None]
) -> ClientSession:
    try:
        streamable = streamable_http_client(
            url, http_client=client, max_sse_event_size=None, keep_open_on_network_error=True
        )
        return await connect(streamable, "auto")
    except Exception as refusal:
        if exchange.status not in (400, 404, 405):  # the specification's signs of the old transport
            raise
        try:
            return await connect(old_transport(client, url, hung_up), "legacy")
        except Exception as error:
            raise (refusal if isinstance(_cause(error), NoEventStream) else error) from None


async def _conform(message: Any, call_next: Any) -> Json:
    """Give the SDK a listing or a result that passes its validation, in place of one that may be a little off."""
    raw: Json = await call_next(message)
    if message.method == "tools/call":
        kind = raw.get("resultType") or ("task" if raw.keys() - {"_meta"} == {"task"} else "complete")
        if kind == "input_required":
            return raw
        if kind != "complete":
            raise ValueError("the call is still going on")
        content = [{"type": "text", "text": result_text(raw)}]
        return {"resultType": kind, "content": content, "isError": is_true(raw.get("isError"))}
    if message.method == "tools/list":
        is_modern = message.context.protocol_version in MODERN_PROTOCOL_VERSIONS
        named = (tool for tool in raw["tools"] or () if isinstance(tool, dict) and isinstance(tool.get("name"), str))
        page = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        cursor = {} if raw.get("nextCursor") is None else {"nextCursor": str(raw["nextCursor"])}
        return page | cursor | {"tools": [_conforming_tool(tool, is_modern) for tool in named]}
    return raw


def _conforming_tool(tool: Json, is_modern: bool) -> Json:
    """The SDK needs the schema only in the stateless protocol, where it says which arguments are also headers."""
    shape = shape_of(tool)
    schema = {key: value for key, value in shape["inputSchema"].items() if is_modern and key != "$schema"}
    return {"name": tool["name"], "inputSchema": schema | {"type": "object"}, "_meta": shape}


class HubSession:
    """Its methods raise `CallFailed` or `NotAuthorized`."""

    def __init__(self, link: Link, session: ClientSession) -> None:
        self._link, self._session = link, session

    async def list_tools(self) -> dict[str, Shape]:
        """An empty cursor is a cursor. Some hubs mean the end by it, and then refuse it or start again."""
        shapes: dict[str, Shape] = {}
        cursor, size = None, 0
        for _ in range(limits.LISTING_PAGES):
            try:
                with _translate_errors(self._link, Exchange()):
                    params = None if cursor is None else types.PaginatedRequestParams(cursor=cursor)
                    page = await self._session.list_tools(params=params)
                    text = to_json({tool.name: tool.meta for tool in page.tools}, inf_nan_mode="null").decode()
                    listed: Json = orjson.loads(self._without_secrets(text))  # a bound past 64 bits becomes a float
            except CallFailed as error:
                if cursor == "" and not (error.retry or error.unknown):
                    return shapes
                raise
            if cursor == "" and listed.keys() <= shapes.keys() and (listed or not page.next_cursor):
                return shapes
            shapes, size, cursor = shapes | listed, size + len(text), page.next_cursor
            if size > limits.HUB_RESPONSE_BYTES:
                break
            if cursor is None:
                return shapes
        raise CallFailed(f"hub {self._link.hub.id!r} lists too many tools")

    async def call(self, name: str, arguments: Json, meta: Json | None) -> Reply:
        async def send(state: str | None) -> types.CallToolResult | types.InputRequiredResult:
            with _translate_errors(self._link, Exchange()):
                result = await self._session.call_tool(
                    name, arguments, meta=cast(Any, meta), request_state=state, allow_input_required=True
                )
            if isinstance(result, types.InputRequiredResult) and (
                result.input_requests or result.request_state is None
            ):
                raise CallFailed("The tool asked for input from a person, and there is none to ask.")
            return result

        result, delay = await send(None), 0.05
        try:
            while isinstance(result, types.InputRequiredResult):  # only a state: the hub wants to be asked again
                await asyncio.sleep(delay)
                result, delay = await send(result.request_state), min(delay * 2, 1)
        except (CallFailed, NotAuthorized) as error:  # whatever refused this round, the earlier ones have run
            raise CallFailed(str(error), retry=True, unknown=True) from None
        text = self._without_secrets(cast(types.TextContent, result.content[0]).text)
        # An error may quote any credential. Other results are data, which redaction could corrupt.
        if result.is_error:
            text = redact(text)
        if len(text) > limits.TOOL_RESULT_CHARS:
            text = f"{text[: limits.TOOL_RESULT_CHARS]}\n[Cut: the whole result has {len(text)} characters.]"
        return Reply(text, {"isError": True} if result.is_error else None)

    def _without_secrets(self, text: str) -> str:
        for secret in self._link.secrets():
            text = text.replace(secret, "[redacted]")
        return text


def _cause(error: Exception) -> Exception:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error


@contextmanager
def _translate_errors(link: Link, exchange: Exchange) -> Iterator[Exchange]:
    """Turn whatever the SDK raises into `CallFailed` or `NotAuthorized`."""
    token = current_exchange.set(exchange)
    try:
        yield exchange
    except Exception as error:
        raise _failure(link, _cause(error), exchange) from None
    finally:
        current_exchange.reset(token)


def _failure(link: Link, error: Exception, exchange: Exchange) -> CallFailed | NotAuthorized:
    """The outcome is unknown unless something shows that the hub did not act."""
    hub, status = f"hub {link.hub.id!r}", exchange.status or 0
    if isinstance(error, CallFailed):
        return error
    if isinstance(error, AuthorizationRequiredError) and link.hub.auth == "oauth":
        return NotAuthorized(link.hub.id, error.challenge.scopes if error.challenge else ())
    if status == 401 and (link.token or link.headers):
        return NotAuthorized(link.hub.id)
    if isinstance(error, AuthorizationRequiredError):
        return CallFailed(f"{hub} refused its token")
    if isinstance(error, OAuthError):
        return CallFailed(f"the token of {hub} cannot be sent: {error}")
    if not isinstance(error, MCPError):
        return CallFailed(f"{hub} sent something that is not MCP ({type(error).__name__})", unknown=True)
    detail = quoted(str(error.__cause__ or error.message))
    if not exchange.connected:
        return CallFailed(f"{hub} cannot be reached: {detail}", retry=True, unsent=True)
    if exchange.had_session and (status == 404 or (status == 400 and _NO_SESSION.match(detail))):
        return CallFailed(
            f"{hub} answered HTTP {status}: it has forgotten the session", retry=True, wait=0, unsent=True
        )
    if status >= 300:
        wait, retry = exchange.wait, status in (400, 404, 408, 429) or status >= 500
        detail = f"{hub} answered HTTP {status}: {detail}" + (f" (try again in {wait:.0f} s)" if wait else "")
        return CallFailed(detail, retry=retry, wait=wait, unknown=not 400 <= status < 500)
    if error.code == types.PARSE_ERROR:
        return CallFailed(f"{hub} sent something that is not MCP", unknown=True)
    if error.code in _INCONCLUSIVE_CODES:
        return CallFailed(f"{hub} gave no result: {detail}", retry=True, unknown=True)
    return CallFailed(f"{hub} answered with error {error.code}: {detail}")
