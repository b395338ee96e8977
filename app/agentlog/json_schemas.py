"""Finding one's way in a JSON Schema."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any
from urllib.parse import unquote

Json = dict[str, Any]

_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_ONE_OR_A_LIST = (
    "items", "prefixItems", "contains", "propertyNames", "anyOf", "oneOf", "allOf", "not", "if", "then", "else",
)  # fmt: skip
_FOR_THE_REST = ("additionalProperties", "additionalItems", "unevaluatedProperties", "unevaluatedItems")


def subschemas(schema: Any) -> Iterator[Any]:
    """A valid schema, and every schema inside it, but for a plain yes or no to other properties or items."""
    yield schema
    if not isinstance(schema, dict):
        return
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            inner = list(value.values())
        elif keyword in _ONE_OR_A_LIST or (keyword in _FOR_THE_REST and isinstance(value, dict)):
            inner = value if isinstance(value, list) else [value]
        else:
            continue
        for each in inner:
            yield from subschemas(each)


def is_deeper(value: object, levels: int) -> bool:
    """Whether the JSON has more levels than that. A number or a text is a level too."""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return levels < 1 or any(is_deeper(each, levels - 1) for each in inner)


def embedded(schema: Json, place: str) -> Json:
    """A copy for use at this place inside another schema, where its own `$ref`s must still lead to the same."""
    copy = deepcopy({name: value for name, value in schema.items() if name not in ("$schema", "$id")})
    for each in subschemas(copy):
        if isinstance(each, dict) and "$ref" in each:
            each["$ref"] = place + each["$ref"].removeprefix("#")
    return copy


def resolved(reference: object, root: Json) -> Any:
    """What a `$ref` such as `#/$defs/a` points to in the same schema, or None."""
    if not (isinstance(reference, str) and f"{reference}/".startswith("#/")):
        return None
    found: Any = root
    try:
        for part in unquote(reference).split("/")[1:]:
            found = found[int(part)] if isinstance(found, list) else found[part.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None
    return found
