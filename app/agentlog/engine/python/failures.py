"""Exceptions of users' code: what one says of a write's outcome, how it is recorded, and how it is raised again."""

import sys
import traceback
from typing import Any

import orjson

from agentlog import limits
from agentlog.engine.python.credentials import without_credentials
from agentlog.log.events import Json

# By name, since each library has its own: errors after which the other side may or may not have acted.
_LOST = {
    *("TimeoutError", "TimeoutException", "Timeout", "ConnectionError", "EOFError", "SSLEOFError", "IncompleteRead"),
    *("TransportError", "ClientConnectionError", "ClientPayloadError", "SMTPServerDisconnected", "OperationalError"),
}
_NEVER_SENT = {"ConnectionRefusedError", "ConnectError", "ConnectTimeout", "ClientConnectorError", "PoolTimeout"}
_MOST_CAUSES = 20


class StepFailed(Exception):
    """A step, an agent or a tool failed, with no exception of its own to raise."""


def may_have_acted(error: BaseException | None) -> bool:
    """Looks along the chain of causes, since libraries wrap these, and code may have tried more than once."""
    ignored: set[str] = set()
    for _ in range(_MOST_CAUSES):
        if error is None:
            break
        names = {cls.__name__ for cls in type(error).__mro__}
        if names & _NEVER_SENT:
            ignored = {"TimeoutError"}  # it is what causes a timeout in connecting
        elif (names - ignored) & _LOST or _is_server_error(error):
            return True
        if "ExceptionGroup" in names and any(map(may_have_acted, getattr(error, "exceptions", ()))):
            return True
        error = error.__cause__ or error.__context__
    return False


def _is_server_error(error: BaseException) -> bool:
    """Whether it reports an HTTP status of 500 or more, in any of the ways in which libraries do."""
    fields = vars(error) | getattr(vars(error).get("response"), "__dict__", {})
    statuses = map(fields.get, ("status_code", "status", "http_status", "code"))
    return any(isinstance(status, int) and 500 <= status < 600 for status in statuses)


def traceback_of(error: BaseException) -> str:
    """Its last line comes first, so that a list of steps shows the cause."""
    summary = traceback.format_exception_only(error)[-1].strip()[:1000]
    lines = traceback.format_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
    return without_credentials(f"{summary}\n{''.join(lines)[-limits.TRACEBACK_CHARS :]}")


def described(error: BaseException) -> Json:
    """Enough to raise the same exception again without calling its constructor.

    Credentials are taken out of the exception's own arguments too, so that it reads the same now as after a recovery.
    """

    def plain(value: object) -> bool:
        return value is None or type(value) in (str, bool, float) or (type(value) is int and abs(value) < 2**63)

    def cleaned(value: object) -> object:
        return without_credentials(value) if type(value) is str else value

    error.args = tuple(map(cleaned, error.args))
    args = list(error.args) if all(map(plain, error.args)) else [cleaned(str(error))]
    fields = {name: cleaned(value) for name, value in vars(error).items() if plain(value)}
    raised = {"module": type(error).__module__, "name": type(error).__qualname__, "args": args, "fields": fields}
    try:
        return {"raised": orjson.loads(orjson.dumps(raised))}
    except TypeError:  # half of a surrogate pair
        return {"raised": raised | {"args": [], "fields": {}}}


def exception_of(data: Json, detail: str) -> Exception:
    """Only a class that is loaded already can be raised, so a record cannot make us import or call anything."""
    raised = data.get("raised") or {"module": "", "name": ""}
    found: Any = sys.modules.get(raised["module"])
    for part in raised["name"].split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if isinstance(found, type) and issubclass(found, Exception):
        try:
            error = found.__new__(found, *raised["args"])
            error.args = tuple(raised["args"])
            vars(error).update(raised["fields"])
            return error
        except TypeError:
            pass
    return StepFailed(detail.partition("\n")[0])
