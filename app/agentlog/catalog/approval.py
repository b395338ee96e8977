"""When a tool's call needs a person's approval: always, or unless its arguments fit a JSON Schema.

JSON Schema passes what it does not describe: `maximum` says nothing of a string, `properties` nothing of a property
that is missing, and a misspelt keyword nothing at all. Each would let a call through unapproved, so the schema is
tightened before it is applied, and one with an unknown keyword is refused.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidatorFunctionWrapHandler, WrapValidator

from agentlog.catalog.fields import Definition
from agentlog.catalog.problems import suggestion
from agentlog.log.events import Json

_KEYWORDS_BY_TYPE = {
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "string": {"minLength", "maxLength", "pattern"},
    "array": {"items", "prefixItems", "contains", "minContains", "maxContains", "minItems", "maxItems", "uniqueItems"},
    "object": {
        "properties", "patternProperties", "additionalProperties", "propertyNames", "required", "minProperties",
        "maxProperties", "dependentRequired", "dependentSchemas",
    },
}  # fmt: skip
_ONE_SCHEMA = {"items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else"}
_LISTED_SCHEMAS = {"prefixItems", "allOf", "anyOf", "oneOf"}
_NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "$defs"}
_OTHER_KEYWORDS = {"type", "enum", "const", "$ref", "$comment", "title", "description"}
_KEYWORDS = _OTHER_KEYWORDS.union(_ONE_SCHEMA, _LISTED_SCHEMAS, _NAMED_SCHEMAS, *_KEYWORDS_BY_TYPE.values())


def _mapped(schema: Json, change: Callable[[str, Any], Any]) -> Json:
    """The schema with `change(keyword, subschema)` in place of each of its direct subschemas."""
    result = dict(schema)
    for keyword, value in schema.items():
        if keyword in _ONE_SCHEMA:
            result[keyword] = change(keyword, value)
        elif keyword in _LISTED_SCHEMAS:
            result[keyword] = [change(keyword, each) for each in value]
        elif keyword in _NAMED_SCHEMAS:
            result[keyword] = {name: change(keyword, each) for name, each in value.items()}
    return result


def _tightened(schema: Json | bool, negated: bool = False) -> Json | bool:
    """Every property that it names is required, and a keyword for one type admits no other.

    Under `not` that would let more through, so there the schema stays as it is.
    """
    if isinstance(schema, bool):
        return schema
    result = _mapped(schema, lambda keyword, subschema: _tightened(subschema, negated != (keyword == "not")))
    types = [name for name, keywords in _KEYWORDS_BY_TYPE.items() if keywords & schema.keys()]
    if types and not negated:
        named = [name for name, subschema in schema.get("properties", {}).items() if subschema is not False]
        result["allOf"] = [*result.get("allOf", ()), {"type": types, "required": named}]
    return result


def _check_keywords(schema: Json | bool) -> None:
    if isinstance(schema, dict):
        for keyword in sorted(schema.keys() - _KEYWORDS):
            raise ValueError(f"{keyword[:40]!r} is not a keyword that is checked{suggestion(keyword, _KEYWORDS)}")
        _mapped(schema, lambda _, subschema: _check_keywords(subschema))


def _valid_schema(schema: Json) -> Json:
    from jsonschema import Draft202012Validator, FormatChecker, SchemaError

    try:
        Draft202012Validator.check_schema(schema, format_checker=FormatChecker(()))  # patterns are not Python's
        _check_keywords(schema)
    except SchemaError as error:
        raise ValueError(f"is not a JSON Schema: {error.message[:300]}") from None
    except RecursionError:
        raise ValueError("is nested too deeply") from None
    return schema


class Unless(Definition):
    unless: Annotated[Json, Field(min_length=1), AfterValidator(_valid_schema)]

    def schemas(self) -> list[Any]:
        """The arguments must fit both: tightening an `if` or a `oneOf` can let through what it did not before."""
        return [self.unless, _tightened(self.unless)]


def _one_form(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Reports the problem of the form that was meant, and not one for each form."""
    if isinstance(value, dict):
        return Unless.model_validate(value)
    if value != "always" and not isinstance(value, Unless):
        raise ValueError("must be `always`, or `{unless: SCHEMA}`")
    return validate(value)


ApprovalRule = Annotated[Literal["always"] | Unless, WrapValidator(_one_form)]
