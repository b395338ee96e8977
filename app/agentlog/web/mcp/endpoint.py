"""POST, GET and DELETE on the partner endpoints. Both speak MCP with sessions, and v2 also MCP without."""

import asyncio
from typing import Any

from aiohttp import web

from agentlog import limits
from agentlog.catalog.entries import App
from agentlog.errors import Code, Refused
from agentlog.log.events import Json
from agentlog.log.runs import unfinished_calls
from agentlog.protocol import SESSION_VERSIONS, STATELESS_VERSION, V1_PATH, V2_PATH
from agentlog.web.mcp import rpc
from agentlog.web.mcp.cursors import Cursor, read_cursor
from agentlog.web.mcp.delivery import Delivery
from agentlog.web.mcp.rpc import RpcError, RpcId, RpcMessage
from agentlog.web.mcp.sessions import McpSession, McpSessions
from agentlog.web.mcp.stateless import StatelessEndpoint, is_stateless
from agentlog.web.mcp.tools import CallRefused, Tools
from agentlog.web.service import Route, Service
from agentlog.web.sse import accepts, wants_stream
from agentlog.web.wire import json_response, read_json

PRIMED_FROM = "2025-11-25"  # older clients crash on an event with no data
BATCHING = "2025-03-26"  # the only version that has batches
_JSON_RANGES = {"application/json", "application/*", "*/*"}
_STREAM_RANGES = {"text/event-stream", "text/*", "*/*"}


def routes(service: Service) -> list[Route]:
    sessions, tools, found = McpSessions(service.runtime), Tools(service), []
    for path, stateless in ((V1_PATH, None), (V2_PATH, StatelessEndpoint(service, tools))):
        endpoint = Endpoint(service, sessions, tools, stateless)
        found += [
            Route("POST", path, endpoint.post, "partner", summary="Send an MCP message"),
            Route("GET", path, endpoint.get, "partner", summary="Resume a call from Last-Event-ID"),
            Route("DELETE", path, endpoint.delete, "partner", summary="Close an MCP session"),
        ]
    return found


class Endpoint:
    def __init__(
        self, service: Service, sessions: McpSessions, tools: Tools, stateless: StatelessEndpoint | None
    ) -> None:
        self._service, self._runtime, self._streams = service, service.runtime, service.streams
        self._sessions, self._tools, self._stateless = sessions, tools, stateless

    async def post(self, request: web.Request, app: App) -> web.StreamResponse:
        if accepts(request.headers.get("Accept", "")).isdisjoint(_JSON_RANGES):
            raise Refused(Code.NOT_ACCEPTABLE)
        allowed = self._runtime.catalog.still_allowed(app)
        data = await read_json(request)
        if not allowed():  # the app was revoked while its body was on the way
            raise Refused(Code.INVALID_MCP_SESSION)
        if isinstance(data, list):
            return await self._batch(request, app, data)
        message = rpc.parse_message(data)
        if self._stateless and is_stateless(request, message):
            return await self._stateless.post(request, app, message, allowed)
        try:
            if message.method == "initialize" and message.id is not None:
                return await self._initialize(app, message)
            if message.method == "server/discover":  # stock clients then fall back to `initialize`, and can resume
                raise RpcError(rpc.METHOD_NOT_FOUND, "This endpoint uses initialize.")
            session = await self._session(request, app)
            if message.method == "tools/call" and message.id is not None and wants_stream(request):
                delivery, frames = await self._call(app, session, message, self._streams.retry)
                return await self._streams.respond(request, delivery.start.run_id, delivery, frames, allowed)
            reply = await self._answer(app, session, message)
        except Refused as refusal:
            return rpc.refusal_response(message.id, refusal)
        except (RpcError, CallRefused) as error:
            reply = _reply_to_error(message, error)
        return json_response(reply) if reply else web.Response(status=202)

    async def get(self, request: web.Request, app: App) -> web.StreamResponse:
        headers, allowed = request.headers, self._runtime.catalog.still_allowed(app)
        if not headers.get("Last-Event-ID"):
            raise Refused(Code.METHOD_NOT_ALLOWED)
        if accepts(headers.get("Accept", "")).isdisjoint(_STREAM_RANGES):
            raise Refused(Code.NOT_ACCEPTABLE)
        session = await self._session(request, app)
        cursor = read_cursor(self._runtime.keys, app.id, headers["Last-Event-ID"])
        events = await self._runtime.store.read(cursor.run_id)
        if not events:
            raise Refused(Code.INVALID_CURSOR)
        agent_id, run_input = events[0].envelope["agent"], events[0].content
        request_id = headers.get("EasyPOS-Agent-Request-Id", "").strip()
        if headers.get("EasyPOS-Agent-Id", agent_id) != agent_id or (
            request_id and run_input and request_id != run_input["request_id"]
        ):
            raise Refused(Code.INVALID_CURSOR)
        delivery = Delivery(self._runtime, app, cursor, self._streams.retry)
        frames = (delivery.priming() if session.protocol >= PRIMED_FROM else b"") + delivery.take(events)
        return await self._streams.respond(request, cursor.run_id, delivery, frames, allowed)

    async def delete(self, request: web.Request, app: App) -> web.Response:
        await self._sessions.close(await self._session(request, app))
        return web.Response(status=204)

    async def _session(self, request: web.Request, app: App) -> McpSession:
        if request.headers.get("MCP-Protocol-Version", SESSION_VERSIONS[0]) not in SESSION_VERSIONS:
            if self._stateless and request.headers["MCP-Protocol-Version"] == STATELESS_VERSION:
                # That version has no batch, GET or DELETE.
                raise Refused(Code.INVALID_REQUEST if request.method == "POST" else Code.METHOD_NOT_ALLOWED)
            raise Refused(Code.UNSUPPORTED_PROTOCOL_VERSION)
        return await self._sessions.of(request, app)

    async def _initialize(self, app: App, message: RpcMessage) -> web.Response:
        asked = message.params.get("protocolVersion")
        if not isinstance(asked, str):
            raise RpcError(rpc.INVALID_PARAMS, "protocolVersion is required.")
        protocol = asked if asked in SESSION_VERSIONS else SESSION_VERSIONS[0]
        result = {
            "protocolVersion": protocol,
            "capabilities": {"tools": {"listChanged": False}},
            "serverInfo": rpc.SERVER,
        }
        return json_response(
            rpc.success(message.id, result), headers={"Mcp-Session-Id": await self._sessions.open(app, protocol)}
        )

    async def _batch(self, request: web.Request, app: App, batch: list[Any]) -> web.Response:
        session = await self._session(request, app)
        if session.protocol != BATCHING or not 0 < len(batch) <= limits.BATCH_MESSAGES:
            raise Refused(Code.INVALID_REQUEST)
        messages = [rpc.parse_message(data) for data in batch]
        self._service.rates.spend(app, self._runtime.store.nodes, len(messages) - 1)

        async def answer(message: RpcMessage) -> Json | None:
            try:
                return await self._answer(app, session, message)
            except Refused as refusal:
                return rpc.transport_error(message.id, refusal)
            except (RpcError, CallRefused) as error:
                return _reply_to_error(message, error)

        replies = [reply for reply in await asyncio.gather(*map(answer, messages)) if reply]
        return json_response(replies) if replies else web.Response(status=202)

    async def _answer(self, app: App, session: McpSession, message: RpcMessage) -> Json | None:
        """The whole reply to a message, or None if it needs none."""
        if message.id is None:
            if message.method == "notifications/cancelled" and rpc.is_id(message.params.get("requestId")):
                await self._cancel(app, session, message.params["requestId"])
            return None
        if message.method == "tools/call":
            allowed = self._runtime.catalog.still_allowed(app)
            delivery, _ = await self._call(app, session, message, None)
            await self._streams.wait(delivery.start.run_id, delivery, allowed)
            return rpc.success(message.id, delivery.result())
        if message.method == "tools/list":
            return rpc.success(message.id, {"tools": self._tools.listing(app, message.params)})
        if message.method == "ping":
            return rpc.success(message.id, {})
        raise RpcError(rpc.METHOD_NOT_FOUND, "Method not found.")

    async def _call(
        self, app: App, session: McpSession, message: RpcMessage, retry: bytes | None
    ) -> tuple[Delivery, bytes]:
        """Start or join a run. Returns its delivery, and the frames so far."""
        assert message.id is not None
        token = rpc.progress_token(message)
        admitted = await self._tools.call(app, message.params, self._call_digest(session, message.id))
        delivery = Delivery(self._runtime, app, Cursor(admitted.run_id, admitted.start, message.id, token), retry)
        priming = delivery.priming() if retry and session.protocol >= PRIMED_FROM else b""
        return delivery, priming + delivery.take(admitted.events)

    async def _cancel(self, app: App, session: McpSession, rpc_id: RpcId) -> None:
        """Clients reuse ids. A cancellation that could mean several runs stops none."""
        await self._runtime.store.flush()
        runs = await unfinished_calls(self._runtime.store, self._call_digest(session, rpc_id))
        if len(runs) == 1:
            await self._service.operations(f"app {app.id}").cancel(runs.pop())

    def _call_digest(self, session: McpSession, rpc_id: RpcId) -> str:
        return self._runtime.keys.digest("call", f"{session.id}{rpc_id!r}")


def _reply_to_error(message: RpcMessage, error: RpcError | CallRefused) -> Json:
    return rpc.failure(message.id, error) if isinstance(error, RpcError) else rpc.success(message.id, error.result)
