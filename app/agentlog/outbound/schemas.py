"""JSON Schemas in the forms that providers take. Each is at most looser than the real one, which is what is checked."""

from collections.abc import Iterator
from typing import Any

from agentlog.json_schemas import resolved, subschemas
from agentlog.log.events import Json

_CHOICES = ("anyOf", "oneOf")
_NOT_AT_THE_TOP = frozenset((*_CHOICES, "allOf", "not", "enum", "const", "$ref", "if", "then", "else"))
# What providers can hold a model to while it writes. Other constraints are left out, and the prompt still has them.
_SHAPE = ("type", "properties", "required", "items", "enum", "const", "anyOf", "$ref", "$defs", "title", "description")
_INEXPRESSIBLE = frozenset(("allOf", "oneOf", "not", "if", "patternProperties", "prefixItems", "definitions"))
# A hub's schema may have thousands of branches, which may all refer to one long definition.
_COMPARED_SHAPES, _READ_BRANCHES, _HINT_CHARS = 16, 64, 4000


def tool_schema(schema: Json) -> Json:
    """A plain object with `properties`. Alternatives at the top are merged into it."""
    if _NOT_AT_THE_TOP.isdisjoint(schema):
        is_plain = "properties" in schema and schema.get("type") == "object"
        return schema if is_plain else {"properties": {}} | schema | {"type": "object"}
    variants: dict[str, list[Any]] = {}
    for branch in _branches(schema):
        for name, shape in _mapping(branch.get("properties")).items():
            known = variants.setdefault(name, [])
            if shape not in known[:_COMPARED_SHAPES]:
                known.append(shape)
    merged = {name: value for name, value in schema.items() if name not in _NOT_AT_THE_TOP}
    merged["type"] = "object"
    merged["properties"] = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in variants.items()}
    choices = [branch for word in _CHOICES for branch in _listed(schema.get(word))]
    alternatives = [_required(branch, schema) for branch in choices] if len(choices) <= _READ_BRANCHES else []
    if always := _always_required(schema, alternatives):
        merged["required"] = always
    if len(alternatives) > 1 and all(alternatives):
        hint = "Give one of these sets of properties: " + "; ".join(map(", ".join, alternatives))
        if len(hint) <= _HINT_CHARS:
            merged["description"] = f"{merged.get('description', '')} {hint}.".strip()
    return merged


def _always_required(schema: Json, alternatives: list[list[str]]) -> list[str]:
    """The names that the schema and its `allOf` require, and those that every alternative does."""
    parts = (schema, *_listed(schema.get("allOf"))[:_READ_BRANCHES])
    names = [name for part in parts for name in _required(part, schema)]
    if alternatives:
        common = set(alternatives[0]).intersection(*alternatives)
        names += [name for name in alternatives[0] if name in common]
    return list(dict.fromkeys(names))


def _branches(schema: Json) -> Iterator[Json]:
    """The schema and all that it combines or refers to at the top, each once."""
    waiting, seen = [schema], {id(schema)}
    for branch in waiting:
        yield branch
        inner = [each for word in (*_CHOICES, "allOf") for each in _listed(branch.get(word))]
        for each in (*inner, resolved(branch.get("$ref"), schema), branch.get("then"), branch.get("else")):
            if isinstance(each, dict) and id(each) not in seen:
                seen.add(id(each))
                waiting.append(each)


def _required(branch: Any, root: Json) -> list[str]:
    own, referred = _mapping(branch), _mapping(resolved(_mapping(branch).get("$ref"), root))
    return [str(name) for each in (own, referred) for name in _listed(each.get("required"))]


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def closed_schema(schema: Json) -> Json | None:
    """The schema's shape with every object closed, as constrained output needs. None if it has no such form."""
    if schema.get("type") != "object" or not all(map(_can_be_closed, subschemas(schema))):
        return None
    if any("$ref" in each for shape in schema.get("$defs", {}).values() for each in subschemas(shape)):
        return None  # it may be recursive
    closed = _closed(schema)
    return schema if closed == schema else closed


def requires_everything(schema: Json) -> bool:
    """OpenAI's strict mode has no optional properties."""
    return all(set(each.get("required", ())) == set(each.get("properties", ())) for each in subschemas(schema))


def _can_be_closed(schema: Any) -> bool:
    if not isinstance(schema, dict) or not _INEXPRESSIBLE.isdisjoint(schema):
        return False
    if "$ref" in schema:
        return str(schema["$ref"]).startswith("#/$defs/")
    if "anyOf" in schema:
        return "type" not in schema and "properties" not in schema
    kinds = _listed(schema.get("type")) or [schema.get("type")]
    if any(isinstance(value, dict | list) for value in (*schema.get("enum", ()), schema.get("const"))):
        return False
    if "object" in kinds:
        return bool(schema.get("properties")) and schema.get("additionalProperties", False) is False
    return isinstance(schema.get("items"), dict) if "array" in kinds else "type" in schema


def _closed(schema: Json) -> Json:
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    closed = {name: schema[name] for name in _SHAPE if name in schema}
    for name in closed.keys() & {"properties", "$defs"}:
        closed[name] = {key: _closed(each) for key, each in schema[name].items()}
    if "anyOf" in schema:
        closed["anyOf"] = [_closed(each) for each in schema["anyOf"]]
    if "items" in schema:
        closed["items"] = _closed(schema["items"])
    return closed | {"additionalProperties": False} if "properties" in schema else closed


def openai_format(schema: Json) -> Json | None:
    """What both of OpenAI's APIs take for an answer's schema, or None if it is no object."""
    if schema.get("type") != "object":
        return None
    closed = closed_schema(schema)
    if closed and requires_everything(closed):
        return {"name": "answer", "schema": closed, "strict": True}
    return {"name": "answer", "schema": tool_schema(schema), "strict": False}
