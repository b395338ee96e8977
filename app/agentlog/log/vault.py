"""Secrets that must be used again, encrypted beside the log. Events refer to them by name."""

import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from agentlog.log.event import now
from agentlog.log.keys import Keys
from agentlog.log.store import Store
from agentlog.placeholders import is_placeholder
from agentlog.redaction import conceal_while_used

logger = logging.getLogger(__name__)

_UNSETTLED = "unsettled/"  # before a secret's name: a note of when, and by which stream, it was to be named or given up


class DamagedSecret(Exception):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"the stored secret {name} cannot be decrypted: it is damaged, or was stored under another master key"
        )


class Vault:
    """A secret's name is a keyed digest of its value and its holder, so a name never changes its meaning."""

    def __init__(self, store: Store, keys: Keys) -> None:
        self._store, self._keys = store, keys
        self._cipher = AESGCM(keys.derive("vault"))
        self._known: dict[str, str] = {}

    def name(self, holder: str, secret: str) -> str:
        return self._keys.digest("secret", f"{holder}\0{secret}")

    async def put(self, holder: str, secret: str) -> str:
        name = self.name(holder, conceal_while_used(secret))
        sealed = self.encrypt(name, secret)
        await self._store.execute("INSERT INTO secrets VALUES (?, ?) ON CONFLICT DO NOTHING", name, sealed)
        return name

    @asynccontextmanager
    async def changing(self, stream: str, added: Collection[str], removed: Collection[str] = ()) -> AsyncIterator[None]:
        """Around storing the `added` secrets, and the event of the stream that names them, which is another commit.

        The `removed` ones are dropped afterwards. If the block does not end well, as in a crash, `settle` later drops
        those of both that the stream does not name.
        """
        upsert = "INSERT INTO secrets VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
        notes = {name: self.encrypt(_UNSETTLED + name, f"{now()} {stream}") for name in (*added, *removed)}
        for name, note in notes.items():
            await self._store.execute(upsert, _UNSETTLED + name, note)
        yield
        for name, note in notes.items():
            await self._finish_change(name, note, drop=name in removed)

    async def settle(self, before: int, named_by: Callable[[str], Awaitable[Collection[str]]]) -> None:
        """Finish the changes that began before that time. `named_by` gives the secrets that a stream names."""
        notes = await self._store.query("SELECT name, value FROM secrets WHERE name LIKE ?", f"{_UNSETTLED}%")
        for note, sealed in notes:
            name = note.removeprefix(_UNSETTLED)
            try:
                began, stream = self._decrypt(note, sealed).split(" ", 1)
            except DamagedSecret:
                logger.warning("the note on the secret %s is damaged, so the secret is kept, in use or not", name)
                await self._finish_change(name, sealed, drop=False)
                continue
            if int(began) < before:
                await self._finish_change(name, sealed, drop=name not in await named_by(stream))

    async def _finish_change(self, name: str, note: bytes, *, drop: bool) -> None:
        """Only while this is still the secret's note: a later change, which may name it again, writes its own."""
        delete = "DELETE FROM secrets WHERE name = ? AND EXISTS (SELECT 1 FROM secrets WHERE name = ? AND value = ?)"
        if drop:
            await self._store.execute(delete, name, _UNSETTLED + name, note)
            self._known.pop(name, None)
        await self._store.execute(delete, _UNSETTLED + name, _UNSETTLED + name, note)

    async def get(self, name: str) -> str | None:
        if name not in self._known:
            for (sealed,) in await self._store.lookup("SELECT value FROM secrets WHERE name = ?", name):
                secret = self._decrypt(name, sealed)
                if not is_placeholder(secret):  # an earlier release may have stored one, and anyone can guess it
                    self._known[name] = secret
        return conceal_while_used(self._known[name]) if name in self._known else None

    async def is_stored(self, name: str) -> bool:
        """Unlike `get`, this sees that another node has dropped it."""
        return bool(await self._store.lookup("SELECT 1 FROM secrets WHERE name = ?", name))

    async def encrypted_for(self, other: "Vault") -> dict[str, bytes]:
        """Every secret as another key's vault would store it. One that is damaged stays as it is."""
        secrets = {name: sealed for name, sealed in await self._store.query("SELECT name, value FROM secrets")}  # noqa: C416
        for name, sealed in secrets.items():
            with suppress(DamagedSecret):
                secrets[name] = other.encrypt(name, self._decrypt(name, sealed))
        return secrets

    def encrypt(self, name: str, secret: str) -> bytes:
        nonce = os.urandom(12)
        return nonce + self._cipher.encrypt(nonce, secret.encode(), name.encode())

    def _decrypt(self, name: str, sealed: bytes) -> str:
        try:
            return self._cipher.decrypt(sealed[:12], sealed[12:], name.encode()).decode()
        except (InvalidTag, TypeError, ValueError):
            raise DamagedSecret(name) from None

    async def drop(self, name: str) -> None:
        self._known.pop(name, None)
        await drop_secret(self._store, name)


async def drop_secret(store: Store, name: str) -> None:
    """This needs no key, and writes nothing if the secret is gone already."""
    await _delete(store, name)
    await _delete(store, _UNSETTLED + name)


async def _delete(store: Store, name: str) -> None:
    if await store.lookup("SELECT 1 FROM secrets WHERE name = ?", name):
        await store.execute("DELETE FROM secrets WHERE name = ?", name)
