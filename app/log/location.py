"""Where a log is, and opening it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from app.log.sqlite import SqliteStore
from app.log.store import Store


@dataclass(frozen=True)
class Location:
    data_dir: Path
    database_url: str | None = field(default=None, repr=False)

    @asynccontextmanager
    async def open(self, *, write: bool) -> AsyncIterator[Store]:
        """For reading, the store may be in use by a server. For writing it may not, unless nodes can share it."""
        store = await SqliteStore.open(self.data_dir, write=write)
        try:
            yield store
        finally:
            await store.close()
