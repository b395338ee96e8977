"""Copying a log from one store to another, of either kind, byte for byte."""

from collections.abc import Callable, Iterator

from agentlog.errors import UserError
from agentlog.limits import MIB
from agentlog.log.event import Row
from agentlog.log.events.audit import KEYS
from agentlog.log.evidence import last_position
from agentlog.log.reports import REPORTS
from agentlog.log.store import PAGE, Rows, Store, placeholders

STATEMENT_BYTES = 16 * MIB


async def copy_log(source: Store, target: Store, on_progress: Callable[[int], object] = lambda position: None) -> int:
    """Copy the secrets, and the events that the target lacks. Returns the last position.

    The source may be in use. A payload found blank may have been erased after the copy began, and then the copy goes
    on until it has that erasure too. Likewise if the secrets that it read were encrypted anew after it began.
    """
    position = await target.settled()
    if position and _identity(await source.scan(position - 1, position)) != _identity(
        await target.scan(position - 1, position)
    ):
        raise UserError("the destination holds part of a different log")
    for table in ("marks", "notices"):  # before the events and in this order, so that all they refer to is copied
        await _copy_table(source, target, table)
    incomplete = True
    while incomplete:
        incomplete, end = False, await source.settled()
        await _copy_secrets(source, target)
        while page := await source.scan(position, end):
            for rows in _by_size(page):
                await _insert(target, f"events ({', '.join(Row._fields)})", rows)
            incomplete |= any(row.payload is None for row in page)
            position = page[-1].position
            on_progress(position)
        incomplete |= await last_position(source, KEYS) > position
    await target.follower.catch_up(*REPORTS)
    return position


async def _copy_secrets(source: Store, target: Store) -> None:
    secrets = {(name, value) for name, value in await source.query("SELECT name, value FROM secrets")}
    present = {(name, value) for name, value in await target.query("SELECT name, value FROM secrets")}
    for name, _ in present - secrets:
        await target.execute("DELETE FROM secrets WHERE name = ?", name)
    for name, value in secrets - present:
        await target.execute("INSERT INTO secrets VALUES (?, ?)", name, value)


async def _copy_table(source: Store, target: Store, table: str) -> None:
    rows = await source.query(f"SELECT * FROM {table}") if source.format > 1 else []
    await target.execute(f"DELETE FROM {table}")
    for start in range(0, len(rows), PAGE):
        await _insert(target, table, rows[start : start + PAGE])


async def _insert(target: Store, into: str, rows: Rows) -> None:
    values = ", ".join([f"({placeholders(len(rows[0]))})"] * len(rows))
    await target.execute(f"INSERT INTO {into} VALUES {values}", *(value for row in rows for value in row))


def _identity(rows: list[Row]) -> list[bytes]:
    return [row.hash for row in rows]


def _by_size(page: list[Row]) -> Iterator[list[Row]]:
    start = size = 0
    for end, row in enumerate(page, 1):
        size += len(row.payload or b"")
        if size >= STATEMENT_BYTES or end == len(page):
            yield page[start:end]
            start, size = end, 0
