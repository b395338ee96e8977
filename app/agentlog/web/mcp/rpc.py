"""JSON-RPC messages."""

from typing import Any

from aiohttp import web
from msgspec import Struct

from agentlog import __version__, limits
from agentlog.errors import Code, Refused
from agentlog.log.events import Json
from agentlog.protocol import SERVER_INFO
from agentlog.web.wire import BadJson, json_response

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32601, -32602, -32603
HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION = -32020, -32021, -32022
SERVER_ERROR = -32000
SERVER = {"name": "agentlog", "version": __version__}

RpcId = str | int


class RpcError(Exception):
    def __init__(self, code: int, message: str) -> None:
        self.code, self.message = code, message


class Violation(Refused):
    """A request that breaks a rule for which MCP 2026-07-28 has an error number."""

    def __init__(self, number: int, message: str, data: Json | None = None, code: Code = Code.INVALID_REQUEST) -> None:
        super().__init__(code)
        self.error = {"code": number, "message": message, "data": {"code": code, **(data or {})}}


class RpcMessage(Struct):
    method: str | None  # None for a response, which this server never asks for
    id: RpcId | None  # None for a notification
    params: Json


def is_id(value: object) -> bool:
    """Ids and progress tokens travel inside cursors, so their length is limited."""
    return type(value) is int or (type(value) is str and len(value.encode()) <= limits.RPC_ID_BYTES)


def parse_message(data: Any) -> RpcMessage:
    if not isinstance(data, dict) or data.get("jsonrpc") != "2.0":
        raise Refused(Code.INVALID_REQUEST)
    method, params = data.get("method"), data.get("params")
    if method is None and ("result" in data or "error" in data):
        return RpcMessage(None, None, {})
    if not isinstance(method, str) or not isinstance(params, dict | None) or ("id" in data and not is_id(data["id"])):
        raise Refused(Code.INVALID_REQUEST)
    return RpcMessage(method, data.get("id"), params or {})


def progress_token(message: RpcMessage) -> RpcId | None:
    meta = message.params.get("_meta")
    token = meta.get("progressToken") if isinstance(meta, dict) else None
    if token is not None and not is_id(token):
        raise RpcError(INVALID_PARAMS, "progressToken must be a whole number or a short string.")
    return token


def complete(result: Json) -> Json:
    """A result as MCP 2026-07-28 has it."""
    return {"resultType": "complete", **result, "_meta": {**result.get("_meta", {}), SERVER_INFO: SERVER}}


def success(rpc_id: RpcId | None, result: object) -> Json:
    return {"jsonrpc": "2.0", "id": rpc_id, "result": result}


def failure(rpc_id: RpcId | None, error: RpcError) -> Json:
    return {"jsonrpc": "2.0", "id": rpc_id, "error": {"code": error.code, "message": error.message}}


def transport_error(rpc_id: RpcId | None, refusal: Refused, *, stateless: bool = False) -> Json:
    """The contract's `code` and `description`, in an object that stock clients also read as a JSON-RPC error."""
    code = refusal.code
    if code == Code.INVALID_REQUEST:
        number = PARSE_ERROR if isinstance(refusal, BadJson) else INVALID_REQUEST
    else:  # 2026-07-28 wants a server's own numbers outside the range that JSON-RPC reserves
        number = (refusal.http_status or 400) if stateless else SERVER_ERROR
    plain = {"code": number, "message": code.description, "data": {"code": code}}
    error = refusal.error if isinstance(refusal, Violation) else plain
    return {"code": code, "description": code.description, "jsonrpc": "2.0", "id": rpc_id, "error": error}


def refusal_response(rpc_id: RpcId | None, refusal: Refused, *, stateless: bool = False) -> web.Response:
    headers = {"Retry-After": str(refusal.retry_after)} if refusal.retry_after else {}
    if refusal.code == Code.INVALID_CREDENTIALS:
        headers["WWW-Authenticate"] = 'Basic realm="agentlog"'
    elif refusal.code == Code.METHOD_NOT_ALLOWED:
        headers["Allow"] = "POST, GET, DELETE"
    return json_response(transport_error(rpc_id, refusal, stateless=stateless), refusal.http_status or 400, headers)
