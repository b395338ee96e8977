"""Opening a session with a hub: finding which transport and which version of MCP it speaks."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import mcp.types as types
from mcp import ClientSession, MCPError
from mcp.client._transport import TransportStreams
from mcp.shared.dispatcher import Dispatcher
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

from agentlog import __version__
from agentlog.hubs.conforming import Conforming
from agentlog.hubs.failures import cause_of, translate_errors
from agentlog.hubs.grants import Link
from agentlog.hubs.http import HttpError, HubHttp
from agentlog.hubs.old_transport import NoEventStream, old_transport
from agentlog.hubs.program import Program
from agentlog.hubs.session import HubSession
from agentlog.hubs.streamable import streamable_http
from agentlog.outbound.calls import CallFailed
from agentlog.outbound.http import Http

for _name in ("mcp.client", "mcp.shared", "client"):  # they quote what hubs send, which belongs only in the trace
    logging.getLogger(_name).setLevel(logging.CRITICAL)

Transport = AbstractAsyncContextManager[Dispatcher[Any]]
Handshake = Callable[[ClientSession], Awaitable[object]]
Connect = Callable[[Transport, Handshake], Awaitable[ClientSession]]


@asynccontextmanager
async def open_session(
    http: Http, link: Link, tools_changed: Callable[[], None], hung_up: Callable[[], None]
) -> AsyncIterator[HubSession]:
    """`hung_up` may also be called for a way of connecting that was tried and given up."""

    async def on_message(message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            tools_changed()

    async def connect(transport: Transport, handshake: Handshake) -> ClientSession:
        async with AsyncExitStack() as attempt:
            session = ClientSession(
                dispatcher=Conforming(await attempt.enter_async_context(transport)),
                client_info=types.Implementation(name="agentlog", version=__version__),
                message_handler=on_message,
                validate_tool_results=False,  # it would raise after the side effect
            )
            await handshake(await attempt.enter_async_context(session))
            stack.push_async_exit(attempt.pop_all())
        return session

    with translate_errors(link):
        async with AsyncExitStack() as stack:
            if link.hub.command:
                session = await _connect_to_program(link, connect, hung_up)
            else:
                session = await _connect_to_address(http, link, connect, hung_up)
            yield HubSession(link, session)


async def _connect_to_program(link: Link, connect: Connect, hung_up: Callable[[], None]) -> ClientSession:
    """`initialize` is tried first, since some programs crash on the newer `server/discover`, or never answer it."""
    program = Program(link.hub, link.env, hung_up)
    try:
        return await connect(_over(program.running()), ClientSession.initialize)
    except Exception as error:
        if program.has_ended:
            detail = f"the program of hub {link.hub.id!r} ended before it answered: {program.log_tail}"
            raise CallFailed(detail.removesuffix(": ")) from None
        if not isinstance(cause_of(error), MCPError):
            raise
    return await connect(_over(Program(link.hub, link.env, hung_up).running()), _discover_or_initialize)


async def _connect_to_address(http: Http, link: Link, connect: Connect, hung_up: Callable[[], None]) -> ClientSession:
    try:
        return await connect(streamable_http(HubHttp(http, link)), _discover_or_initialize)
    except Exception as error:
        refusal = cause_of(error)
        # These statuses are the specification's signs of the old transport.
        if not (isinstance(refusal, HttpError) and refusal.status in (400, 404, 405)):
            raise
    try:
        return await connect(_over(old_transport(HubHttp(http, link), hung_up)), ClientSession.initialize)
    except NoEventStream:
        raise refusal from None


async def _discover_or_initialize(session: ClientSession) -> None:
    """A hub that does not know `server/discover` may answer it in any way, or even by hanging up."""
    with suppress(MCPError, ValueError, RuntimeError):  # the last if it names no stateless version that we know
        await session.discover()
        return
    try:
        await session.initialize()
    except MCPError as error:
        if error.code != types.UNSUPPORTED_PROTOCOL_VERSION:
            raise
        await session.discover()  # it is stateless after all, and may have been slow to start


@asynccontextmanager
async def _over(transport: AbstractAsyncContextManager[TransportStreams]) -> AsyncIterator[Dispatcher[Any]]:
    async with transport as streams:
        yield JSONRPCDispatcher(*streams)
