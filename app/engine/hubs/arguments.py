"""Checking a model's arguments against a tool's pinned schema. A `$ref` never leads outside that schema."""

from functools import lru_cache
from itertools import islice
from typing import Any

import orjson

from app.log.events import Json


@lru_cache(maxsize=256)
def _validator(text: bytes) -> Any:
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = orjson.loads(text)
    return validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())


def schema_problem(schema: Json) -> str | None:
    try:
        _validator(orjson.dumps(schema)).check_schema(schema, format_checker=None)
    except Exception as error:  # a schema is anybody's input, and the library fails on bad ones in many ways
        return str(getattr(error, "message", type(error).__name__))[:300]
    return None


def argument_problems(schema: Json, arguments: Json) -> str | None:
    try:
        errors = list(islice(_validator(orjson.dumps(schema)).iter_errors(arguments), 5))
    except Exception as error:  # such as a remote `$ref`, or one that goes round in a circle
        return f"the tool's schema cannot be applied: {str(error)[:300]}"
    return "; ".join(f"{error.json_path[:100]}: {error.message[:300]}" for error in errors) or None
