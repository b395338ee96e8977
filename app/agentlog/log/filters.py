"""The one set of filters, as commands, APIs and pages name them. Each is checked here."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from agentlog import limits
from agentlog.errors import Code, UserError
from agentlog.log.event import microseconds
from agentlog.log.phrases import units
from agentlog.log.runs import STATUSES
from agentlog.log.search import RunFilter
from agentlog.log.subjects import checked_subject, parse_label

STRATEGIES = ("solo", "broadcast", "sequential", "debate", "supervisor", "consensus", "relay")
STATUS_WORDS = {status: (status,) for status in STATUSES} | {"ok": ("completed",), "error": ("failed", "cancelled")}


class BadFilter(UserError):
    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"{name}: {problem}")
        self.name, self.problem = name, problem


def read_filter(**given: Any) -> RunFilter:
    """From values of the right types, by the names in `_FILTERS`. None leaves one out. Raises `BadFilter`."""
    fields = {}
    for name, value in given.items():
        field, check = _FILTERS[name]
        try:
            if value not in (None, (), []):
                fields[field] = check(value)
        except ValueError as error:
            raise BadFilter(name, str(error)) from None
    if "version" in fields and ("agent" in fields) == ("skill" in fields):
        raise BadFilter("version", "needs an agent or a team, as the filter `agent`, or else a `skill`, and not both")
    return RunFilter(**fields)


def _name(text: str) -> str:
    """An empty one is refused, since an unset variable in a script must not widen an erasure."""
    if not (text.strip() and len(text) <= limits.FILTER_CHARS and "\0" not in text):
        raise ValueError(f"must be text of 1 to {limits.FILTER_CHARS} characters")
    return text


def _run_id(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{32}", text):
        raise ValueError("must be a run's whole id")
    return text


def _phrase(text: str) -> str:
    if len(text) > limits.PHRASE_CHARS or not units(text):
        raise ValueError(f"must have a letter or a digit, and at most {limits.PHRASE_CHARS} characters")
    return text


def _statuses(words: Sequence[str]) -> tuple[str, ...]:
    if not STATUS_WORDS.keys() >= set(words):
        raise ValueError(f"must be one of {', '.join(STATUS_WORDS)}")
    return tuple(status for word in words for status in STATUS_WORDS[word])


def _strategy(text: str) -> str:
    """No run is listed as `auto`, which is settled before it starts."""
    if text.lower() not in STRATEGIES:
        raise ValueError(f"must be one of {', '.join(STRATEGIES)}")
    return text.lower()


def _version(given: int | str) -> int:
    """A form gives it as text."""
    if not (str(given).isdecimal() and len(str(given)) <= limits.FILTER_CHARS and int(given)):
        raise ValueError("must be a whole number, 1 or more")
    return int(given)


def _code(text: str) -> str:
    if text.upper() not in Code.__members__:
        raise ValueError("must be an error code, such as BUDGET_EXCEEDED")
    return text.upper()


def _labels(texts: Sequence[str]) -> tuple[tuple[str, str | None], ...]:
    if len(texts) > limits.LABELS:
        raise ValueError(f"give at most {limits.LABELS}")
    return tuple(map(parse_label, texts))


# Each filter's field of `RunFilter`, and what makes that field's value.
_FILTERS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "q": ("text", _phrase),
    "subject": ("subject", checked_subject),
    "label": ("labels", _labels),
    "app": ("owner", _name),
    "company": ("company", _name),
    "agent": ("agent", _name),
    "skill": ("skill", _name),
    "version": ("version", _version),
    "strategy": ("strategy", _strategy),
    "tool": ("tool", _name),
    "status": ("statuses", _statuses),
    "code": ("code", _code),
    "conversation": ("conversation", _name),
    "session_id": ("session_id", _name),
    "request_id": ("request_id", _name),
    "called": ("called", _name),
    "parent": ("parent", _run_id),
    "since": ("since", microseconds),
    "until": ("until", microseconds),
}
