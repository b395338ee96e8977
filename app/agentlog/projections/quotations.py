"""Finding the conversation's words in what users' code passes on, so that they are stored as references."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from agentlog.log.events import Json
from agentlog.log.references import Joined, Remembered, joined
from agentlog.projections.memory import Recalled

PASSAGE_BYTES = 12  # a shorter text turns up inside others by chance
_NAMES = ("function", "hub", "name", "api", "method", "model")  # of what is called, which erasure leaves readable


class Quotations:
    def __init__(self, recalled: Recalled, own_message: str) -> None:
        """A caller may say the same thing again, and those words are then this run's own."""
        self.recorded = recalled.recorded
        self._messages, self._own_message = recalled.messages, own_message

    @cached_property
    def _words(self) -> dict[str, str]:
        """Found only for a step that is to be recorded, so never in a replay."""
        return {each.text: each.text for each in self._messages if each.text not in ("", self._own_message)}

    @cached_property
    def _passages(self) -> list[str]:
        return sorted((text for text in self._words if len(text.encode()) >= PASSAGE_BYTES), key=len, reverse=True)

    def marked(self, request: Json) -> Json:
        """An equal request, in which the packer can tell each remembered message."""
        return {key: value if key in _NAMES else self._marked(value) for key, value in request.items()}

    def _marked(self, value: Any) -> Any:
        """What quotes nothing stays the same object, since the packer may know that."""
        if isinstance(value, str):
            pieces = list(self._pieces(value))
            return joined(pieces) if any(isinstance(piece, Remembered) for piece in pieces) else value
        if isinstance(value, dict):
            fields = {key: self._marked(item) for key, item in value.items()}
            return value if all(fields[key] is item for key, item in value.items()) else fields
        if isinstance(value, list):
            items = list(map(self._marked, value))
            return value if all(new is old for new, old in zip(items, value, strict=True)) else items
        return value

    def _pieces(self, text: str) -> Iterator[str]:
        if text in self._words:
            yield self._words[text]
        elif isinstance(text, Joined):
            for piece in text.pieces:
                yield from self._pieces(piece)
        elif self._passages and len(text) >= len(self._passages[-1]):
            yield from _cut_at(self._passages, text)
        else:
            yield text


def _cut_at(passages: list[str], text: str) -> list[str]:
    """The text in pieces, with each passage that it holds as one. Where two overlap, the first in the list wins."""
    found: dict[int, str] = {}  # by where it starts
    is_taken = bytearray(len(text))
    for passage in passages:
        start = text.find(passage)
        while start >= 0:
            end = start + len(passage)
            if (last_taken := is_taken.rfind(1, start, end)) < 0:
                found[start], is_taken[start:end] = passage, b"\1" * len(passage)
            else:
                free = is_taken.find(0, last_taken)
                end = free if free >= 0 else len(text)
            start = text.find(passage, end)
    pieces, position = [], 0
    for start, passage in sorted(found.items()):
        pieces += [text[position:start], passage]
        position = start + len(passage)
    return list(filter(None, [*pieces, text[position:]]))
