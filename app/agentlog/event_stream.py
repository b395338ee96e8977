"""Reading server-sent events from bytes that arrive in any pieces."""

from collections.abc import Callable
from typing import NamedTuple


class ServerEvent(NamedTuple):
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
        if events := self._plain_events(chunk):
            return events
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

    def _plain_events(self, chunk: bytes) -> list[ServerEvent]:
        """Most chunks of a model's stream are whole events of one `data` line each, which one split can read."""
        if self._event_bytes or len(chunk) > self._max_event_bytes or b"\r" in chunk:
            return []
        if not (chunk.startswith(b"data: ") and chunk.endswith(b"\n\n")):
            return []
        pieces, self._after_cr = chunk[6:-2].split(b"\n\ndata: "), False
        return [ServerEvent(data, self._id) for data in pieces] if chunk.count(b"\n") == 2 * len(pieces) else []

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
