"""A step's arguments, made to behave the same in a live run and in its recovery.

A set's items come in the order of their hashes, which each process picks anew, so they are sorted. An iterator is used
up by being recorded, and the step would get an empty one, so it is refused.
"""

import dataclasses
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from copy import copy
from functools import lru_cache
from typing import Any

import orjson
from pydantic import BaseModel, RootModel

from agentlog.log.events import Json

_IMMUTABLE = frozenset((str, int, float, bool, type(None)))
_SETS = (set, frozenset)


def copied(value: Any) -> Any:
    """What a step gets, since a change that it made in place would be missing after a recovery.

    Unlike `deepcopy`, this shares whatever is not data, such as a client in a model's private attribute.
    """
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is dict:  # most items are immutable, and need no call
        return {key: item if type(item) in _IMMUTABLE else copied(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return kind([item if type(item) in _IMMUTABLE else copied(item) for item in value])
    if isinstance(value, tuple) and hasattr(value, "_make"):  # a named tuple
        return value._make(map(copied, value))
    if kind is deque:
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
        if type(item := getattr(value, name)) not in _IMMUTABLE:
            object.__setattr__(instance, name, copied(item))  # it may be frozen
    return instance


def stable_json(text: bytes, value: Any) -> Any:
    """`text` is `value` as JSON. The result is the same in every process. Raises `TypeError` for an iterator."""
    dumped = orjson.loads(text)
    if b"[" in text:
        _sort_sets(dumped, value)
    return dumped


def _sort_sets(dumped: list[Any] | Json, value: Any) -> None:
    """In place. Where a serializer has changed the shape, it stays as it is."""
    parts: Collection[Any]
    if type(value) is type(dumped) and len(value) == len(dumped):  # plain data, which needs no other question
        parts = value.values() if type(value) is dict else value
    else:
        while isinstance(value, RootModel):
            value = value.root
        parts = _parts(dumped, value)
    for item, part in zip(dumped.values() if type(dumped) is dict else dumped, parts, strict=False):
        if type(item) is dict or type(item) is list:
            _sort_sets(item, part)
    if type(dumped) is list and parts and isinstance(value, _SETS):
        dumped.sort(key=orjson.dumps)


def _parts(dumped: list[Any] | Json, value: Any) -> Collection[Any]:
    """What each item or field of `dumped` was made from, if that can be told."""
    if isinstance(dumped, list):
        if isinstance(value, Iterator):
            raise TypeError(f"a step cannot take a {type(value).__name__}, which can be read only once: pass a list")
        return value if isinstance(value, (list, tuple, deque, *_SETS)) and len(value) == len(dumped) else ()
    if isinstance(value, Mapping) and len(value) == len(dumped):
        return value.values()
    names = _names_by_alias(value.__class__)
    return [getattr(value, names.get(key, key), None) for key in dumped]


@lru_cache(1024)
def _names_by_alias(model: type) -> dict[str, str]:
    fields = getattr(model, "__pydantic_fields__", {})
    return {field.serialization_alias or field.alias: name for name, field in fields.items()}
