"""Reading server-sent events from bytes that arrive in any pieces."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache


@dataclass(slots=True)
class ServerEvent:
    data: bytes
    id: str | None  # the latest that the stream has given
    name: str | None = None


class EventStreamParser:
    """Works on bytes, so that a character split between chunks stays whole, and U+2028 ends no line."""

    def __init__(self, max_event_bytes: int, on_stray: Callable[[bytes], None] | None = None) -> None:
        """`on_stray` is given each line that is neither a known field nor a comment, and the name of an empty event."""
        self._max_event_bytes, self._on_stray = max_event_bytes, on_stray
        self._partial_line = bytearray()
        self._data: list[bytes] = []
        self._id: str | None = None
        self._name: str | None = None
        self._event_bytes = 0
        self._after_cr = False  # a CR LF may be split between two chunks

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        """Raises `ValueError` if one event is larger than allowed."""
        if self._after_cr and chunk.startswith(b"\n"):
            chunk, self._after_cr = chunk[1:], False
        events: list[ServerEvent] = []
        if b"\r" not in chunk and len(chunk) <= self._max_event_bytes:
            *blocks, chunk = chunk.split(b"\n\n")
            for block in blocks:  # nearly all are one line of data, perhaps after a name, and need no more work
                head, marker, data = block.partition(b"data: ")
                name = _name_in(head) if 0 < len(head) < 100 else None
                if marker and (name or not head) and not self._event_bytes and b"\n" not in data:
                    events.append(ServerEvent(data, self._id, name))
                    self._after_cr = False
                else:
                    events += self._read_lines(block + b"\n\n")
        if chunk:
            events += self._read_lines(chunk)
        return events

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
                self._on_stray(self._name.encode())
            self._data, self._name, self._event_bytes = [], None, 0
        return events

    def _read_field(self, line: bytes) -> None:
        name, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._data.append(value)
        elif name == b"id":
            self._id = value.decode(errors="replace")
        elif name == b"event":
            self._name = value.decode(errors="replace")
        elif self._on_stray and name not in (b"", b"retry"):
            self._on_stray(line)


@lru_cache(maxsize=64)
def _name_in(head: bytes) -> str | None:
    """The event's name, if these bytes are the one line that gives it."""
    is_one_line = head.find(b"\n") == len(head) - 1
    return head[7:-1].decode(errors="replace") if is_one_line and head.startswith(b"event: ") else None
