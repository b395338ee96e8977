"""Numbered migrations, which bring a store from an older format to `FORMAT_VERSION`.

To add format N, raise `FORMAT_VERSION`, change the schema files, and write `format_N.py` here. Its lists `SQLITE` and
`POSTGRES` hold the statements that change the tables and indexes of format N - 1, and that drop the triggers and
functions which are gone. Those that remain need no statement: every upgrade ends by making them again from the schema
files. A migration never touches `events` or `secrets`, and once released it is never edited.

Each backend runs all the statements of an upgrade in one transaction, so a kill leaves the old format or the new.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from importlib import import_module
from time import monotonic
from typing import Literal

logger = logging.getLogger(__name__)
logger.setLevel(logging.WARNING)  # shown even by commands that log only errors, which would otherwise seem to hang

FORMAT_VERSION = 2
PROGRESS_SECONDS = 2.0

# Awaited before an old store is upgraded. It raises to prevent that.
UpgradeCheck = Callable[[], Awaitable[object]]


def statements_since(version: int, dialect: Literal["SQLITE", "POSTGRES"]) -> list[str]:
    modules = (import_module(f"{__name__}.format_{number}") for number in range(version + 1, FORMAT_VERSION + 1))
    return [statement for module in modules for statement in getattr(module, dialect)]


async def run_upgrade(version: int, statements: Sequence[str], execute: Callable[[str], Awaitable[object]]) -> None:
    """Execute the statements and commit, in the transaction that the caller has begun. Progress goes to the log."""
    started, step = monotonic(), 0

    async def report_progress() -> None:
        while True:
            await asyncio.sleep(PROGRESS_SECONDS)
            logger.warning("upgrading the store: step %d of %d, %.0f s", step, len(statements), monotonic() - started)

    logger.warning("upgrading the store from format %d to %d", version, FORMAT_VERSION)
    progress = asyncio.create_task(report_progress())
    try:
        for statement in statements:
            step += 1
            await execute(statement)
        await execute("COMMIT")
    finally:
        progress.cancel()
    logger.warning("upgraded the store to format %d in %.1f s", FORMAT_VERSION, monotonic() - started)
