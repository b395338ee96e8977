"""Sets and iterators among a step's arguments, which both become lists in JSON.

A set's items come in the order of their hashes, which each process picks anew, so they are sorted. An iterator is used
up by being recorded, and the step would get an empty one, so it is refused.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import orjson
from pydantic import RootModel


def stable_json(text: bytes, value: Any) -> Any:
    """`text` is `value` as JSON. The result is the same in every process. Raises `TypeError` for an iterator."""
    return _with_sorted_sets(orjson.loads(text), value) if b"[" in text else orjson.loads(text)


def _with_sorted_sets(dumped: Any, value: Any) -> Any:
    """Where a serializer has changed the shape, it stays as it is."""
    if not isinstance(dumped, list | dict):
        return dumped
    if isinstance(value, RootModel):
        return _with_sorted_sets(dumped, value.root)
    if isinstance(dumped, list):
        if isinstance(value, Iterator):
            raise TypeError(f"a step cannot take a {type(value).__name__}, which can be read only once: pass a list")
        if not (isinstance(value, list | tuple | deque | set | frozenset) and len(value) == len(dumped)):
            return dumped
        items = list(map(_with_sorted_sets, dumped, value))
        return sorted(items, key=orjson.dumps) if isinstance(value, set | frozenset) else items
    if isinstance(value, Mapping) and len(value) == len(dumped):
        return dict(zip(dumped, map(_with_sorted_sets, dumped.values(), value.values()), strict=True))
    fields = getattr(type(value), "__pydantic_fields__", {})
    names: dict[str, Any] = {field.serialization_alias or field.alias: name for name, field in fields.items()}
    return {key: _with_sorted_sets(item, getattr(value, names.get(key) or key, None)) for key, item in dumped.items()}
