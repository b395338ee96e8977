"""Replacing the master key. One commit encrypts the secrets anew and records the handover, so one key always fits."""

import os
from contextlib import suppress

from agentlog.audit.checkpoints import Signer, find_checkpoint, sign_new_events
from agentlog.audit.handovers import hand_over
from agentlog.catalog.sealing import token_digest
from agentlog.errors import Unavailable, UserError
from agentlog.log.appender import Conflict
from agentlog.log.events.audit import KEY_ROTATED, KEYS, Handover, Rotation
from agentlog.log.keys import (
    FIRST_KEY,
    KEY_FILE,
    NEXT_KEY_FILE,
    Keys,
    key_checks,
    key_text,
    load_keys,
    parse_key,
    write_private,
)
from agentlog.log.location import Location
from agentlog.log.sqlite import InUse
from agentlog.log.store import Store
from agentlog.log.vault import Vault

NEW_KEY_VARIABLE = "AGENTLOG_NEW_KEY"


async def rotate(location: Location, actor: str) -> Handover:
    """A key in a file is replaced there. One in the environment is replaced by the one in `NEW_KEY_VARIABLE`."""
    given, in_file = os.environ.get(NEW_KEY_VARIABLE), not os.environ.get("AGENTLOG_KEY")
    if not (given or in_file):  # a key that was made here and only printed could be lost after the commit
        raise UserError(f"put the new key in {NEW_KEY_VARIABLE}. To make one: openssl rand -base64 32 | tr +/ -_")
    master = parse_key(given, NEW_KEY_VARIABLE) if given else os.urandom(32)
    async with location.open(write=False) as store:  # which, unlike writing, makes no log where there is none
        if Keys(master).check in await key_checks(store):
            raise UserError(f"this log has had the key in {NEW_KEY_VARIABLE} already, or has it now")
    try:
        async with location.open(write=True) as store:
            old = await load_keys(store, location.data_dir)
            pending = location.data_dir / NEXT_KEY_FILE
            if in_file:  # on disk before the commit; `load_keys` takes it from here if this process dies after that
                write_private(pending, key_text(master))
            handover = await _commit(store, old, Keys(master, old.first), actor)
            if in_file:
                pending.replace(location.data_dir / KEY_FILE)
    except (InUse, Conflict):
        raise UserError("stop every server first. On PostgreSQL, a killed one counts until its lease ends") from None
    except OSError as error:
        raise UserError(f"cannot write to {location.data_dir}: {error.strerror}") from None
    await _finish(location, Signer(Keys(master)))
    return handover


async def _commit(store: Store, old: Keys, new: Keys, actor: str) -> Handover:
    await sign_new_events(store, Signer(old))
    settled, last = await store.settled(), await find_checkpoint(store)
    assert last
    vault = Vault(store, new)
    secrets = await Vault(store, old).encrypted_for(vault) | {FIRST_KEY: vault.encrypt(FIRST_KEY, key_text(new.first))}
    handover = hand_over(Signer(old), Signer(new), last)
    rotation = Rotation(actor=actor, key=new.check, handover=handover, retired_token=token_digest(old, old.admin_token))
    await store.record_with_secrets(KEYS, KEY_ROTATED, rotation, secrets, settled)
    return handover


async def _finish(location: Location, signer: Signer) -> None:
    """Sign with the new key, and clear the old ciphertexts from the files. A server would do both in time.

    The store is opened again because, on PostgreSQL, a node from before a rotation loses its lease.
    """
    with suppress(InUse, Unavailable):
        async with location.open(write=True) as store:
            await sign_new_events(store, signer)
            await store.scrub()
