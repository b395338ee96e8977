"""Validators for the schemas that hubs write, built with jsonschema's public means of extension.

A schema is applied on the event loop, so it must not run long, which a pattern that backtracks or a `$ref` that fans
out would. The clock is read on the way into every subschema, the four keywords that match patterns are replaced by ones
that can be stopped, and a `$ref` never fetches anything.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from time import thread_time
from typing import Any

import jsonschema
import orjson
from jsonschema import ValidationError
from jsonschema.validators import create, validator_for
from jsonschema_specifications import REGISTRY as META_SCHEMAS
from referencing import Registry
from referencing.jsonschema import specification_with

from agentlog import limits
from agentlog.catalog.pins import SCHEMAS_BY_NAME
from agentlog.hubs import patterns
from agentlog.log.events import Json

Errors = Iterator[ValidationError]
Keyword = Callable[[Any, Any, Any, Any], Errors]  # takes the validator, its own value, the instance and the schema

_REF_HIDES_SIBLINGS = (
    jsonschema.Draft3Validator,
    jsonschema.Draft4Validator,
    jsonschema.Draft6Validator,
    jsonschema.Draft7Validator,
)
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_deadline: ContextVar[float] = ContextVar("deadline")


def schema_problem(schema: Json) -> str | None:
    """Why the schema is not valid in its own dialect, if it is not."""
    try:
        dialect = _dialect_of(schema)
        with time_limit(limits.SCHEMA_CHECK_SECONDS):
            validator_of(dialect.META_SCHEMA).validate(_normalized(schema, dialect))
    except TimeoutError:
        return f"checking it takes over {limits.SCHEMA_CHECK_SECONDS} seconds"
    except Exception as error:  # the library fails on bad schemas in many ways
        return str(getattr(error, "message", type(error).__name__))[:300]
    return None


def validator_of(schema: Json) -> Any:
    """A validator, which must be made and used within `time_limit`."""
    return _cached_validator(orjson.dumps(schema))


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Within it, a validator raises `TimeoutError` once this much processor time is spent."""
    token = _deadline.set(thread_time() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def _check_deadline() -> float:
    """Returns the seconds that are left."""
    seconds = _deadline.get() - thread_time()
    if seconds <= 0:
        raise TimeoutError
    return seconds


# Building a validator


def _dialect_of(schema: Json) -> Any:
    return validator_for(schema, default=jsonschema.Draft202012Validator)


@lru_cache(maxsize=256)
def _cached_validator(text: bytes) -> Any:
    schema = orjson.loads(text)
    dialect = _dialect_of(schema)
    return _bounded(dialect)(_normalized(schema, dialect), registry=_meta_schemas())


@cache
def _meta_schemas() -> Registry[Any]:
    """All that a `$ref` can reach outside its own schema. These copies take the place of the library's."""
    registry: Registry[Any] = Registry()
    for uri, resource in META_SCHEMAS.items():
        specification = specification_with(resource.contents["$schema"])
        registry = registry.with_resource(uri, specification.create_resource(_normalized(resource.contents, None)))
    return registry.crawl()


def _normalized(node: Any, dialect: Any, *, keys_are_names: bool = False) -> Any:
    """A copy in the dialect's own terms, if one is given, and without `$schema`.

    Wherever the library meets that keyword, it goes back to its own unbounded class.
    """
    if isinstance(node, list):
        return [_normalized(item, dialect) for item in node]
    if not isinstance(node, dict):
        return node
    if keys_are_names:
        return {name: _normalized(subschema, dialect) for name, subschema in node.items()}
    copy = {
        key: value if key in ("const", "enum") else _normalized(value, dialect, keys_are_names=key in SCHEMAS_BY_NAME)
        for key, value in node.items()
        if key != "$schema"
    }
    if dialect not in (None, jsonschema.Draft3Validator, jsonschema.Draft4Validator):
        _rewrite_older_keywords(copy, dialect)
    return copy


def _rewrite_older_keywords(schema: Json, dialect: Any) -> None:
    """Schemas that are made from OpenAPI 3.0, or by older libraries, use these without naming their dialect."""
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    if isinstance(schema.get("items"), list) and dialect is jsonschema.Draft202012Validator:
        schema["prefixItems"], schema["items"] = schema["items"], schema.pop("additionalItems", True)
    if not isinstance(schema.get("examples", []), list):
        del schema["examples"]


@cache
def _bounded(dialect: Any) -> Any:
    """A validator class that gives the dialect's answers, within the time limit."""

    def keywords_to_apply(schema: Any) -> Iterable[tuple[str, Any]]:
        _check_deadline()
        if "$schema" in schema:  # `_normalized` leaves it only in data
            raise ValueError("a `$ref` leads into a `const` or an `enum`")
        if "$ref" in schema and dialect in _REF_HIDES_SIBLINGS:
            return [("$ref", schema["$ref"])]
        return list(schema.items())

    replacements: dict[str, Keyword] = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": partial(_additional_properties, dialect.VALIDATORS["additionalProperties"]),
        "unevaluatedProperties": _unevaluated_properties,
        "uniqueItems": _unique_items,
    }
    return create(
        meta_schema=dialect.META_SCHEMA,
        validators={
            name: partial(_apply, name, replacements.get(name, keyword)) for name, keyword in dialect.VALIDATORS.items()
        },
        type_checker=dialect.TYPE_CHECKER,
        id_of=dialect.ID_OF,
        applicable_validators=keywords_to_apply,
    )


def _apply(name: str, keyword: Keyword, validator: Any, value: Any, instance: Any, schema: Json) -> Errors:
    if instance is None and True in (schema.get("nullable"), schema.get("x-nullable")):  # OpenAPI 3.0 and Swagger
        return iter(())
    if isinstance(instance, _PropertyCollector) and name not in _REFERENCES:
        instance.collect(validator, name, value, schema)
        return iter(())
    return keyword(validator, value, instance, schema)


# The keywords that are replaced


def _pattern(validator: Any, pattern: str, instance: Any, schema: Json) -> Errors:
    if isinstance(instance, str) and not patterns.search(pattern, instance, _check_deadline()):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _names_matching(any_of: Iterable[str], instance: Json) -> list[str]:
    return [name for pattern in any_of for name in instance if patterns.search(pattern, name, _check_deadline())]


def _pattern_properties(validator: Any, subschemas: Json, instance: Any, schema: Json) -> Errors:
    if isinstance(instance, dict):
        for pattern, subschema in subschemas.items():
            for name in _names_matching([pattern], instance):
                yield from validator.descend(instance[name], subschema, path=name, schema_path=pattern)


def _additional_properties(original: Keyword, validator: Any, subschema: Any, instance: Any, schema: Json) -> Errors:
    """The library's keyword, shown the names that match a pattern as if `properties` listed them."""
    if isinstance(instance, dict) and "patternProperties" in schema:
        names = [*schema.get("properties", ()), *_names_matching(schema["patternProperties"], instance)]
        schema = {"properties": dict.fromkeys(names, True)}
    return original(validator, subschema, instance, schema)


def _unevaluated_properties(validator: Any, subschema: Any, instance: Any, schema: Json) -> Errors:
    if not isinstance(instance, dict):
        return
    collector = _PropertyCollector(instance)
    # The validator is within this schema's `$id` already, and a relative one must not be applied twice.
    siblings = {name: value for name, value in schema.items() if name not in ("unevaluatedProperties", "$id")}
    collector.visit(validator, siblings)
    for name, value in instance.items():
        if name in collector.evaluated:
            continue
        if subschema is False:
            yield ValidationError(f"Unevaluated properties are not allowed ({name!r} was unexpected)")
        else:
            yield from validator.descend(value, subschema, path=name)


@dataclass
class _PropertyCollector:
    """Finds the properties of an object that a schema evaluates.

    It is passed to the validator in the object's place, because only the library can resolve references as a
    validation does. References are then followed as usual, and `_apply` hands every other keyword to `collect`.
    """

    instance: Json
    evaluated: set[str] = field(default_factory=set)

    def visit(self, validator: Any, *subschemas: Any) -> None:
        for subschema in subschemas:
            list(validator.descend(self, subschema))

    def collect(self, validator: Any, keyword: str, value: Any, schema: Json) -> None:
        def fits(subschema: Any) -> bool:
            return next(validator.descend(self.instance, subschema), None) is None

        match keyword:
            case "properties":
                self.evaluated.update(value)
            case "patternProperties":
                self.evaluated.update(_names_matching(value, self.instance))
            case "additionalProperties" | "unevaluatedProperties":
                self.evaluated.update(self.instance)
            case "allOf":  # if a branch fails then so does the whole, whatever is collected
                self.visit(validator, *value)
            case "anyOf" | "oneOf":
                self.visit(validator, *filter(fits, value))
            case "dependentSchemas":
                self.visit(validator, *(subschema for name, subschema in value.items() if name in self.instance))
            case "if" if fits(value):
                self.visit(validator, value, schema.get("then", True))
            case "if":
                self.visit(validator, schema.get("else", True))


def _unique_items(validator: Any, wanted: bool, instance: Any, schema: Json) -> Errors:
    """In linear time. The library's keyword compares every object with every other."""
    if wanted and isinstance(instance, list) and len(set(map(_hashable, instance))) < len(instance):
        yield ValidationError("its items are not unique")


def _hashable(value: Any) -> Hashable:
    """Equal exactly when JSON Schema calls the values equal: 1 equals 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return isinstance(value, bool), value
