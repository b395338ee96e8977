"""Where a log is, and opening it."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from agentlog.errors import UserError
from agentlog.log.sqlite import SqliteStore
from agentlog.log.store import Store


@dataclass(frozen=True)
class Location:
    data_dir: Path  # with a `database_url`, it holds only this node's own files, such as the admin token
    database_url: str | None = field(default=None, repr=False)

    @property
    def address_file(self) -> Path:
        """By which commands find the server that holds the folder."""
        return self.data_dir / "server.url"

    @property
    def admin_token_file(self) -> Path:
        return self.data_dir / "admin.token"

    def server_url(self) -> str | None:
        return self.address_file.read_text() if self.address_file.is_file() else None

    def admin_token(self) -> str | None:
        """The one that a server made here, having been given none."""
        return self.admin_token_file.read_text().strip() if self.admin_token_file.is_file() else None

    @asynccontextmanager
    async def open(self, *, write: bool) -> AsyncIterator[Store]:
        """For reading, the store may be in use by a server. For writing it may not, unless nodes can share it."""
        store: Store
        if not self.database_url:
            store = await SqliteStore.open(self.data_dir, write=write)
        else:
            if write:
                self._prepare_node()
            store = await open_database(self.database_url, write=write)
        try:
            yield store
        finally:
            await store.close()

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


async def open_database(url: str, *, write: bool, migrating: bool = False) -> Store:
    if not find_spec("asyncpg"):
        raise UserError("--database-url needs the extra postgres: in the checkout, run pip install '.[postgres]'")
    from agentlog.log.postgres.store import PostgresStore

    return await PostgresStore.open(url, write=write, migrating=migrating)
