"""The master key, which lives outside the database, and all that is derived from it."""

import base64
import os
import sys
from collections.abc import Sequence
from hashlib import blake2b
from pathlib import Path

from agentlog.errors import UserError
from agentlog.log.events import Nothing
from agentlog.log.events.audit import KEYS, LOG, LOG_CREATED, KeyCheck
from agentlog.log.store import Store
from agentlog.redaction import conceal

KEY_FILE, NEXT_KEY_FILE = "master.key", "master.key.next"
FIRST_KEY = "first-key"  # its name in the vault, once the master key has been replaced


class Keys:
    """What must outlast a rotation comes from the log's first master key: `digest` and `derive_lasting`.

    What protects a credential or vouches for the log comes from the key in force: `sign` and `derive`.
    """

    def __init__(self, master: bytes, first: bytes | None = None, retired_tokens: Sequence[str] = ()) -> None:
        self._master, self.first = master, first or master
        self.retired_tokens = retired_tokens  # the digests of the admin tokens that earlier keys gave
        self._keyed = blake2b(key=self.first, digest_size=16)

    @property
    def check(self) -> str:
        """A digest by which the master key is recognised."""
        return self.sign("key", "")

    @property
    def admin_token(self) -> str:
        """For nodes that are given no token, so that all nodes of one log take the same."""
        return self.derive("admin-token").hex()

    def digest(self, purpose: str, text: str) -> str:
        """32 hex digits that nobody can compute, or trace back to the text, without the key."""
        keyed = self._keyed.copy()
        keyed.update(f"{purpose}\0{text}".encode(errors="surrogatepass"))
        return keyed.hexdigest()

    def sign(self, purpose: str, text: str) -> str:
        """Like `digest`, for what gives access by itself, and so must die with the key."""
        return Keys(self._master).digest(purpose, text)

    def derive(self, purpose: str) -> bytes:
        """A 32-byte key for one purpose."""
        return blake2b(purpose.encode(), key=self._master, digest_size=32).digest()

    def derive_lasting(self, purpose: str) -> bytes:
        """Like `derive`, for a key that a partner has a copy of."""
        return Keys(self.first).derive(purpose)

    def run_id(self, owner: str, request_id: str, generation: int = 0) -> str:
        """The id of the run that a requestId means. Each reuse after its 90 days is a new generation."""
        return self.digest("run", f"{owner}\0{generation}\0{request_id}")

    def subject(self, app: str | None, subject: str) -> str:
        """Each app has subjects of its own. The operator's callers, who have no app, share theirs."""
        return self.subject_in(app, self.subject_root(subject))

    def subject_root(self, subject: str) -> str:
        """What a hold keeps in place of the text, to name the subject in apps that do not exist yet."""
        return self.digest("subject root", subject)

    def subject_in(self, app: str | None, root: str) -> str:
        return self.digest("subject", f"{app or ''}\0{root}")

    def session_prefix(self, session_id: str) -> str:
        """How the streams of a team-API session are named, up to the generation."""
        return f"session/{self.digest('session', session_id)}/"


def write_private(path: Path, text: str) -> None:
    """Write a file that only its owner can read, whole or not at all."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_suffix(".new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Make a file's new name outlast a loss of power."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def key_text(master: bytes) -> str:
    return base64.urlsafe_b64encode(master).decode() + "\n"


def parse_key(text: str, source: str) -> bytes:
    try:
        master = base64.b64decode(conceal(text.strip().rstrip("=")) + "=", altchars="-_", validate=True)
    except ValueError:
        master = b""
    if len(master) != 32:
        raise UserError(f"{source} must be 32 bytes in URL-safe Base64")
    return master


def _read_key(path: Path) -> bytes:
    return parse_key(path.read_text(encoding="utf-8-sig", errors="replace"), str(path))


async def key_checks(store: Store) -> list[str]:
    """The `check` of each master key that the log has had. The last is the one in force."""
    return [event.envelope["key"] for event in await store.read(LOG, limit=1) + [e async for e in store.events(KEYS)]]


async def load_keys(store: Store, data_dir: Path) -> Keys:
    """The key of this store. A new store is bound to it, after making one if none was given."""
    checks, path = await key_checks(store), data_dir / KEY_FILE
    if text := os.environ.get("AGENTLOG_KEY"):
        source, master = "AGENTLOG_KEY", parse_key(text, "AGENTLOG_KEY")
    else:
        if not path.exists():
            if checks:
                raise UserError(f"this log's master key is missing: set AGENTLOG_KEY, or put back {path}")
            write_private(path, key_text(os.urandom(32)))
        source, master = str(path), _read_key(path)
        if Keys(master).check in checks[:-1]:
            master = _key_of_interrupted_rotation(store, data_dir, checks[-1]) or master
    keys = Keys(master)
    if not checks:
        await store.record(LOG, LOG_CREATED, KeyCheck(key=keys.check), Nothing())
        checks = await key_checks(store)  # another node may have been quicker
    if keys.check in checks[:-1]:
        raise UserError(f"{source} has been replaced by agentlog rotate-key: use the new master key")
    if keys.check != checks[-1]:
        raise UserError(f"{source} is not the master key that this log was made with")
    if len(checks) == 1:
        return keys
    from agentlog.log.vault import Vault

    if not (first := await Vault(store, keys).get(FIRST_KEY)):
        raise UserError("the store has lost its table of secrets: restore it from a backup")
    retired = [event.envelope["retired_token"] async for event in store.events(KEYS)]
    return Keys(master, parse_key(first, "the stored key"), retired)


def _key_of_interrupted_rotation(store: Store, data_dir: Path, check: str) -> bytes | None:
    """A rotation may have been killed between its commit and giving the new key's file its name."""
    pending = data_dir / NEXT_KEY_FILE
    if not (pending.exists() and Keys(master := _read_key(pending)).check == check):
        return None
    if store.writable:
        pending.replace(data_dir / KEY_FILE)
    return master
