"""Backups. One is a data folder without its key, whichever kind of store it was taken from."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from agentlog.errors import UserError
from agentlog.log.copying import copy_log
from agentlog.log.events import Nothing
from agentlog.log.events.audit import BACKUP_TAKEN, LOG
from agentlog.log.keys import sync_folder
from agentlog.log.location import Location
from agentlog.log.sqlite import FILE_NAME
from agentlog.log.store import Store


async def back_up(store: Store, folder: Path, progress: Callable[[int], object] = lambda position: None) -> int:
    """Returns the last position copied. No writer is kept waiting, and the file appears whole or not at all."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise UserError(f"{folder} is not empty: a backup needs a folder of its own")
        with tempfile.TemporaryDirectory(prefix="unfinished-", dir=folder) as draft:
            async with Location(Path(draft)).open(write=True) as copy:
                position = await copy_log(store, copy, progress)
                await copy.record(LOG, BACKUP_TAKEN, Nothing(), Nothing())
                await copy.scrub()  # this empties the WAL, so that the one file holds everything
            Path(draft, FILE_NAME).rename(folder / FILE_NAME)
        sync_folder(folder)
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}") from None
    return position
