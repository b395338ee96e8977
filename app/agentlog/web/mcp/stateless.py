"""MCP 2026-07-28: no session and no cursor, because each request carries all that the server needs.

A closed stream ends the request and not the run. Repeating the call's `requestId` follows the run again.
"""

from collections.abc import Callable

from aiohttp import web

from agentlog.catalog.entries import App
from agentlog.errors import Code, Refused
from agentlog.log.events import Json
from agentlog.protocol import CAPABILITIES, NAMED_BY, SESSION_VERSIONS, STATELESS_VERSION, TASKS, VERSION, unwrap_header
from agentlog.web.mcp import rpc
from agentlog.web.mcp.cursors import Cursor
from agentlog.web.mcp.delivery import StatelessDelivery
from agentlog.web.mcp.rpc import RpcError, RpcMessage, Violation, complete
from agentlog.web.mcp.tasks import Tasks
from agentlog.web.mcp.tools import CallRefused, Tools
from agentlog.web.service import Service
from agentlog.web.sse import wants_stream
from agentlog.web.wire import json_response

SUPPORTED = (STATELESS_VERSION, *SESSION_VERSIONS)
UNCACHEABLE = {"ttlMs": 0, "cacheScope": "private"}  # a listing is one app's, and holds links that expire
DISCOVERY = {
    "supportedVersions": SUPPORTED,
    "capabilities": {"tools": {"listChanged": False}, "extensions": {TASKS: {}}},
    **UNCACHEABLE,
}


def is_stateless(request: web.Request, message: RpcMessage) -> bool:
    """Whether a message belongs to 2026-07-28 or later, and not to the era of sessions."""
    header, meta = request.headers.get("MCP-Protocol-Version"), message.params.get("_meta")
    if isinstance(meta, dict) and VERSION in meta:
        return meta[VERSION] != header or header not in SESSION_VERSIONS
    if message.method == "initialize":
        return False
    return message.method == "server/discover" or (header is not None and header not in SESSION_VERSIONS)


class StatelessEndpoint:
    def __init__(self, service: Service, tools: Tools) -> None:
        self._runtime, self._streams, self._tools = service.runtime, service.streams, tools
        self._tasks = tasks = Tasks(service)
        self._task_methods = {"tasks/get": tasks.get, "tasks/update": tasks.update, "tasks/cancel": tasks.cancel}

    async def post(
        self, request: web.Request, app: App, message: RpcMessage, allowed: Callable[[], bool]
    ) -> web.StreamResponse:
        try:
            if message.method is None:
                raise Refused(Code.INVALID_REQUEST)
            if message.id is None:  # with no session, the id in a cancellation could be any client's
                return web.Response(status=202)
            declares_tasks = _check(request, message)
            if message.method == "tools/call" and not declares_tasks:
                return await self._call(request, app, message, allowed)
            result = await self._answer(app, message.method, message.params, declares_tasks)
        except CallRefused as refused:
            result = complete(refused.result)
        except Refused as refusal:
            return rpc.refusal_response(message.id, refusal, stateless=True)
        except RpcError as error:
            return json_response(rpc.failure(message.id, error), 404 if error.code == rpc.METHOD_NOT_FOUND else 200)
        return json_response(rpc.success(message.id, result))

    async def _call(
        self, request: web.Request, app: App, message: RpcMessage, allowed: Callable[[], bool]
    ) -> web.StreamResponse:
        assert message.id is not None
        token, streaming = rpc.progress_token(message), wants_stream(request)
        admitted = await self._tools.call(app, message.params, None)
        start = Cursor(admitted.run_id, admitted.start, message.id, token)
        delivery = StatelessDelivery(self._runtime, app, start, streaming=streaming)
        frames = delivery.take(admitted.events)
        if streaming:
            return await self._streams.respond(request, start.run_id, delivery, frames, allowed)
        await self._streams.wait(start.run_id, delivery, allowed)
        return json_response(rpc.success(message.id, delivery.result()))

    async def _answer(self, app: App, method: str, params: Json, declares_tasks: bool) -> Json:
        if method == "server/discover":
            return complete(DISCOVERY)
        if method == "tools/list":
            return complete({"tools": self._tools.listing(app, params), **UNCACHEABLE})
        if method == "tools/call":
            admitted = await self._tools.call(app, params, None, listens=False)
            return complete(self._tasks.created(admitted)) | {"resultType": "task"}
        wanted = params.get("notifications") if method == "subscriptions/listen" else None
        if not declares_tasks and (method in self._task_methods or (isinstance(wanted, dict) and "taskIds" in wanted)):
            needed: Json = {"requiredCapabilities": {"extensions": {TASKS: {}}}}
            raise Violation(rpc.MISSING_CAPABILITY, f"Declare the extension {TASKS}.", needed)
        if method in self._task_methods:
            return complete(await self._task_methods[method](app, params.get("taskId")))
        raise RpcError(rpc.METHOD_NOT_FOUND, "Method not found.")


def _check(request: web.Request, message: RpcMessage) -> bool:
    """Raises `Violation` unless `_meta` is whole and the headers agree. Returns whether the client takes tasks."""
    meta = message.params.get("_meta")
    meta = meta if isinstance(meta, dict) else {}
    header = request.headers.get("MCP-Protocol-Version", STATELESS_VERSION)
    version, capabilities = meta.get(VERSION), meta.get(CAPABILITIES)
    if isinstance(version, str):
        _expect(request, "MCP-Protocol-Version", version)
    if header != STATELESS_VERSION:
        versions = {"supported": SUPPORTED, "requested": header if header.isascii() else ""}
        code = Code.UNSUPPORTED_PROTOCOL_VERSION
        raise Violation(rpc.UNSUPPORTED_VERSION, code.description, versions, code)
    if not (isinstance(version, str) and isinstance(capabilities, dict)):
        raise Violation(rpc.INVALID_PARAMS, f"_meta must have {VERSION} and {CAPABILITIES}.")
    _expect(request, "Mcp-Method", message.method)
    if parameter := NAMED_BY.get(message.method or ""):
        _expect(request, "Mcp-Name", message.params.get(parameter), unwrap_header)
    extensions = capabilities.get("extensions")
    return isinstance(extensions, dict) and isinstance(extensions.get(TASKS), dict)


def _expect(request: web.Request, header: str, expected: object, read: Callable[[str], str | None] = str) -> None:
    """A proxy may act on a header, so it must be there once, and say what the body says."""
    values = request.headers.getall(header, ())
    if len(values) != 1 or read(values[0].strip(" \t")) != expected:
        raise Violation(rpc.HEADER_MISMATCH, f"The header {header} is missing, or does not match the body.")
