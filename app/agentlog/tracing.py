"""The caller's place in a distributed trace. Each API notes it, and admission puts it on the run's record."""

import re
from contextvars import ContextVar

caller_trace: ContextVar[str | None] = ContextVar("caller_trace", default=None)

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-([0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2})(-.*)?")


def note_traceparent(given: object) -> None:
    """For the rest of this request's task. One that is malformed is passed over, as W3C Trace Context says."""
    if isinstance(given, str) and (parts := _TRACEPARENT.fullmatch(given.strip())):
        caller_trace.set(f"00-{parts[1]}")
