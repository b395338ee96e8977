"""The SQLite backend.

One connection does all writes and WAL checkpoints, under a lock on the folder: SQLite before 3.51.3 can corrupt
a file when two connections write and checkpoint at once. Every other connection is read-only.
"""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import cache, partial
from pathlib import Path
from typing import Any

import aiosqlite
import filelock
import orjson

from agentlog.errors import StillRead, Unavailable, UserError
from agentlog.log import sqlite_file
from agentlog.log.appender import COLUMNS, Append, Conflict
from agentlog.log.batching import Batcher
from agentlog.log.event import AnyEvent
from agentlog.log.migrations import FORMAT_VERSION, UpgradeCheck
from agentlog.log.quotas import QuotaUse
from agentlog.log.reports import Report
from agentlog.log.sqlite_index import SqliteIndex
from agentlog.log.store import SELECT_HASHES, InvalidWrite, Rows, Store

logger = logging.getLogger(__name__)

FILE_NAME = "events.db"
TRIGGER_TABLES = ("runs", "quotas", "sessions", "holds", "approvals")
# The only refusals that mean another writer was first: a taken `seq`, a taken turn, and a hold.
CONFLICTS = (
    "UNIQUE constraint failed: events.stream, events.seq",
    "UNIQUE constraint failed: runs.conversation, runs.turn",
    "the run is held",
)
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


class WriterConnection(sqlite3.Connection):
    def executemany(self, sql: str, parameters: Any, /) -> sqlite3.Cursor:
        """As one transaction, and so in one trip to the thread: each trip waits for a whole pass of the event loop."""
        self.execute("BEGIN")
        cursor = super().executemany(sql, parameters)
        self.execute("COMMIT")
        return cursor


@cache
def insert_statement(rows: int) -> str:
    """Rows whose `seq` is 0 are padding, so that a dozen prepared statements serve every size of batch."""
    values = ",".join([f"({','.join('?' * len(COLUMNS))})"] * rows)
    return f"INSERT INTO events ({','.join(COLUMNS)}) SELECT * FROM (VALUES {values}) WHERE column2"


class SqliteStore(Store):
    def __init__(self, folder: Path, write: bool) -> None:
        super().__init__(write)
        self.path = folder / FILE_NAME
        self.index = SqliteIndex(self, self._run_script)
        self._resources = AsyncExitStack()
        self._write_lock = asyncio.Lock()
        self._exists = Batcher(self._which_exist)
        self._writing: aiosqlite.Connection | None = None
        self._scanning: aiosqlite.Connection
        self._looking_up: sqlite3.Connection

    @classmethod
    async def open(cls, folder: Path, *, write: bool, before_upgrade: UpgradeCheck | None = None) -> "SqliteStore":
        """Without `before_upgrade`, an old store keeps its format."""
        store = cls(folder, write)
        try:
            await store._connect(write, before_upgrade)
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

    async def _connect(self, write: bool, before_upgrade: UpgradeCheck | None) -> None:
        enter = self._resources.enter_async_context
        if write:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._resources.enter_context(filelock.FileLock(self.path.with_name("lock"), timeout=0))
            if not self.path.exists():
                sqlite_file.create(self.path)
        elif not self.path.exists():
            raise UserError(f"there is no log in {self.path.parent}: pass --data-dir, or set AGENTLOG_DATA_DIR")
        self.format = sqlite_file.inspect(self.path, thoroughly=write)
        if write:
            if before_upgrade and self.format < FORMAT_VERSION:
                await before_upgrade()  # before the writer connects, since closing that rewrites the file
            self._writing = await enter(aiosqlite.connect(self.path, isolation_level=None, factory=WriterConnection))
            await self._writing.executescript(WRITER_SETTINGS)
            if before_upgrade and self.format < FORMAT_VERSION:
                await sqlite_file.upgrade(self._writing, self.format)
                self.format = FORMAT_VERSION
        connect_reader = partial(sqlite_file.connect_read_only, self.path)
        self._scanning = await enter(aiosqlite.Connection(connect_reader, iter_chunk_size=64))
        self._looking_up = self._resources.enter_context(closing(connect_reader()))

    async def close(self) -> None:
        await self.flush()
        await self._exists.close()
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

    async def read_batched(self, stream: str) -> list[AnyEvent]:
        return await self.read(stream) if await self._exists.ask(stream) else []

    async def _which_exist(self, streams: Sequence[str]) -> list[bool]:
        sql = "SELECT stream FROM json_each(?) CROSS JOIN events ON stream = value AND seq = 1"
        found = {stream for (stream,) in await self.lookup(sql, orjson.dumps(streams).decode())}
        return [stream in found for stream in streams]

    async def query_many(self, columns: Sequence[str], source: str, *params: object) -> Rows:
        # As one row, since each row that the thread fetches has to win the GIL back.
        names = ", ".join(f"c{n}" for n in range(len(columns)))
        page = f"WITH page ({names}) AS (SELECT {', '.join(columns)} FROM {source})"
        ((joined,),) = await self.query(f"{page} SELECT json_group_array(json_array({names})) FROM page", *params)
        rows: Rows = orjson.loads(joined)
        return rows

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
            if len(values) == size:  # one statement is one transaction
                await db.execute_fetchall(insert_statement(rows), values)
            else:
                statements = [values[start : start + size] for start in range(0, len(values), size)]
                await db.executemany(insert_statement(rows), statements)
        return batch

    async def insert_with_secrets(self, event: Sequence[Any], secrets: Mapping[str, bytes], after: int) -> None:
        async with self._writer_connection() as db:
            if await self.settled() != after:
                raise Conflict
            await db.execute_fetchall("BEGIN")
            await db.execute_fetchall("DELETE FROM secrets")
            for secret in secrets.items():  # not `executemany`, which makes a transaction of its own
                await db.execute_fetchall("INSERT INTO secrets VALUES (?, ?)", secret)
            await db.execute_fetchall(insert_statement(1), event)
            await db.commit()

    async def advance_report(self, report: Report, after: int, until: int, rows: str) -> None:
        # A script takes no parameters, but it is one trip to the thread, and appends wait for each trip.
        values = ", ".join(f"json_extract(value, '$.{column}')" for column in report.columns)
        unmoved, quoted = f"name = '{report.table}' AND position = {after}", rows.replace("'", "''")
        await self._run_script(f"""
            INSERT INTO {report.table} ({", ".join(report.columns)}) SELECT {values} FROM json_each('{quoted}')
            WHERE EXISTS (SELECT 1 FROM reports WHERE {unmoved}) {report.on_conflict};
            UPDATE reports SET position = {until} WHERE {unmoved};""")

    async def hashes(self, after: int, until: int) -> bytes:
        # As one row, like `query_many`.
        ((joined,),) = await self.query(f"SELECT group_concat(hex(hash), '') FROM ({SELECT_HASHES})", after, until)
        return bytes.fromhex(joined or "")

    async def adopt(self) -> list[str]:
        sql = "SELECT id FROM runs WHERE status = 'running' AND status <> 'completed' ORDER BY started_at"
        return [run_id for (run_id,) in await self.query(sql)]

    async def rebuild_tables(self, reports: Sequence[str]) -> None:
        empty = "".join(f"DELETE FROM {table};" for table in (*TRIGGER_TABLES, *reports))
        async with self._writer_connection() as db:
            await db.executescript(f"""
                BEGIN; {empty} UPDATE reports SET position = 0; REINDEX;
                INSERT INTO projector SELECT * FROM projector; COMMIT;""")

    async def scrub(self) -> None:
        async with self._writer_connection() as db:
            ((busy, *_),) = await db.execute_fetchall("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise StillRead

    async def _run_script(self, statements: str) -> None:
        async with self._writer_connection() as db:
            await db.executescript(f"BEGIN; {statements} COMMIT;")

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
                    raise (Conflict() if str(error) in CONFLICTS else InvalidWrite(str(error))) from error
                if isinstance(error, sqlite3.DatabaseError):
                    raise self._failed(error) from error
                raise

    def _failed(self, error: sqlite3.DatabaseError) -> Unavailable:
        logger.error("the store failed: %s", error)
        return Unavailable()
