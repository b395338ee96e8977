"""A step's arguments, made to behave the same in a live run and in its recovery.

A set's items come in the order of their hashes, which each process picks anew, so they are sorted. An iterator is used
up by being recorded, and the step would get an empty one, so it is refused.
"""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any

import orjson
from pydantic import BaseModel, RootModel

_IMMUTABLE = frozenset((str, int, float, bool, type(None)))


def copied(value: Any) -> Any:
    """What a step gets, since a change that it made in place would be missing after a recovery.

    Unlike `deepcopy`, this shares whatever is not data, such as a client in a model's private attribute.
    """
    if type(value) in _IMMUTABLE:
        return value
    if type(value) in (list, tuple):
        return type(value)(map(copied, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):  # a named tuple
        return value._make(map(copied, value))
    if type(value) is deque:
        return deque(map(copied, value), value.maxlen)
    if isinstance(value, dict):
        duplicate = copy(value)
        for key, item in value.items():
            duplicate[key] = copied(item)
        return duplicate
    if isinstance(value, BaseModel):
        names = [*vars(value), "__pydantic_extra__"] if value.model_extra else list(vars(value))
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        return copy(value) if isinstance(value, list | set | deque | bytearray) else value
    instance = copy(value)
    for name in names:
        object.__setattr__(instance, name, copied(getattr(value, name)))  # it may be frozen
    return instance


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
