"""A Merkle tree over event hashes, 16 children to a node. A level is its hashes, end to end.

It is wide so that building it costs one hash for every 15 events.
"""

from collections.abc import Iterable
from hashlib import sha256

HASH = 32
NODE = 16 * HASH
TAG = b"agentlog tree node\n"  # so that no event can pass for a node, nor a node for an event

Path = list[tuple[bytes, bytes]]  # at each level, the children before the one that leads to the event, and after it


def _above(level: bytes) -> bytes:
    return b"".join([sha256(TAG + level[start : start + NODE]).digest() for start in range(0, len(level), NODE)])


def root_of(level: bytes) -> bytes:
    while len(level) > HASH:
        level = _above(level)
    return level


def path_to(level: bytes, leaf: bytes) -> Path:
    at, path = max(level.find(leaf), 0), []
    while len(level) > HASH:
        start = at - at % NODE
        path.append((level[start:at], level[at + HASH : start + NODE]))
        level, at = _above(level), at // NODE * HASH
    return path


def climb(leaf: bytes, path: Iterable[tuple[bytes, bytes]]) -> bytes:
    """The root that a path leads to."""
    for before, after in path:
        leaf = sha256(TAG + before + leaf + after).digest()
    return leaf
