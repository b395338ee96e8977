"""Where a log is, and opening it."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from agentlog.errors import UserError
from agentlog.log.events.audit import LOG
from agentlog.log.keys import load_keys
from agentlog.log.migrations import UpgradeCheck
from agentlog.log.sqlite import SqliteStore
from agentlog.log.store import Store


@dataclass(frozen=True)
class Location:
    data_dir: Path  # with a `database_url`, it holds only this node's own files, such as the admin token
    database_url: str | None = field(default=None, repr=False)

    @property
    def address_file(self) -> Path:
        """The server that holds the folder writes its URL here, so that commands can find it."""
        return self.data_dir / "server.url"

    @property
    def admin_token_file(self) -> Path:
        return self.data_dir / "admin.token"

    @property
    def migrated_file(self) -> Path:
        """`migrate` leaves this, since the folder's log would repeat the writes of the runs that it moved."""
        return self.data_dir / "migrated"

    def require_not_migrated(self) -> None:
        if not self.database_url and self.migrated_file.exists():
            raise UserError(
                f"the log in {self.data_dir} was moved to PostgreSQL: pass --database-url. "
                f"To give that copy up and use this one, delete {self.migrated_file}"
            )

    def server_url(self) -> str | None:
        return self.address_file.read_text() if self.address_file.is_file() else None

    def admin_token(self) -> str | None:
        """The token that a server generated here because it was given none."""
        return self.admin_token_file.read_text().strip() if self.admin_token_file.is_file() else None

    @asynccontextmanager
    async def open(self, *, write: bool, upgrade: bool = True) -> AsyncIterator[Store]:
        """For reading, the store may be in use by a server. For writing it may not, unless nodes can share it.

        Opening an old store for writing upgrades it. A caller that passes `upgrade=False` may append only the events
        that every format knows.
        """
        store: Store
        before_upgrade = self._check_key if write and upgrade else None
        if not self.database_url:
            store = await SqliteStore.open(self.data_dir, write=write, before_upgrade=before_upgrade)
        else:
            if write:
                self._prepare_node()
            store = await open_database(self.database_url, write=write, before_upgrade=before_upgrade)
        try:
            yield store
        finally:
            await store.close()

    async def _check_key(self) -> None:
        """Whoever has the wrong master key, or none, must change nothing."""
        async with self.open(write=False) as store:
            if await store.last(LOG):  # otherwise the log is bound to no key yet
                await load_keys(store, self.data_dir)

    def _prepare_node(self) -> None:
        if not os.environ.get("AGENTLOG_KEY"):  # a key made here would be known to this node alone
            raise UserError(
                "--database-url needs AGENTLOG_KEY, the same on every node. After agentlog migrate, it is the text "
                "of master.key. For a new log, make one with: openssl rand -base64 32 | tr +/ -_"
            )
        try:
            self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"cannot make {self.data_dir}: {error.strerror}") from None


async def open_database(
    url: str, *, write: bool, migrating: bool = False, before_upgrade: UpgradeCheck | None = None
) -> Store:
    if not find_spec("asyncpg"):
        raise UserError("--database-url needs the extra postgres: in the checkout, run pip install '.[postgres]'")
    from agentlog.log.postgres.store import PostgresStore

    return await PostgresStore.open(url, write=write, migrating=migrating, before_upgrade=before_upgrade)
