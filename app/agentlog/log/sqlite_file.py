"""The SQLite file itself: making one, checking it, reading it where nothing may be written, and upgrading it."""

import sqlite3
from contextlib import closing
from pathlib import Path

import aiosqlite

from agentlog.errors import UserError
from agentlog.log.migrations import FORMAT_VERSION, run_upgrade, statements_since

APPLICATION_ID = 0x616C6F67
# Large enough that no envelope makes its row grow when it is erased. A row that grows has SQLite move its neighbours,
# and their old bytes would stay in the page.
PAGE_BYTES = 8192
CHECKED_BYTES = 32 * 2**20  # a larger file would take too long to check whole at each start
SMALL_CACHE = "PRAGMA cache_size = -2000"  # in KiB, for a scratch log, whose old pages are seldom read again


def schema() -> str:
    package = Path(__file__).parents[1]  # the wheel carries the file inside the package, a checkout at its top
    return next(
        path for path in (package / "schema.sql", package.parents[1] / "schema.sql") if path.exists()
    ).read_text()


def create(path: Path) -> None:
    """The file appears whole or not at all, so one without a schema is always a damaged one."""
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    with closing(sqlite3.connect(draft, isolation_level=None)) as db:
        db.executescript(f"PRAGMA page_size = {PAGE_BYTES}; BEGIN; {schema()} COMMIT;")
    draft.replace(path)


def connect_read_only(path: Path) -> sqlite3.Connection:
    """A reader shares two files beside the database with the writer, and makes them if they are missing.

    In a read-only folder it cannot. But a writer would have made them, so there is none, and no lock is needed.
    """
    try:
        return _connect(path, "mode=ro")
    except sqlite3.OperationalError as error:
        cannot_create = error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)
        if not cannot_create or Path(f"{path}-shm").exists():
            raise
    if Path(f"{path}-wal").exists():  # `immutable` would ignore its commits; this keeps its index in memory instead
        return _connect(path, "mode=ro&vfs=unix-none", locking_mode="EXCLUSIVE")
    return _connect(path, "immutable=1")


def _connect(path: Path, options: str, locking_mode: str = "NORMAL") -> sqlite3.Connection:
    db = sqlite3.connect(f"{path.resolve().as_uri()}?{options}", uri=True, isolation_level=None)
    try:
        db.execute(f"PRAGMA locking_mode = {locking_mode}")
        db.execute("PRAGMA user_version")  # the first read is what opens the files
    except BaseException:
        db.close()
        raise
    return db


def inspect(path: Path, *, thoroughly: bool) -> int:
    """The file's format version. One that is not a sound log of a known format is refused, and left as it is."""
    with closing(connect_read_only(path)) as db:
        (application,) = db.execute("PRAGMA application_id").fetchone()
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise sqlite3.DatabaseError("it is empty")
        if application != APPLICATION_ID or version < 1:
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
    return int(version)


async def upgrade(db: aiosqlite.Connection, version: int) -> None:
    """If this fails, closing the connection rolls everything back."""
    with closing(sqlite3.connect(":memory:")) as model:
        model.executescript(schema())
        code = model.execute(
            "SELECT type, name, sql FROM sqlite_master WHERE type IN ('view', 'trigger') ORDER BY rowid"
        ).fetchall()
    statements = [
        *(f"DROP {kind} IF EXISTS {name}" for kind, name, _ in code),  # first, as they may name a column that goes
        *statements_since(version, "SQLITE"),
        *(sql for _, _, sql in code),
        f"PRAGMA user_version = {FORMAT_VERSION}",
    ]
    await db.execute_fetchall("BEGIN IMMEDIATE")
    await run_upgrade(version, statements, db.execute_fetchall)
