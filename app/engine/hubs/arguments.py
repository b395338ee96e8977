"""Checking a model's arguments against a tool's pinned schema.

A schema is a hub's text, and it is applied on the event loop. So a `$ref` never leads outside it, and it gets only
so much time, which a `pattern` that backtracks or a `$ref` that fans out would otherwise take without end.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import lru_cache
from itertools import islice
from time import thread_time
from typing import Any

import orjson

from app import hub_limits
from app.log.events import Json

_deadline: ContextVar[float] = ContextVar("deadline")


def _time_left() -> float:
    if (left := _deadline.get() - thread_time()) <= 0:
        raise TimeoutError
    return left


def _timed(keyword: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: _time_left() and keyword(*arguments)


def _pattern(validator: Any, pattern: str, instance: object, schema: Json) -> Iterator[Exception]:
    import regex
    from jsonschema import ValidationError

    if isinstance(instance, str) and not regex.search(pattern, instance, timeout=_time_left()):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _dialect(schema: Json) -> Any:
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for

    return validator_for(schema, default=Draft202012Validator)


@lru_cache(maxsize=256)
def _validator(text: bytes) -> Any:
    from jsonschema.validators import extend
    from referencing import Registry

    dialect = _dialect(schema := orjson.loads(text))
    keywords = {name: _timed(keyword) for name, keyword in dialect.VALIDATORS.items()} | {"pattern": _pattern}
    schema.pop("$schema", None)  # or a `$ref` to the root would bring the untimed keywords back
    return extend(dialect, keywords)(schema, registry=Registry())  # type: ignore[no-untyped-call]


def schema_problem(schema: Json) -> str | None:
    try:
        _dialect(schema).check_schema(schema, format_checker=None)
    except Exception as error:  # the library fails on bad schemas in many ways
        return str(getattr(error, "message", type(error).__name__))[:300]
    return None


def argument_problems(schema: Json, arguments: Json) -> str | None:
    try:
        validator = _validator(orjson.dumps(schema))
        _deadline.set(thread_time() + hub_limits.VALIDATION_SECONDS)
        errors = list(islice(validator.iter_errors(arguments), 5))
    except TimeoutError:
        return "the tool's schema takes too long to apply to them"
    except Exception as error:  # such as a remote `$ref`, or one that goes round in a circle
        return f"the tool's schema cannot be applied: {str(error)[:300]}"
    return "; ".join(f"{error.json_path[:100]}: {error.message[:300]}" for error in errors) or None
