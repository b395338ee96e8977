"""The master key, which lives outside the database, and all that is derived from it."""

import base64
import os
from hashlib import blake2b
from pathlib import Path

from agentlog.errors import UserError
from agentlog.log.events import Nothing
from agentlog.log.events.audit import LOG, LOG_CREATED, KeyCheck
from agentlog.log.store import Store
from agentlog.redaction import conceal

KEY_FILE = "master.key"


class Keys:
    def __init__(self, master: bytes) -> None:
        self._master = master
        self._keyed = blake2b(key=master, digest_size=16)

    def digest(self, purpose: str, text: str) -> str:
        """32 hex digits that nobody can compute, or trace back to the text, without the key."""
        keyed = self._keyed.copy()
        keyed.update(f"{purpose}\0{text}".encode(errors="surrogatepass"))
        return keyed.hexdigest()

    def derive(self, purpose: str) -> bytes:
        """A 32-byte key for one purpose."""
        return blake2b(purpose.encode(), key=self._master, digest_size=32).digest()

    def run_id(self, owner: str, request_id: str, generation: int = 0) -> str:
        """The id of the run that a requestId means. Each reuse after its 90 days is a new generation."""
        return self.digest("run", f"{owner}\0{generation}\0{request_id}")

    def subject(self, app: str | None, subject: str) -> str:
        """Each app has subjects of its own. The operator's callers, who have no app, share theirs."""
        return self.digest("subject", f"{app or ''}\0{subject}")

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


async def load_keys(store: Store, data_dir: Path) -> Keys:
    """The key of this store. A new store is bound to it, after making one if none was given."""
    first = await store.read(LOG, limit=1)
    path = data_dir / KEY_FILE
    source, text = "AGENTLOG_KEY", os.environ.get("AGENTLOG_KEY")
    if not text:
        if not path.exists():
            if first:
                raise UserError(f"this log's master key is missing: set AGENTLOG_KEY, or put back {path}")
            write_private(path, base64.urlsafe_b64encode(os.urandom(32)).decode() + "\n")
        source, text = str(path), path.read_text(encoding="utf-8-sig", errors="replace")
    try:
        master = base64.b64decode(conceal(text.strip().rstrip("=")) + "=", altchars="-_", validate=True)
    except ValueError:
        master = b""
    if len(master) != 32:
        raise UserError(f"{source} must be 32 bytes in URL-safe Base64")
    keys = Keys(master)
    check = keys.digest("key", "")
    if not first:
        await store.record(LOG, LOG_CREATED, KeyCheck(key=check), Nothing())
        first = await store.read(LOG, limit=1)  # another node may have been quicker
    if first[0].envelope["key"] != check:
        raise UserError(f"{source} is not the master key that this log was made with")
    return keys
