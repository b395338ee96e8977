"""Saying what is wrong with a definition, and where, without ever quoting a value that may be a secret."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from agentlog.errors import UserError

T = TypeVar("T")
Path = tuple[str | int, ...]

MOST_PROBLEMS = 20
_WORDING = {
    "missing": "is required",
    "string_type": "must be text",
    "list_type": "must be a list",
    "dict_type": "must be a mapping of keys to values",
    "model_type": "must be a mapping of keys to values",
    "model_attributes_type": "must be a mapping of keys to values",
    "bool_parsing": "must be true or false",
    "int_parsing": "must be a whole number",
    "float_parsing": "must be a number, such as 0.5",
}


class Problem(NamedTuple):
    path: Path
    message: str

    def __str__(self) -> str:
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.path).removeprefix(".")
        return f"{place}: {self.message}" if place else self.message


class Invalid(UserError):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__("; ".join(map(str, self.problems[:MOST_PROBLEMS])))

    def under(self, *path: str | int) -> list[Problem]:
        """The problems, with this path put before their own."""
        return [Problem((*path, *problem.path), problem.message) for problem in self.problems]


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message that proposes the nearest known word, or nothing if none is near."""
    nearest = get_close_matches(word[:100].lower(), list(known), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


def validate(shape: TypeAdapter[T], data: Any, *, strict: bool = False) -> T:
    """Raises `Invalid`, in plain words."""
    try:
        return shape.validate_python(data, strict=strict)
    except ValidationError as error:
        details = error.errors(include_url=False, include_input=False)[:MOST_PROBLEMS]
    # Raised outside the handler, so that pydantic's error, which quotes values, is not chained to it.
    raise Invalid(_problem(detail, shape, data) for detail in details)


def _problem(detail: ErrorDetails, shape: TypeAdapter[Any], data: Any) -> Problem:
    path = tuple(_path_in(data, detail["loc"]))
    if detail["type"] == "extra_forbidden":
        known = _keys_at(_json_schema(shape), detail["loc"][:-1])
        return Problem(path, "unknown key" + suggestion(str(path[-1]), known))
    if detail["type"] == "union_tag_invalid":
        context = detail["ctx"]
        return Problem((*path, "kind"), f"unknown kind {context['tag'][:40]!r}; use {context['expected_tags']}")
    own_wording = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return Problem(path, _WORDING.get(detail["type"], own_wording))


def _path_in(data: Any, location: Path) -> Iterator[str | int]:
    """pydantic's location, without the parts that are not keys of the data, such as an agent's kind."""
    skipped_previous = False
    for part in location[:-1]:
        if isinstance(data, dict):
            # The kind comes once, so the same word straight after it is a real key.
            is_kind = not skipped_previous and part == str(data.get("kind") or "mock").lower()
            skipped_previous = is_kind or part not in data
            if skipped_previous:
                continue
        yield part
        if isinstance(data, dict) or (isinstance(data, list) and isinstance(part, int)):
            data = data[part]  # type: ignore[index]
    yield from location[-1:]


@lru_cache(maxsize=32)
def _json_schema(shape: TypeAdapter[Any]) -> dict[str, Any]:
    """Making it takes tens of milliseconds, and each unknown key asks for it."""
    return shape.json_schema()


def _keys_at(schema: dict[str, Any], location: Path) -> list[str]:
    """The keys that a model's JSON Schema allows at one of pydantic's locations."""

    def resolved(node: dict[str, Any]) -> dict[str, Any]:
        node = node.get("anyOf", [node])[0]  # an optional field lists its own type first
        return dict(schema["$defs"][node["$ref"].rpartition("/")[2]]) if "$ref" in node else node

    node = resolved(schema)
    for part in location:
        if "discriminator" in node:
            node = resolved({"$ref": node["discriminator"]["mapping"][part]})
        elif isinstance(part, int):
            node = resolved(node["items"])
        else:
            node = resolved(node["properties"][part] if "properties" in node else node["additionalProperties"])
    return list(node["properties"])
