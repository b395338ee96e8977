"""Reading server-sent events from bytes that arrive in any pieces."""

import re
from collections.abc import Callable
from functools import partial
from itertools import repeat
from typing import NamedTuple

# Nearly all events are one line of data, perhaps after a name. A chunk of those is split with no Python code for each.
_PLAIN_EVENT = re.compile(rb"^(?:event: (.*)\n)?data: (.*)\n\n", re.MULTILINE)


class ServerEvent(NamedTuple):
    data: bytes
    id: str | None  # the latest that the stream has given
    name: bytes | None = None


_as_event = partial(tuple.__new__, ServerEvent)  # the constructor, without its Python code


class EventStreamParser:
    """Works on bytes, so that a character split between chunks stays whole, and U+2028 ends no line."""

    def __init__(self, max_event_bytes: int, on_stray: Callable[[bytes], None] | None = None) -> None:
        """`on_stray` is given each line that is neither a known field nor a comment, and the name of an empty event."""
        self._max_event_bytes, self._on_stray = max_event_bytes, on_stray
        self.last_id: str | None = None  # where to resume: an id counts only once its event has ended
        self.retry_seconds: float | None = None  # how long to wait before that, if the stream has said
        self._partial_line = bytearray()
        self._data: list[bytes] = []
        self._id: str | None = None
        self._name: bytes | None = None
        self._event_bytes = 0
        self._after_cr = False  # a CR LF may be split between two chunks

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        """Raises `ValueError` if one event is larger than allowed."""
        if self._after_cr and chunk.startswith(b"\n"):
            chunk, self._after_cr = chunk[1:], False
        if b"\r" in chunk or len(chunk) > self._max_event_bytes:
            return self._read_lines(chunk)
        events: list[ServerEvent] = []
        if self._event_bytes:  # finish the event that the last chunk began
            end, blank_line, chunk = chunk.partition(b"\n\n")
            events = self._read_lines(end + blank_line)
        *parts, rest = _PLAIN_EVENT.split(chunk)  # for each such event: what came before it, its name and its data
        if any(parts[::3]):
            return events + self._read_lines(chunk)
        if parts:
            events += map(_as_event, zip(parts[2::3], repeat(self._id), parts[1::3]))
            self._after_cr = False
        return events + self._read_lines(rest) if rest else events

    def _read_lines(self, chunk: bytes) -> list[ServerEvent]:
        events = []
        for piece in chunk.splitlines(keepends=True):
            self._event_bytes += len(piece)
            if self._event_bytes > self._max_event_bytes:
                raise ValueError("an event is too large")
            self._after_cr = piece.endswith(b"\r")
            if not piece.endswith((b"\n", b"\r")):
                self._partial_line += piece
                continue
            if self._partial_line:
                piece, self._partial_line = bytes(self._partial_line) + piece, bytearray()
            if line := piece.rstrip(b"\r\n"):
                self._read_field(line)
                continue
            if self._data:
                events.append(ServerEvent(b"\n".join(self._data), self._id, self._name))
            elif self._name and self._on_stray:
                self._on_stray(self._name)
            self._data, self._name, self._event_bytes, self.last_id = [], None, 0, self._id
        return events

    def _read_field(self, line: bytes) -> None:
        name, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._data.append(value)
        elif name == b"id":
            self._id = value.decode(errors="replace")
        elif name == b"event":
            self._name = value
        elif name == b"retry":
            self.retry_seconds = float(value) / 1000 if value.isdigit() else self.retry_seconds
        elif self._on_stray and name:
            self._on_stray(line)
