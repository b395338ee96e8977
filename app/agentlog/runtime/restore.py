"""Making a data folder from a backup, without what was erased or revoked since, and with the holds placed since."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from agentlog.audit.erasure_list import ErasureList, log_identity
from agentlog.audit.holds import repeat_holds
from agentlog.catalog.revocations import ended_grants, repeat_revocations
from agentlog.errors import UserError
from agentlog.log.copying import copy_log
from agentlog.log.keys import KEY_FILE, load_keys, sync_folder
from agentlog.log.location import Location
from agentlog.log.sqlite import FILE_NAME
from agentlog.log.store import Store
from agentlog.runtime.runtime import open_runtime

RESTORE_ACTOR = "local:restore"


class Repeated(NamedTuple):
    erased: int  # runs
    revoked: list[str]  # each change of the catalog, in words


async def restore_backup(
    backup: Store, folder: Path, later: Sequence[ErasureList], progress: Callable[[int], object] = int
) -> Repeated:
    """The log appears in the folder, where it can be served, only once all is repeated."""
    if not (identity := await log_identity(backup)):
        raise UserError("the backup holds no log")
    if any(erasures.log != identity for erasures in later):
        raise UserError("those erasures are of another log than this backup")
    if (folder / FILE_NAME).exists():
        raise UserError(f"{folder} holds a log already: give a new --data-dir")
    await load_keys(backup, folder)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for interrupted in folder.glob("restoring-*"):  # it may hold the text that was to be erased
            shutil.rmtree(interrupted)
        with tempfile.TemporaryDirectory(prefix="restoring-", dir=folder) as name:
            draft = Location(Path(name))
            if (folder / KEY_FILE).exists():
                shutil.copy(folder / KEY_FILE, draft.data_dir)
            repeated = await _restore(backup, draft, later, progress)
            (draft.data_dir / FILE_NAME).rename(folder / FILE_NAME)
        sync_folder(folder)
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}") from None
    return repeated


async def _restore(
    backup: Store, draft: Location, later: Sequence[ErasureList], progress: Callable[[int], object]
) -> Repeated:
    streams, revoked = list(dict.fromkeys(stream for erasures in later for stream in erasures.erased)), []
    async with draft.open(write=True) as copy:
        await copy_log(backup, copy, progress)
    async with open_runtime(draft, "maintain") as runtime:
        await runtime.engine.recovery.end_restored_runs()  # only a run that has ended can be erased
        await runtime.teams.sessions.close_erased(streams)
        if held := max((each.held for each in later), key=lambda listed: listed.seq, default=None):
            await repeat_holds(runtime.store, held, RESTORE_ACTOR)
        erased = await runtime.eraser.repeat(streams, RESTORE_ACTOR)
        if newest := max((each.revoked for each in later), key=lambda listed: listed.seq, default=None):
            revoked = await runtime.catalog.change(RESTORE_ACTOR, partial(repeat_revocations, later=newest))
            for app, hub in ended_grants(runtime.catalog, newest):
                if await runtime.hubs.revoke(app, hub, RESTORE_ACTOR):
                    revoked.append(f"apps/{app} must be authorized at the hub {hub} again")
    async with draft.open(write=True) as copy:
        await copy.scrub()  # this empties the WAL, so that the one file holds everything
    return Repeated(erased, revoked)
