"""Values that refer to what the log already holds, so that text is stored once.

`Packer` puts references into a value, and `expand` takes them out. `expand` knows nothing of providers, prompts or
defaults, so a request reads the same under any later code. docs/export-format.md describes it for strangers.
"""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any

import orjson

from agentlog import limits
from agentlog.log.events import Json
from agentlog.log.events.runs import Parts

DIRECTIVES = frozenset(("$at", "$text", "$join", "$each", "$json", "$object"))
SHORT_TEXT = 24  # up to this length, an event's number would save nothing
SHORT_VALUE = 64  # and up to this, neither would a path
DEEPEST_PATH = 8  # reaches a tool's schema, and a tool call's arguments

Path = tuple[str | int, ...]


def digest_of(value: object) -> str:
    return sha256(orjson.dumps(value)).hexdigest()[:32]


def expand(value: Any, sources: Mapping[str, Any]) -> Any:
    """`sources` are where a path can begin. Raises `ValueError` if the result would be larger than any real one."""
    room = limits.EXPANDED_BYTES

    def spend(size: int) -> None:
        nonlocal room
        room -= size
        if room < 0:
            raise ValueError(f"its references expand to over {limits.EXPANDED_BYTES} bytes")

    def at(path: Sequence[str | int], item: Any) -> Any:
        found = item if path[0] == "item" else sources[str(path[0])]
        for key in path[1:]:
            found = found[key]
        spend(len(found) if isinstance(found, str) else len(orjson.dumps(found)))
        return found

    def whole(node: Any, item: Any = None) -> Any:
        if isinstance(node, list):
            return [whole(each, item) for each in node]
        if not isinstance(node, dict):
            return node
        if DIRECTIVES.isdisjoint(node):
            return {key: each if type(each) is str else whole(each, item) for key, each in node.items()}
        match node:
            case {"$at": path}:
                return at(path, item)
            case {"$text": parts}:
                return "".join([at(("events", p, "text"), item) if type(p) is int else whole(p, item) for p in parts])
            case {"$join": lists}:
                return [each for one in lists for each in whole(one, item)]
            case {"$each": [start, stop], "as": shapes} if item is None:
                items = at(("memory",), None)[start:stop]
                spend(len(items) * max(len(orjson.dumps(shape)) for shape in shapes))
                return [whole(shapes[n % len(shapes)], each) for n, each in enumerate(items)]
            case {"$json": text}:
                return orjson.loads(whole(text, item))
        return {key: whole(each, item) for key, each in node["$object"].items()}

    try:
        return whole(value)
    finally:
        sources = {}  # `whole` refers to itself, so only a collection frees it, and it must not keep a run's text


# These three pass through any encoder as plain values, and tell the packer where they came from.


class Joined(str):
    pieces: Sequence[str]


class Remembered(str):
    """Words of an earlier turn, which are at this `path`. They are never copied, however short."""

    path: Path


class Parsed(dict[str, Any]):
    text: str


def joined(pieces: Sequence[str]) -> str:
    if len(pieces) < 2:
        return pieces[0] if pieces else ""
    text = Joined("".join(pieces))
    text.pieces = pieces
    return text


def remembered(content: str, *path: str | int) -> str:
    text = Remembered(content)
    text.path = path
    return text


def parsed(value: Json, text: str) -> Json:
    copy = Parsed(value)
    copy.text = text
    return copy


class Packer:
    """Knows what one run's record holds. Whatever it does not find there, it leaves as it is."""

    __slots__ = ("_objects", "_remembers", "_seqs", "_strings", "_unindexed")

    def __init__(self, setup: Json) -> None:
        self._seqs: dict[str, int] = {}  # the `text` of each event
        self._strings: dict[str, Path] = {}
        self._objects: dict[int, Path] = {}  # by `id`, which holds because the record keeps them alive
        self._remembers = False  # the request at hand may hold remembered messages
        self._unindexed: list[tuple[object, Path]] = [  # most runs never need these looked at
            (setup.get("agents", ()), ("setup", "agents")),
            (setup.get("skills", ()), ("setup", "skills")),
            (setup.get("uses", ()), ("setup", "uses")),
        ]

    def add(self, seq: int, payload: Mapping[str, Any]) -> None:
        self._seqs.setdefault(payload["text"], seq)
        if "data" in payload:
            self._unindexed.append((payload["data"], ("events", seq, "data")))

    def parts(self, texts: Iterable[str]) -> Parts:
        """The texts, with its event's `seq` in place of each that is on the record."""
        return [self._seqs.get(text, text) if len(text) > SHORT_TEXT else text for text in texts]

    def account(self, value: Any) -> Any:
        """A strategy's `rounds`, which refer to texts only, and may hold `$text` already."""
        if isinstance(value, str):
            return {"$text": [self._seqs[value]]} if len(value) > SHORT_TEXT and value in self._seqs else value
        if isinstance(value, dict):
            return {key: self.account(item) for key, item in value.items()}
        return [self.account(item) for item in value] if isinstance(value, list) else value

    def request(self, body: Json, earlier: tuple[int, Json] | None = None, *, remembers: bool = True) -> Any:
        """`earlier` is the `seq` and body of a request that this one may repeat and extend, as in a tool loop."""
        self._remembers = remembers
        return self._pack_beside(body, earlier[1], ("requests", earlier[0])) if earlier else self._pack(body)

    def _pack_beside(self, value: Any, old: Any, path: Path) -> Any:
        if type(value) is dict and type(old) is dict and DIRECTIVES.isdisjoint(value):
            return {key: self._pack_beside(item, old.get(key), (*path, key)) for key, item in value.items()}
        if old and isinstance(old, list) and isinstance(value, list) and _begins_with(value, old):
            rest = value[len(old) :]
            return {"$join": [{"$at": path}, self._pack(rest)]} if rest else {"$at": path}
        if isinstance(old, str) and len(old) > SHORT_VALUE and value == old:
            return {"$at": path}
        return self._pack(value)

    def _pack(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._pack_text(value)
        if isinstance(value, list):
            return self._pack_list(value)
        if not isinstance(value, dict):
            return value
        if isinstance(value, Parsed):
            refers = isinstance(value.text, Remembered) or len(value.text) > SHORT_VALUE
            return {"$json": self._pack_text(value.text)} if refers else self._pack(dict(value))
        if self._objects and (path := self._objects.get(id(value))):
            return {"$at": path}
        packed = {  # short texts are most of the values, and need no call
            key: item if type(item) is str and len(item) <= SHORT_TEXT else self._pack(item)
            for key, item in value.items()
        }
        return packed if DIRECTIVES.isdisjoint(value) else {"$object": packed}

    def _pack_text(self, text: str) -> Any:
        if isinstance(text, Remembered):
            return {"$at": text.path}
        if isinstance(text, Joined):
            seqs = self._seqs  # most pieces are short or an event's text, which needs no call
            parts = [
                (p if len(p) <= SHORT_TEXT else seqs.get(p)) or self._part(p) if type(p) is str else self._pack_text(p)
                for p in text.pieces
            ]
            return {"$text": parts}
        part = self._part(text)
        return {"$text": [part]} if isinstance(part, int) else part

    def _part(self, text: str) -> Any:
        if len(text) <= SHORT_TEXT:
            return text
        if seq := self._seqs.get(text):
            return seq
        if len(text) <= SHORT_VALUE:
            return text
        self._catch_up()
        return {"$at": self._strings[text]} if text in self._strings else text

    def _pack_list(self, items: list[Any]) -> Any:
        """Remembered messages in a row become one `$each`, so that a request's size does not grow with them."""
        self._catch_up()
        lists: list[Any] = []
        for item in items:
            last = lists[-1] if lists else None
            if found := self._remembers and _remembered_shape(item):
                number, shape = found
                if not (isinstance(last, dict) and _extend_each(last, number, shape)):
                    lists.append({"$each": [number, number + 1], "as": [shape]})
            elif isinstance(last, list):
                last.append(self._pack(item))
            else:
                lists.append([self._pack(item)])
        return lists[0] if len(lists) == 1 else {"$join": lists} if lists else []

    def _catch_up(self) -> None:
        while self._unindexed:
            self._index(*self._unindexed.pop())

    def _index(self, value: Any, path: Path) -> None:
        if type(value) is dict:
            self._objects.setdefault(id(value), path)
        if len(path) < DEEPEST_PATH:
            for key, item in value.items() if type(value) is dict else enumerate(value):
                if not item:
                    continue
                if type(item) is str:
                    if len(item) > SHORT_VALUE:
                        self._strings.setdefault(item, (*path, key))
                elif type(item) is dict or type(item) is list:
                    self._index(item, (*path, key))


def _begins_with(items: list[Any], start: list[Any]) -> bool:
    """By their bytes, since values that are equal may differ in the order of their keys, or as 1 and 1.0 do."""
    return orjson.dumps(items[: len(start)]) == orjson.dumps(start)


_HOLE = {"$at": ["item", "content"]}


def _remembered_shape(item: Any) -> tuple[int, Any] | None:
    """If the item is one remembered text in a small frame, that text's number, and the frame with a hole for it."""
    numbers: list[int] = []
    try:
        shape = _frame(item, numbers)
    except LookupError:
        return None
    return (numbers[0], shape) if len(numbers) == 1 else None


def _frame(value: Any, numbers: list[int]) -> Any:
    """The value with a hole for each remembered text, whose number is appended to `numbers`.

    Raises `LookupError` if the value holds a long text or another reference.
    """
    if isinstance(value, Remembered) and value.path[0] == "memory":
        numbers.append(int(value.path[1]))
        return _HOLE
    if isinstance(value, Remembered | Parsed):
        raise LookupError
    if isinstance(value, list):
        return [_frame(each, numbers) for each in value]
    if isinstance(value, dict) and DIRECTIVES.isdisjoint(value):
        return {key: _frame(each, numbers) for key, each in value.items()}
    if isinstance(value, dict | Joined) or (isinstance(value, str) and len(value) > SHORT_VALUE):
        raise LookupError
    return value


def _extend_each(each: Json, number: int, shape: Any) -> bool:
    """Add the next message to an `$each`, if it fits. Two shapes take turns, as users and assistants do."""
    (start, stop), shapes = each["$each"], each["as"]
    if number != stop or (len(shapes) == 2 and shapes[(number - start) % 2] != shape):
        return False
    if len(shapes) == 1:
        shapes.append(shape)
    each["$each"][1] += 1
    return True
