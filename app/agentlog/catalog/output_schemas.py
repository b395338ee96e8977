"""An agent's `output_schema`. One that could not be applied is refused here, before any model is paid."""

from typing import Annotated, Any

import orjson
from pydantic import AfterValidator, BeforeValidator, JsonValue

from agentlog import limits
from agentlog.json_schemas import is_deeper, resolved, subschemas


def _from_text(value: Any) -> Any:
    try:
        return orjson.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("must be a JSON Schema, as a mapping or as JSON text") from None


def _applicable(schema: dict[str, JsonValue]) -> dict[str, JsonValue]:
    from jsonschema import Draft202012Validator, FormatChecker, SchemaError

    try:
        text = orjson.dumps(schema)
    except TypeError:
        text = b"null"
    if not schema or orjson.loads(text) != schema:
        raise ValueError("must be plain JSON that is not empty, with finite numbers of at most 64 bits")
    if len(text) > limits.OUTPUT_SCHEMA_BYTES or is_deeper(schema, limits.OUTPUT_SCHEMA_DEPTH):
        raise ValueError(
            f"must be at most {limits.OUTPUT_SCHEMA_BYTES} bytes, and {limits.OUTPUT_SCHEMA_DEPTH} levels deep"
        )
    try:
        Draft202012Validator.check_schema(schema, format_checker=FormatChecker(()))
    except SchemaError as error:
        raise ValueError(f"is not a valid JSON Schema, at {error.json_path[:100]}: {error.message[:200]}") from None
    for each in subschemas(schema):
        if isinstance(each, dict) and "$ref" in each and not isinstance(resolved(each["$ref"], schema), dict | bool):
            raise ValueError(f"has the $ref {each['$ref'][:100]!r}, which must be a path within it, as #/$defs/a is")
    return schema


OutputSchema = Annotated[dict[str, JsonValue], BeforeValidator(_from_text), AfterValidator(_applicable)]
