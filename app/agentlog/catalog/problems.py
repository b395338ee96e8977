"""Saying what is wrong with a definition, and where, without ever quoting a value that may be a secret."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeVar

from pydantic import TypeAdapter, ValidationError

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
        return [Problem((*path, *problem.path), problem.message) for problem in self.problems]


def suggestion(word: str, known: Iterable[str]) -> str:
    nearest = get_close_matches(word[:100].lower(), list(known), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


def validate(shape: TypeAdapter[T], data: Any, *, strict: bool = False) -> T:
    """Raises `Invalid`, in plain words."""
    try:
        return shape.validate_python(data, strict=strict)
    except ValidationError as error:
        found = error.errors(include_url=False, include_input=False)[:MOST_PROBLEMS]
    problems = []
    for fault in found:
        path = tuple(_without_kinds(fault["loc"], data))
        message = _WORDING.get(fault["type"]) or fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if fault["type"] == "extra_forbidden":
            message = "unknown key" + suggestion(str(path[-1]), _keys_at(shape.json_schema(), fault["loc"][:-1]))
        elif fault["type"] == "union_tag_invalid":
            context = fault["ctx"]
            path, message = (*path, "kind"), f"unknown kind {context['tag'][:40]!r}; use {context['expected_tags']}"
        problems.append(Problem(path, message))
    raise Invalid(problems)


def _without_kinds(location: Path, data: Any) -> Iterator[str | int]:
    """pydantic puts an agent's kind into the location, as if it were a key."""
    skipped = False
    for part in location[:-1]:
        if isinstance(data, dict):
            is_kind = not skipped and part == str(data.get("kind") or "mock").lower()  # a key may have that name too
            if skipped := is_kind or part not in data:
                continue
        yield part
        if isinstance(data, dict) or (isinstance(data, list) and isinstance(part, int)):
            data = data[part]  # type: ignore[index]
    yield from location[-1:]


def _keys_at(schema: dict[str, Any], location: Path) -> list[str]:
    def resolved(node: dict[str, Any]) -> dict[str, Any]:
        node = node.get("anyOf", [node])[0]
        return dict(schema["$defs"][node["$ref"].rpartition("/")[2]]) if "$ref" in node else node

    node = resolved(schema)
    for part in location:
        if "discriminator" in node:
            node = resolved({"$ref": node["discriminator"]["mapping"][part]})
        else:
            node = resolved(node["items"] if isinstance(part, int) else node["properties"][part])
    return list(node["properties"])
