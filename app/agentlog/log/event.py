"""What an event is, as a value and as a stored row, and how it is hashed."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any, Generic, NamedTuple, TypeGuard, TypeVar

import orjson
from msgspec import Struct

E = TypeVar("E")
P = TypeVar("P")

GENESIS = bytes(32)  # stands for the previous hash of a stream's first event
SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR


def now() -> int:
    """Microseconds since 1970, the unit of every time on the log."""
    return time.time_ns() // 1000


def microseconds(moment: datetime) -> int:
    """As a time on the log. Without a zone, it is taken to be in UTC."""
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * SECOND)


def iso(at: int) -> str:
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=at)).isoformat(timespec="milliseconds")


def to_the_second(text: str) -> str:
    """A time from `iso`, as people read it: `2027-01-31 09:00:00`."""
    return text[:19].replace("T", " ")


class Erased(Exception):
    """The payload that was asked for has been erased."""


class Event(Struct, Generic[E, P]):
    stream: str
    seq: int
    type: str
    at: int
    envelope: E
    content: P | None  # the payload, or None once it is erased
    hash: bytes

    @property
    def payload(self) -> P:
        if self.content is None:
            raise Erased(self.stream)
        return self.content


AnyEvent = Event[Any, Any]


@dataclass(frozen=True)
class EventType(Generic[E, P]):
    """Names a kind of event, and the shapes of its envelope and its payload."""

    name: str
    version: int = 1

    def matches(self, event: AnyEvent) -> TypeGuard[Event[E, P]]:
        return event.type == self.name


class Row(NamedTuple):
    """An event as it is stored: the exact bytes that were hashed. The fields are the columns of `events`."""

    position: int
    stream: str
    seq: int
    type: str
    version: int
    at: int
    envelope: str
    digest: bytes
    hash: bytes
    salt: bytes | None
    payload: bytes | None

    def event(self) -> AnyEvent:
        """In the shape in which it was stored. `log.upcasting` gives today's."""
        content = None if self.payload is None else orjson.loads(self.payload)
        return Event(self.stream, self.seq, self.type, self.at, orjson.loads(self.envelope), content, self.hash)


def payload_digest(salt: bytes, payload: bytes) -> bytes:
    return sha256(salt + payload).digest()


def event_hash(
    previous: bytes, digest: bytes, stream: str, seq: int, type: str, version: int, at: int, envelope: str
) -> bytes:
    return sha256(previous + digest + f"{stream}\n{seq}\n{type}\n{version}\n{at}\n{envelope}".encode()).digest()
