"""What each way of failing says about a call's fate. It is unknown unless something shows that the hub did not act."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import mcp.types as types
from mcp import MCPError

from agentlog.hubs.grants import Link
from agentlog.hubs.http import HttpError
from agentlog.outbound.calls import CallFailed, NotAuthorized, quoted

# The SDK, or a gateway, gives these codes to answers that it lost, so they do not show that nothing was done.
_INCONCLUSIVE_CODES = (types.INVALID_REQUEST, types.INTERNAL_ERROR, types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT)
# Servers built on the TypeScript SDK's examples answer a forgotten session with 400, where the specification has 404.
_NO_SESSION = re.compile(
    r"(bad request: )?(no valid session|invalid( or missing)? session|session not found|server not initialized"
    r"|no transport found)",
    re.IGNORECASE,
)


def cause_of(error: Exception) -> Exception:
    """The SDK's session wraps in a group whatever is raised inside it."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error


@contextmanager
def translate_errors(link: Link) -> Iterator[None]:
    """Turn whatever is raised into `CallFailed` or `NotAuthorized`."""
    try:
        yield
    except Exception as error:
        raise _failure(link, cause_of(error)) from None


def _failure(link: Link, error: Exception) -> CallFailed | NotAuthorized:
    hub = f"hub {link.hub.id!r}"
    if isinstance(error, CallFailed):
        return error
    if isinstance(error, HttpError):
        return _refusal(link, error)
    if not isinstance(error, MCPError):
        return CallFailed(f"{hub} sent something that is not MCP ({type(error).__name__})", unknown=True)
    if error.code == types.PARSE_ERROR:
        return CallFailed(f"{hub} sent something that is not MCP", unknown=True)
    if error.code in _INCONCLUSIVE_CODES:
        return CallFailed(f"{hub} gave no result: {quoted(error.message)}", retry=True, unknown=True)
    return CallFailed(f"{hub} answered with error {error.code}: {quoted(error.message)}")


def _refusal(link: Link, error: HttpError) -> CallFailed | NotAuthorized:
    hub, status, detail = f"hub {link.hub.id!r}", error.status, quoted(error.message)
    if error.challenge and link.token and link.hub.auth == "oauth":
        return NotAuthorized(link.hub.id, error.challenge.scopes)
    if status == 401 and (link.token or link.headers):
        return NotAuthorized(link.hub.id)
    if error.challenge and link.token:
        return CallFailed(f"{hub} refused its token")
    if error.had_session and (status == 404 or (status == 400 and _NO_SESSION.match(detail))):
        detail = f"{hub} answered HTTP {status}: it has forgotten the session"
        return CallFailed(detail, retry=True, wait=0, unsent=True)
    wait, retry = error.wait, status in (400, 404, 408, 429) or status >= 500
    detail = f"{hub} answered HTTP {status}: {detail}" + (f" (try again in {wait:.0f} s)" if wait else "")
    return CallFailed(detail, retry=retry, wait=wait, unknown=not 400 <= status < 500)
