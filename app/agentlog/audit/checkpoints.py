"""Signed checkpoints. Each covers the positions that follow those of the one before, and names that one."""

import asyncio
from contextlib import suppress
from hashlib import sha256
from typing import Any, TypeVar, cast

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from agentlog.audit.tree import HASH, root_of
from agentlog.log.appender import Conflict
from agentlog.log.event import GENESIS, now
from agentlog.log.events import Nothing
from agentlog.log.events.audit import CHECKPOINT_SIGNED, CHECKPOINTS, Checkpoint
from agentlog.log.evidence import first_to_sign, last_position
from agentlog.log.keys import Keys
from agentlog.log.store import Store

T = TypeVar("T")

INTERVAL = 2.0  # seconds between a server's checkpoints
SPAN = 16_384  # the most positions that one covers, so that a proof is quick to make
COVER_TIMEOUT = 5 * INTERVAL
STATED = ("number", "at", "after", "until", "events", "root", "previous", "key")


class Signer:
    def __init__(self, keys: Keys) -> None:
        self._private = Ed25519PrivateKey.from_private_bytes(keys.derive("signing"))
        self.key = self._private.public_key().public_bytes_raw().hex()

    def sign(self, message: bytes) -> str:
        return self._private.sign(message).hex()


def signed_by(key: str, signature: str, message: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(bytes.fromhex(signature), message)
    except (InvalidSignature, ValueError):
        return False
    return signature == bytes.fromhex(signature).hex()  # refuse other spellings of the same bytes, such as capitals


def statement(checkpoint: Checkpoint) -> bytes:
    """The bytes that a checkpoint's signature is made over."""
    stated = cast(dict[str, object], checkpoint)
    return "\n".join(["agentlog checkpoint 1", *(str(stated[name]) for name in STATED)]).encode(errors="replace")


def is_signed(checkpoint: Checkpoint) -> bool:
    return signed_by(checkpoint["key"], checkpoint["signature"], statement(checkpoint))


def link_to(checkpoint: Checkpoint | None) -> str:
    """What the next checkpoint has as its `previous`."""
    return (sha256(statement(checkpoint)).digest() if checkpoint else GENESIS).hex()


def as_checkpoint(value: Any) -> Checkpoint:
    return as_shape(Checkpoint, value)


def as_shape(shape: type[T], value: Any) -> T:
    """Raises `ValueError` unless the value has exactly the fields of this flat `TypedDict`."""
    found, wanted = value if isinstance(value, dict) else {}, shape.__annotations__
    if wrong := [name for name in wanted | found if type(found.get(name)) is not wanted.get(name)]:
        raise ValueError(f"it is not a {shape.__name__.lower()}: {wrong[0]!r} is missing, unknown or of the wrong type")
    return cast(T, value)


async def sign_new_events(store: Store, signer: Signer) -> None:
    """Add checkpoints until every settled event is covered. If none is new, write nothing."""
    settled = await store.settled()
    while True:
        last = await store.last(CHECKPOINTS)
        after = last.envelope["until"] if last else 0
        if (first := await first_to_sign(store, after, settled)) is None:
            return
        until = min(settled, first + SPAN - 1)
        hashes = await store.hashes(after, until)
        checkpoint = Checkpoint(
            number=last.seq + 1 if last else 1,
            at=now(),
            after=after,
            until=until,
            events=len(hashes) // HASH,
            root=root_of(hashes).hex(),
            previous=link_to(last.envelope if last else None),
            key=signer.key,
            signature="",
        )
        checkpoint["signature"] = signer.sign(statement(checkpoint))
        appender = store.appender(CHECKPOINTS, last)
        appender.append(CHECKPOINT_SIGNED, checkpoint, Nothing())
        with suppress(Conflict):  # another node signed first
            await appender.durable()


async def find_checkpoint(store: Store, number: int | None = None) -> Checkpoint | None:
    """By number, or else the latest."""
    found = next(iter(await store.read(CHECKPOINTS, number - 1, 1)), None) if number else await store.last(CHECKPOINTS)
    return found.envelope if found else None


async def covering(store: Store, position: int) -> Checkpoint | None:
    """The checkpoint whose range holds this position, by binary search."""
    found = await find_checkpoint(store)
    if not found or found["until"] < position:
        return None
    low, high = 1, found["number"]
    while low < high:
        middle = (low + high) // 2
        candidate = await find_checkpoint(store, middle)
        if candidate and candidate["until"] >= position:
            found, high = candidate, middle
        else:
            low = middle + 1
    return found


async def cover(store: Store, signer: Signer | None, stream: str | None = None) -> None:
    """See that a checkpoint covers a stream, or the log, as it stands: by signing, or by waiting for a server to."""
    position = await last_position(store, stream)
    with suppress(TimeoutError):
        async with asyncio.timeout(COVER_TIMEOUT):
            while not await covering(store, position):
                if signer:
                    await sign_new_events(store, signer)
                await asyncio.sleep(0.02)


async def is_covered(store: Store, stream: str | None = None) -> bool:
    return await covering(store, await last_position(store, stream)) is not None
