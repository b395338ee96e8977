"""A history file: one JSON object a line. Lines are appended, or blanked where they are. None is ever moved."""

import asyncio
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import filelock
import orjson

from agentlog import limits
from agentlog.errors import UserError
from agentlog.log.events import Json
from agentlog.log.events.history import HISTORIES
from agentlog.log.store import PAGE, Store
from agentlog.log.teams import are_erased
from agentlog.projections.team import without_text

_OPENING = b'{"run_id":"'
_RUN_ID = re.compile(rb'"run_id": ?"([0-9a-f]{32})"')


def parse_record(line: bytes) -> Json | None:
    try:
        value = orjson.loads(line.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError:
        return None
    return value if isinstance(value, dict) else None


def file_lock(path: Path) -> filelock.AsyncFileLock:
    """Held from reading a run to writing its line, by whichever process."""
    return filelock.AsyncFileLock(path.with_name(f".{path.name}.lock"))


def open_private(path: Path) -> BinaryIO:
    return open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600))


def append_record(file: BinaryIO, record: Json) -> None:
    file.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))


def lines_backwards(file: BinaryIO) -> Iterator[bytes]:
    """The lines, last first. It begins with whatever follows the last newline, which is empty in a sound file."""
    position, pieces = file.seek(0, os.SEEK_END), list[bytes]()
    while position:
        size = min(position, 64 * limits.KIB)
        position = file.seek(position - size)
        first, *rest = file.read(size).split(b"\n")
        for part in reversed(rest):
            yield b"".join([part, *reversed(pieces)])
            pieces = []
        pieces.append(first)
    yield b"".join(reversed(pieces))


def repair_last_line(file: BinaryIO) -> None:
    """Take away half a line that a crash left, or end someone else's last line."""
    if tail := next(lines_backwards(file)):
        if _OPENING.startswith(tail[: len(_OPENING)]) and parse_record(tail) is None:
            file.truncate(file.seek(-len(tail), os.SEEK_END))
        else:
            file.write(b"\n")
            file.flush()


async def import_streams(store: Store) -> dict[str, Path]:
    """For each history file, the stream of what it held at first. If that was nothing, the stream does not exist."""
    return {f"history/{e.envelope['name']}/imported": Path(e.payload["file"]) async for e in store.events(HISTORIES)}


async def scrub_histories(store: Store) -> None:
    """Take erased text out of every history file of this log that is on this machine."""
    for stream, path in (await import_streams(store)).items():
        try:
            if path.exists():
                await _scrub(store, path, (await are_erased(store, [stream])).get(stream, False))
        except OSError as error:
            raise UserError(f"cannot remove erased text from {path}: {error.strerror}") from None


async def _scrub(store: Store, path: Path, imports_too: bool) -> None:
    """Blank the lines of erased runs and, with `imports_too`, those that belong to no run on this log."""
    async with file_lock(path):  # whoever writes after this has read its run after the erasure
        with open_private(path) as file:
            repair_last_line(file)
    with path.open("r+b") as file:
        while lines := await asyncio.to_thread(_lines_with_text, file):
            erased = await are_erased(store, [run_id for run_id, _, _ in lines])
            await asyncio.to_thread(_blank, file, [line for line in lines if erased.get(line[0], imports_too)])
        await asyncio.to_thread(os.fsync, file.fileno())


def _lines_with_text(file: BinaryIO) -> list[tuple[str, int, int]]:
    """The run id (or nothing), offset and length of each of the next lines."""
    found: list[tuple[str, int, int]] = []
    while len(found) < 4 * PAGE and (line := file.readline()).endswith(b"\n"):
        if (text := line.rstrip()) and not text.endswith(b'"erased":true}'):
            run_id = match[1].decode() if (match := _RUN_ID.search(line)) else ""
            found.append((run_id, file.tell() - len(line), len(line) - 1))
    return found


def _blank(file: BinaryIO, lines: list[tuple[str, int, int]]) -> None:
    resume = file.tell()
    for _, offset, length in lines:
        file.seek(offset)
        blank = orjson.dumps(without_text(parse_record(file.read(length)) or {}))
        file.seek(offset)
        file.write((blank if len(blank) <= length else b"").ljust(length))
    file.seek(resume)
    file.flush()
