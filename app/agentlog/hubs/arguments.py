"""Checking a model's arguments against a tool's pinned schema.

A schema is a hub's text, and it is applied on the event loop. So a `$ref` never leads outside it, and it gets only
so much time, which a pattern that backtracks or a `$ref` that fans out would otherwise take without end.
"""

import re
from collections.abc import Hashable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache
from importlib import import_module
from itertools import islice
from time import thread_time
from types import SimpleNamespace
from typing import Any

import orjson

from agentlog import limits
from agentlog.log.events import Json

_PATTERN_TOKEN = re.compile(r"\\.|\[(?:\\.|[^]\\[])*]|\{(?P<count>\d+)(?:,\d*)?}|\S", re.DOTALL)
_deadline: ContextVar[float] = ContextVar("deadline")


class ArgumentChecker:
    """For the calls of one turn. They are checked back to back, so they share one allowance of time."""

    def __init__(self) -> None:
        self._seconds = limits.VALIDATION_SECONDS

    def problems(self, schema: Json, arguments: Json) -> str | None:
        if self._seconds <= 0:
            return "the other calls of this turn left no time to check them"
        validator, began = _validator(orjson.dumps(schema)), thread_time()
        earlier = _deadline.set(began + self._seconds)
        try:
            errors = list(islice(validator.iter_errors(arguments), 5))
        except TimeoutError:
            self._seconds = 0
            return "the tool's schema takes too long to apply to them"
        except Exception as error:  # such as a remote `$ref`, or one that goes round in a circle
            return f"the tool's schema cannot be applied: {str(error)[:300]}"
        finally:
            _deadline.reset(earlier)
            self._seconds -= thread_time() - began
        return "; ".join(f"{error.json_path[:100]}: {error.message[:300]}" for error in errors) or None


def schema_problem(schema: Json) -> str | None:
    try:
        _dialect(schema).check_schema(schema, format_checker=None)
    except Exception as error:  # the library fails on bad schemas in many ways
        return str(getattr(error, "message", type(error).__name__))[:300]
    return None


def _dialect(schema: Json) -> Any:
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for

    return validator_for(schema, default=Draft202012Validator)


@lru_cache(maxsize=256)
def _validator(text: bytes) -> Any:
    from referencing import Registry

    schema = orjson.loads(text)
    return _timed(_dialect(schema))(schema, registry=Registry())


@lru_cache(maxsize=1024)
def _unrolled_length(pattern: str) -> int:
    """At most this, with each required repeat written out. Compiling does that, and cannot be interrupted."""
    lengths, last = [0], 0  # of each open group, and of what a repeat would apply to
    for token in _PATTERN_TOKEN.finditer(pattern):
        if token["count"]:
            lengths[-1] += last * max(0, int(token["count"][:12]) - 1)
        elif token[0] == "(":
            lengths.append(0)
        else:
            last = lengths.pop() + 1 if token[0] == ")" and len(lengths) > 1 else 1
            lengths[-1] = min(lengths[-1] + last, 2**62)
    return sum(lengths)


def _time_left() -> float | None:
    """None outside a check."""
    if (deadline := _deadline.get(None)) is None:
        return None
    if (left := deadline - thread_time()) <= 0:
        raise TimeoutError
    return left


@cache
def _timed(dialect: Any) -> Any:
    """The dialect, looking at the clock in every match and on the way into every subschema."""
    import regex
    from jsonschema.validators import extend

    def search(pattern: str, text: str) -> object:
        if _unrolled_length(pattern) > limits.PATTERN_CHARS:
            raise TimeoutError
        return regex.search(pattern, text, timeout=_time_left())

    def evolve(validator: Any, **changes: Any) -> Any:
        _time_left()
        if isinstance(schema := changes.get("schema"), dict):  # a `$schema` would bring an untimed dialect back
            changes["schema"] = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
        return untimed(validator, **changes)

    # Four keywords match patterns, and the library has no setting for the engine. A match of `re` cannot be stopped.
    for module in ("_keywords", "_legacy_keywords", "_utils"):
        vars(import_module(f"jsonschema.{module}"))["re"] = SimpleNamespace(search=search)
    timed = extend(dialect, {"uniqueItems": _unique_items})  # type: ignore[no-untyped-call]
    untimed, timed.evolve = timed.evolve, evolve
    return timed


def _unique_items(validator: Any, wanted: bool, instance: object, schema: Json) -> Iterator[Exception]:
    """The library's own compares every object with every other."""
    from jsonschema import ValidationError

    if wanted and isinstance(instance, list) and len(set(map(_identity, instance))) < len(instance):
        yield ValidationError("its items are not unique")


def _identity(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _identity(item)) for key, item in value.items())
    return tuple(map(_identity, value)) if isinstance(value, list) else (isinstance(value, bool), value)
