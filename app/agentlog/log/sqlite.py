"""The SQLite backend.

One connection does all writes and WAL checkpoints, under a lock on the folder: SQLite before 3.51.3 can corrupt
a file when two connections write and checkpoint at once. Every other connection is read-only.
"""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import cache
from pathlib import Path

import aiosqlite
import filelock

from agentlog.errors import Unavailable, UserError
from agentlog.log.appender import COLUMNS, Append, Conflict
from agentlog.log.quotas import QuotaUse
from agentlog.log.store import FORMAT_VERSION, SELECT_HASHES, Rows, Store

logger = logging.getLogger(__name__)

FILE_NAME = "events.db"
APPLICATION_ID = 0x616C6F67
DERIVED_TABLES = ("runs", "quotas", "tallies", "health", "sessions")
# Large enough that no envelope makes its row grow when it is erased. A row that grows has SQLite move its neighbours,
# and their old bytes would stay in the page.
PAGE_BYTES = 8192
CHECKED_BYTES = 32 * 2**20  # a larger file would take too long to check whole at each start
STATEMENT_ROWS = 2048  # SQLite takes 32,766 parameters
WRITER_SETTINGS = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA busy_timeout = 250;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -16000;
    PRAGMA wal_autocheckpoint = 4000;
    PRAGMA journal_size_limit = 67108864;
"""


class InUse(UserError):
    """Another process holds the folder's lock."""


def schema() -> str:
    package = Path(__file__).parents[1]  # the wheel carries the file inside the package, a checkout at its top
    return next(
        path for path in (package / "schema.sql", package.parents[1] / "schema.sql") if path.exists()
    ).read_text()


@cache
def insert_statement(rows: int) -> str:
    """Rows whose `seq` is 0 are padding, so that a dozen prepared statements serve every size of batch."""
    values = ",".join([f"({','.join('?' * len(COLUMNS))})"] * rows)
    return f"INSERT INTO events ({','.join(COLUMNS)}) SELECT * FROM (VALUES {values}) WHERE column2"


def read_only(path: Path) -> str:
    return f"{path.resolve().as_uri()}?mode=ro"


def create(path: Path) -> None:
    """The file appears whole or not at all, so one without a schema is always a damaged one."""
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    with closing(sqlite3.connect(draft, isolation_level=None)) as db:
        db.executescript(f"PRAGMA page_size = {PAGE_BYTES}; BEGIN; {schema()} COMMIT;")
    draft.replace(path)


def inspect(path: Path, *, thoroughly: bool) -> None:
    """Refuse a file that is not a sound log of a known format, without changing a byte of it."""
    with closing(sqlite3.connect(read_only(path), uri=True)) as db:
        (application,) = db.execute("PRAGMA application_id").fetchone()
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise sqlite3.DatabaseError("it is empty")
        if application != APPLICATION_ID:
            raise UserError(f"{path} is not an agentlog store")
        if version > FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {version}, and this agentlog reads up to {FORMAT_VERSION}: upgrade agentlog"
            )
        db.execute("SELECT * FROM events ORDER BY position DESC LIMIT 1").fetchall()
        if thoroughly and path.stat().st_size < CHECKED_BYTES:
            (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise sqlite3.DatabaseError(verdict.splitlines()[-1])


class SqliteStore(Store):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.path = folder / FILE_NAME
        self._resources = AsyncExitStack()
        self._write_lock = asyncio.Lock()
        self._writing: aiosqlite.Connection | None = None
        self._scanning: aiosqlite.Connection
        self._looking_up: sqlite3.Connection

    @classmethod
    async def open(cls, folder: Path, *, write: bool) -> "SqliteStore":
        store = cls(folder)
        try:
            await store._connect(write)
        except BaseException as error:
            await store._resources.aclose()
            if isinstance(error, filelock.Timeout):
                raise InUse(f"another agentlog is running on {folder}") from None
            if isinstance(error, OSError | sqlite3.OperationalError):
                raise UserError(f"cannot open {store.path}: {error}") from None
            if isinstance(error, sqlite3.DatabaseError):
                raise UserError(f"{store.path} is damaged ({error}): restore it from a backup") from None
            raise
        return store

    async def _connect(self, write: bool) -> None:
        enter = self._resources.enter_async_context
        if write:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._resources.enter_context(filelock.FileLock(self.path.with_name("lock"), timeout=0))
            if not self.path.exists():
                create(self.path)
        elif not self.path.exists():
            raise UserError(f"there is no log in {self.path.parent}: pass --data-dir, or set AGENTLOG_DATA_DIR")
        inspect(self.path, thoroughly=write)
        if write:
            self._writing = await enter(aiosqlite.connect(self.path, isolation_level=None))
            await self._writing.executescript(WRITER_SETTINGS)
        uri = read_only(self.path)
        self._scanning = await enter(aiosqlite.connect(uri, uri=True, isolation_level=None))
        self._looking_up = self._resources.enter_context(closing(sqlite3.connect(uri, uri=True, isolation_level=None)))

    async def close(self) -> None:
        await self.flush()
        await self._resources.aclose()

    async def query(self, sql: str, *params: object) -> Rows:
        try:
            return list(await self._scanning.execute_fetchall(sql, params))
        except sqlite3.DatabaseError as error:
            raise self._failed(error) from error

    async def lookup(self, sql: str, *params: object) -> Rows:
        # On the event loop: a reader never waits for the writer, and a trip to a thread costs ten such lookups.
        try:
            return self._looking_up.execute(sql, params).fetchall()
        except sqlite3.DatabaseError as error:
            raise self._failed(error) from error

    async def execute(self, sql: str, *params: object) -> None:
        async with self._writer_connection() as db:
            await db.execute_fetchall(sql, params)

    async def insert(self, batch: list[Append]) -> list[Append]:
        use = {}
        for owner in {append.quota.owner for append in batch if append.quota}:
            found = await self.lookup("SELECT day, today, running FROM quotas WHERE owner = ?", owner)
            use[owner] = QuotaUse(*found[0]) if found else QuotaUse()
        batch = self.within_quota(batch, use)
        values = []
        for append in batch:
            values += append.values
        if not values:
            return batch
        rows = min(1 << (len(values) // len(COLUMNS) - 1).bit_length(), STATEMENT_ROWS)
        size = rows * len(COLUMNS)
        values += [0] * (-len(values) % size)
        async with self._writer_connection() as db:
            if len(values) == size:  # one statement is one transaction, and one trip to the thread
                await db.execute_fetchall(insert_statement(rows), values)
            else:
                await db.execute_fetchall("BEGIN")
                for start in range(0, len(values), size):
                    await db.execute_fetchall(insert_statement(rows), values[start : start + size])
                await db.commit()
        return batch

    async def hashes(self, after: int, until: int) -> bytes:
        # As one row, since each row that the thread fetches has to win the GIL back.
        ((joined,),) = await self.query(f"SELECT group_concat(hex(hash), '') FROM ({SELECT_HASHES})", after, until)
        return bytes.fromhex(joined or "")

    async def settled(self) -> int:
        return int((await self.lookup("SELECT coalesce(max(position), 0) FROM events"))[0][0])

    async def adopt(self) -> list[str]:
        sql = "SELECT id FROM runs WHERE status = 'running' AND status <> 'completed' ORDER BY started_at"
        return [run_id for (run_id,) in await self.query(sql)]

    async def rebuild(self) -> None:
        empty = "".join(f"DELETE FROM {table};" for table in DERIVED_TABLES)
        async with self._writer_connection() as db:
            await db.executescript(f"BEGIN; {empty} REINDEX; INSERT INTO projector SELECT * FROM projector; COMMIT;")

    async def scrub(self) -> None:
        async with self._writer_connection() as db:
            ((busy, *_),) = await db.execute_fetchall("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise Unavailable

    @asynccontextmanager
    async def _writer_connection(self) -> AsyncIterator[aiosqlite.Connection]:
        if self._writing is None:
            raise RuntimeError("the store was opened for reading")
        async with self._write_lock:
            try:
                yield self._writing
            except BaseException as error:
                await asyncio.shield(self._writing.rollback())
                if isinstance(error, sqlite3.IntegrityError):
                    raise Conflict from error
                if isinstance(error, sqlite3.DatabaseError):
                    raise self._failed(error) from error
                raise

    def _failed(self, error: sqlite3.DatabaseError) -> Unavailable:
        logger.error("the store failed: %s", error)
        return Unavailable()
