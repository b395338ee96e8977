"""Commands run in this process, and a database file open to anyone who would tamper with it."""

import asyncio
import sqlite3
from contextlib import closing
from typing import NamedTuple

import orjson
from click.testing import CliRunner

from agentlog.cli import main
from agentlog.log.location import Location
from tests.support.admin import TOKENS
from tests.support.servers import location_flags

ADMIN = {"Authorization": "Bearer admin-token"}
WITH_TOKENS = {"tokens": TOKENS}


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return orjson.loads(self.out)


async def cli(where, *arguments, answers=None):
    """`where` is a server or a location. A traceback fails the test."""
    flags = location_flags(getattr(where, "location", where)) if where else []
    line = [*map(str, arguments), *flags]
    result = await asyncio.to_thread(CliRunner().invoke, main, line, input=answers, catch_exceptions=False)
    return Ran(result.exit_code, result.stdout, result.stderr)


async def team_run(server, prompt="hello", **options):
    """The id of a run of the team API, once it has ended."""
    event = {"type": "run", "prompt": prompt, **options}
    made = server.location.data_dir / "admin.token"
    headers = {"Authorization": f"Bearer {made.read_text().strip()}"} if made.exists() else ADMIN
    async with server.http.post(f"{server.url}/run", json=event, headers=headers) as response:
        body = await response.json()
    assert "meta" in body or "run_id" in body, body
    return body.get("meta", body)["run_id"]


async def export(server, run_id, folder):
    path = folder / f"{run_id}.jsonl"
    async with server.http.get(f"{server.url}/admin/v1/runs/{run_id}/export", headers=ADMIN) as response:
        assert response.status == 200
        path.write_bytes(await response.read())
    return path


def unguarded_copy(location, folder):
    """A copy of a stopped store, without the triggers that refuse changes."""
    folder.mkdir()
    with closing(sqlite3.connect(location.data_dir / "events.db")) as source, closing(connect(Location(folder))) as db:
        source.backup(db)
        for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            db.execute(f"DROP TRIGGER {name}")
    return Location(folder)


def connect(location):
    db = sqlite3.connect(location.data_dir / "events.db", isolation_level=None)
    db.execute("PRAGMA synchronous = OFF")
    return db


def files_holding(folder, text):
    return [path.name for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]
