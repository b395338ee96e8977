"""JSON-RPC messages."""

from dataclasses import dataclass
from typing import Any

from aiohttp import web

from app import limits
from app.errors import Code, Refused
from app.log.events import Json
from app.web.wire import BadJson, json_response

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32601, -32602, -32603
SERVER_ERROR = -32000

RpcId = str | int


class RpcError(Exception):
    def __init__(self, code: int, message: str) -> None:
        self.code, self.message = code, message


@dataclass(slots=True)
class Message:
    method: str | None  # None for a response, which this server never asks for
    id: RpcId | None  # None for a notification
    params: Json


def is_id(value: object) -> bool:
    """Ids and progress tokens travel inside cursors, so their length is limited."""
    return type(value) is int or (type(value) is str and len(value.encode()) <= limits.RPC_ID_BYTES)


def parse_message(data: Any) -> Message:
    if not isinstance(data, dict) or data.get("jsonrpc") != "2.0":
        raise Refused(Code.INVALID_REQUEST)
    method, params = data.get("method"), data.get("params")
    if method is None and ("result" in data or "error" in data):
        return Message(None, None, {})
    if not isinstance(method, str) or not isinstance(params, dict | None) or ("id" in data and not is_id(data["id"])):
        raise Refused(Code.INVALID_REQUEST)
    return Message(method, data.get("id"), params or {})


def success(rpc_id: RpcId | None, result: object) -> Json:
    return {"jsonrpc": "2.0", "id": rpc_id, "result": result}


def failure(rpc_id: RpcId | None, error: RpcError) -> Json:
    return {"jsonrpc": "2.0", "id": rpc_id, "error": {"code": error.code, "message": error.message}}


def transport_error(rpc_id: RpcId | None, refusal: Refused) -> Json:
    """The contract's `code` and `description`, in an object that stock clients also read as a JSON-RPC error."""
    code = refusal.code
    number = (
        PARSE_ERROR
        if isinstance(refusal, BadJson)
        else INVALID_REQUEST
        if code == Code.INVALID_REQUEST
        else SERVER_ERROR
    )
    error = {"code": number, "message": code.description, "data": {"code": code}}
    return {"code": code, "description": code.description, "jsonrpc": "2.0", "id": rpc_id, "error": error}


def refusal_response(rpc_id: RpcId | None, refusal: Refused) -> web.Response:
    headers = {"Retry-After": str(refusal.retry_after)} if refusal.retry_after else {}
    if refusal.code == Code.INVALID_CREDENTIALS:
        headers["WWW-Authenticate"] = 'Basic realm="agentlog"'
    elif refusal.code == Code.METHOD_NOT_ALLOWED:
        headers["Allow"] = "POST, GET, DELETE"
    return json_response(transport_error(rpc_id, refusal), refusal.http_status or 400, headers)
