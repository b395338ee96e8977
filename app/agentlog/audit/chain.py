"""Checking events against their hashes, and what a check finds."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import orjson

from agentlog.log.definitions import Definitions, MissingDefinition
from agentlog.log.event import GENESIS, Row, event_hash, iso, payload_digest, to_the_second
from agentlog.log.events.audit import STREAM_ERASED
from agentlog.log.evidence import stream_rows
from agentlog.log.store import Store
from agentlog.log.upcasting import decode

SALT = 16
MISSING = "it is missing, with the rest of its run"
BLANKED = "its payload is blank, but no erasure is on the record"
NOT_BLANKED = "it records an erasure, but an earlier payload is still there"


class Tampered(Exception):
    """The first thing that was found wrong. Where that is one event, `event` is its stream and `seq`."""

    def __init__(self, problem: str, event: tuple[str, int] | None = None) -> None:
        super().__init__(f"event {event[1]} of {event[0]}: {problem}" if event else problem)
        self.event = event


@dataclass
class Findings:
    """The result of a verification: the first problem, or else sentences on what it proves and what it cannot."""

    problem: str | None = None
    bad_event: tuple[str, int] | None = None
    events: int = 0
    key: str | None = None
    proved: list[str] = field(default_factory=list)
    unproved: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.problem is None

    @classmethod
    def of(cls, fault: Tampered) -> "Findings":
        return cls(str(fault), fault.event)


def raise_if_out_of_memory(error: Exception) -> None:
    """orjson reports that as bad JSON, which would make a sound record look forged."""
    if isinstance(error, orjson.JSONDecodeError) and "memory" in error.msg:
        raise MemoryError from None


def moment(at: int) -> str:
    return f"{to_the_second(iso(at))} UTC"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def check_event(row: Row, last_seq: int, last_hash: bytes) -> None:
    """Raises `Tampered` unless the row follows that event. Whether it may be blank is for the caller to check."""
    _, stream, seq, kind, version, at, envelope, digest, link, salt, payload = row
    if seq != last_seq + 1:
        raise Tampered(f"it is missing or out of place: event {seq} comes instead", (stream, last_seq + 1))
    try:
        if event_hash(last_hash, digest, stream, seq, kind, version, at, envelope) != link:
            raise Tampered("it does not match its hash", (stream, seq))
        if payload is None or salt is None:
            if payload is not salt:
                raise Tampered("its payload or its salt has been blanked", (stream, seq))
        elif len(salt) != SALT or payload_digest(salt, payload) != digest:
            raise Tampered("its payload does not match its digest", (stream, seq))
    except TypeError:
        raise Tampered("one of its columns has been rewritten with another type", (stream, seq)) from None


async def definitions_of(store: Store, accepted: Row) -> dict[str, bytes]:
    """All that a run's first event refers to, by digest, read afresh. Raises `Tampered` if one does not match."""
    found = {}

    async def fetch(digest: str) -> bytes | None:
        found[digest] = await store.definition_text(digest) or b""
        return found[digest]

    try:
        await decode([accepted], Definitions(fetch))
    except MissingDefinition as error:
        raise Tampered(str(error), (accepted.stream, accepted.seq)) from None
    return found


def check_stream(rows: Sequence[Row]) -> None:
    """Raises `Tampered` unless these are a stream's events from its first, with none blank but by erasure."""
    seq, link = 0, GENESIS
    for row in rows:
        check_event(row, seq, link)
        seq, link = row.seq, row.hash
    erased = rows[-1].type == STREAM_ERASED.name
    for row in rows:
        if (row.payload is None) != (erased and row.seq < seq):
            raise Tampered(NOT_BLANKED, (row.stream, seq)) if row.payload else Tampered(BLANKED, (row.stream, row.seq))


async def checked_rows(store: Store, run_id: str) -> list[Row]:
    """The events of a run that the table `runs` lists. Raises `Tampered` as `check_stream` does, or if it has none."""
    if not (rows := await stream_rows(store, run_id)):
        raise Tampered(MISSING, (run_id, 1))
    check_stream(rows)
    return rows
