"""The store that the first release left, laid out afresh for a test. `make_format1.py` says what is in it."""

import lzma
import sqlite3
import tarfile
import tempfile
import time
from contextlib import closing
from functools import cache
from pathlib import Path

import asyncpg
import orjson
import yaml

from agentlog.log.location import Location

FOLDER = Path(__file__).with_name("format1")
CHECKPOINT = FOLDER / "checkpoint.json"
KEY = (FOLDER / "master.key").read_text().strip()
CONFIG = yaml.safe_load((FOLDER / "config.yaml").read_text())
MANIFEST = orjson.loads(lzma.decompress((FOLDER / "manifest.json.xz").read_bytes()))
RUNS = MANIFEST["runs"]  # ids by name
EXPORTS = {file.stem.replace("-", " "): file for file in sorted((FOLDER / "exports").iterdir())}
COLUMNS = ("position", "stream", "seq", "type", "version", "at", "envelope", "digest", "hash", "salt", "payload")


@cache
def _archive():
    with tarfile.open(FOLDER / "stores.tar.xz") as archive:
        return {entry.name: archive.extractfile(entry).read() for entry in archive}


def _unpack(part, folder):
    folder.mkdir(exist_ok=True)
    for name, data in _archive().items():
        if name.startswith(f"{part}/"):
            (folder / Path(name).name).write_bytes(data)
    return Location(folder)


def sqlite_store(folder):
    """The data folder as SIGKILL left it, with commits still in the WAL."""
    location = _unpack("data", folder)
    (folder / "master.key").write_text(KEY)
    return location


def backup(folder):
    """Like any backup, it has no key."""
    return _unpack("backup", folder)


async def postgres_store(folder, url):
    """The same events under the released schema, with the leases of a node that died. Set AGENTLOG_KEY to `KEY`."""
    with tempfile.TemporaryDirectory() as source:
        sqlite_store(Path(source))
        with closing(sqlite3.connect(Path(source, "events.db"))) as db:
            events = db.execute(f"SELECT {', '.join(COLUMNS)} FROM events ORDER BY position").fetchall()
            secrets = db.execute("SELECT name, value FROM secrets").fetchall()
    connection = await asyncpg.connect(url, server_settings={"search_path": "agentlog"})
    try:
        for name in ("tables.sql", "projector.sql", "writing.sql"):
            await connection.execute(_archive()[f"postgres/{name}"].decode())
        await connection.copy_records_to_table("events", records=events, columns=COLUMNS)
        await connection.copy_records_to_table("secrets", records=secrets)
        await connection.execute("""
            INSERT INTO format VALUES (1, FALSE);
            INSERT INTO nodes VALUES ('killed', TRUE, now() - interval '1 minute');
            INSERT INTO leases SELECT id, 'killed' FROM runs WHERE status = 'running';
        """)
    finally:
        await connection.close()
    return Location(folder, url)


def turn_back_the_clock(monkeypatch):
    """To a minute after the store was made, when its sessions, pause, grants and requestIds had not expired."""
    real = time.time_ns
    offset = (MANIFEST["made_at"] + 60_000_000) * 1000 - real()
    monkeypatch.setattr(time, "time_ns", lambda: real() + offset)
    monkeypatch.setattr(time, "time", lambda: (real() + offset) / 1e9)


async def contents(location):
    """All that is stored, to compare before and after: the bytes of SQLite's files, or PostgreSQL's rows and schema."""
    if not location.database_url:
        files = (location.data_dir / name for name in ("events.db", "events.db-wal"))
        return [file.read_bytes() if file.exists() else b"" for file in files]  # a reader may leave an empty WAL
    connection = await asyncpg.connect(location.database_url)
    try:
        ours = "'agentlog'::regnamespace"
        relations = await connection.fetch(f"SELECT relname, relkind = 'r' FROM pg_class WHERE relnamespace = {ours}")
        queries = [f"SELECT t::text FROM agentlog.{name} AS t" for name, is_table in sorted(relations) if is_table]
        queries.append(f"SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = {ours}")
        return [sorted(relations), *[sorted(await connection.fetch(query)) for query in queries]]
    finally:
        await connection.close()
