"""Errors in OpenAI's shape, with our codes."""

from aiohttp import web

from agentlog.errors import Code, Refused
from agentlog.log.events import Json
from agentlog.web.wire import BadJson, json_response

# For the codes that MCP gives as tool results. Any other is a run that failed, and has 500.
_STATUSES = {
    Code.INVALID_METADATA: 400,
    Code.CONTEXT_TOO_LONG: 400,
    Code.BUDGET_EXCEEDED: 400,
    Code.MCP_AUTHORIZATION_REQUIRED: 403,
    Code.AGENT_NOT_AVAILABLE: 404,
    Code.IDEMPOTENCY_CONFLICT: 409,
    Code.REQUEST_IN_PROGRESS: 409,
    Code.EXECUTION_CANCELLED: 409,
    Code.RESULT_ERASED: 410,
    Code.QUOTA_EXCEEDED: 429,
}
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_WORTH_A_RETRY = (Code.RATE_LIMITED, Code.UNAVAILABLE, Code.REQUEST_TIMEOUT, Code.REQUEST_IN_PROGRESS)


class BadParameter(Refused):
    def __init__(self, name: str, why: str, code: Code = Code.INVALID_REQUEST) -> None:
        super().__init__(code)
        self.name, self.why = name[:128], why


def error_body(code: Code, message: str | None = None, param: str | None = None, **fields: object) -> Json:
    status = _status(code)
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    return {"error": {"message": message or code.description, "type": kind, "param": param, "code": code, **fields}}


def error_response(body: Json, headers: dict[str, str]) -> web.Response:
    """Stock clients repeat a request after any 409, 429 or 5xx, unless they are told not to."""
    code = body["error"]["code"]
    return json_response(body, _status(code), {**headers, "x-should-retry": str(code in _WORTH_A_RETRY).lower()})


def refusal_response(request: web.Request, refusal: Refused) -> web.Response:
    if refusal.code == Code.INVALID_MCP_SESSION:  # how a stream says that its app was revoked
        refusal = Refused(Code.INVALID_CREDENTIALS)
    headers = {"Retry-After": str(refusal.retry_after)} if refusal.retry_after else {}
    if refusal.code == Code.INVALID_CREDENTIALS:
        headers["WWW-Authenticate"] = "Bearer"
    if isinstance(refusal, BadParameter):
        return error_response(error_body(refusal.code, f"`{refusal.name}` {refusal.why}.", refusal.name), headers)
    message = f"The body is not valid JSON: {refusal.cause}" if isinstance(refusal, BadJson) else None
    return error_response(error_body(refusal.code, message), headers)


def _status(code: Code) -> int:
    return code.http_status or _STATUSES.get(code, 500)
