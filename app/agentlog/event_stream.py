"""Reading server-sent events from bytes that arrive in any pieces."""

from typing import NamedTuple


class ServerEvent(NamedTuple):
    data: bytes
    id: str | None  # the latest that the stream has given


class EventStreamParser:
    """Works on bytes, so that neither a split character nor U+2028 is mistaken for anything."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._line = bytearray()
        self._data: list[bytes] = []
        self._id: str | None = None
        self._size = 0
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        """Raises `ValueError` if one event is larger than allowed."""
        if self._after_cr and chunk.startswith(b"\n"):
            chunk, self._after_cr = chunk[1:], False
        events = []
        for piece in chunk.splitlines(keepends=True):
            self._size += len(piece)
            if self._size > self._most_bytes:
                raise ValueError("an event is too large")
            self._after_cr = piece.endswith(b"\r")
            if not piece.endswith((b"\n", b"\r")):
                self._line += piece
                continue
            if self._line:
                piece, self._line = bytes(self._line) + piece, bytearray()
            if line := piece.rstrip(b"\r\n"):
                self._field(line)
                continue
            if self._data:
                events.append(ServerEvent(b"\n".join(self._data), self._id))
            self._data, self._size = [], 0
        return events

    def _field(self, line: bytes) -> None:
        name, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._data.append(value)
        elif name == b"id":
            self._id = value.decode(errors="replace")
