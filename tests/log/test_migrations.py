"""Upgrading a store of format 1, on both backends. tests/upgrade checks what its runs still mean afterwards."""

import asyncio
import os
import signal
import sys
from contextlib import asynccontextmanager

import asyncpg
import pytest

from agentlog.errors import UserError
from agentlog.log import migrations
from agentlog.log.event import DAY
from agentlog.log.location import Location
from agentlog.log.migrations import FORMAT_VERSION
from agentlog.log.runs import unfinished_runs
from agentlog.log.waits import due_waits
from tests.audit.support import cli
from tests.support.logs import NOTED, all_rows, derived
from tests.support.programs import need
from tests.support.servers import environment, location_flags
from tests.support.waiting import until
from tests.upgrade import old_stores

on_postgres = pytest.mark.parametrize("location", ["postgres"], indirect=True)

SQLITE_SCHEMA = [
    "SELECT type, name, tbl_name, iif(type = 'table', NULL, sql) FROM sqlite_master",
    "SELECT t.name, t.wr, c.* FROM pragma_table_list t, pragma_table_xinfo(t.name) c",
]
POSTGRES_SCHEMA = [
    """SELECT table_name, column_name, ordinal_position, data_type, collation_name, is_nullable, column_default
    FROM information_schema.columns WHERE table_schema = 'agentlog'""",
    "SELECT indexdef FROM pg_indexes WHERE schemaname = 'agentlog'",
    "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'agentlog'::regnamespace",
    "SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'agentlog'::regnamespace",
    "SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal",
]

# Upgrades the store, and kills itself after the given share of the statements.
KILLED_UPGRADE = """
import asyncio, os, pathlib, signal, sys
from agentlog.log import migrations

async def run_upgrade(version, statements, execute):
    for statement in statements[: int(float(sys.argv[1]) * len(statements))]:
        await execute(statement)
    os.kill(os.getpid(), signal.SIGKILL)

migrations.run_upgrade = run_upgrade
from agentlog.log.location import Location
asyncio.run(Location(pathlib.Path(sys.argv[2]), sys.argv[3] or None).open(write=True).__aenter__())
"""


@pytest.fixture
async def old(location, monkeypatch):
    """The released store, with its key only in the environment."""
    monkeypatch.setenv("AGENTLOG_KEY", old_stores.KEY)
    if location.database_url:
        return await old_stores.postgres_store(location.data_dir, location.database_url)
    (old_stores.sqlite_store(location.data_dir).data_dir / "master.key").unlink()
    return location


@asynccontextmanager
async def released_connection(location):
    """As a node of the release with format 1 connects."""
    connection = await asyncpg.connect(location.database_url, server_settings={"search_path": "agentlog"})
    try:
        yield connection
    finally:
        connection.terminate()


async def contents(location):
    """The format, the schema, the events and the secrets."""
    async with location.open(write=False) as store:
        queries = POSTGRES_SCHEMA if location.database_url else SQLITE_SCHEMA
        schema = [set(await store.query(sql)) for sql in queries]
        return store.format, schema, await all_rows(store), sorted(await store.query("SELECT * FROM secrets"))


async def upgrade(location):
    async with location.open(write=True) as store:
        assert store.format == FORMAT_VERSION


async def test_an_upgraded_store_has_its_old_events_and_the_schema_of_a_new_one(old, tmp_path, request):
    version, _, *record = await contents(old)
    await upgrade(old)
    new = Location(tmp_path / "new", old.database_url and request.getfixturevalue("postgres").create())
    await upgrade(new)
    assert version == 1
    assert await contents(old) == (FORMAT_VERSION, (await contents(new))[1], *record)


async def test_an_upgrade_leaves_the_derived_tables_as_a_rebuild_makes_them(old):
    async with old.open(write=True) as store:
        paused = sorted((r.finished_at + 7 * DAY, r.id) for r in await unfinished_runs(store) if r.status == "paused")
        assert paused
        assert await due_waits(store, 2**62, 100) == paused
        upgraded = await derived(store)
        await store.rebuild()
        for table, rows in (await derived(store)).items():  # sums of floats depend on their order
            assert rows == [pytest.approx(row, abs=1e-6) for row in upgraded[table]]


@pytest.mark.parametrize("share_done", [0.4, 0.7, 1])
async def test_a_kill_leaves_the_old_store_whole_and_the_next_start_upgrades_it(old, share_done):
    before = await contents(old)
    arguments = ["-c", KILLED_UPGRADE, str(share_done), old.data_dir, old.database_url or ""]
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments, env=environment())
    assert await process.wait() == -signal.SIGKILL
    assert await contents(old) == before
    await upgrade(old)
    assert (await contents(old))[2:] == before[2:]


async def test_a_slow_upgrade_shows_its_progress(monkeypatch, caplog):
    monkeypatch.setattr(migrations, "PROGRESS_SECONDS", 0.01)

    async def execute(statement):
        if statement == "slow":
            await until(lambda: "step 2 of 3" in caplog.text)

    await migrations.run_upgrade(1, ["quick", "slow", "quick"], execute)
    assert caplog.messages[0] == f"upgrading the store from format 1 to {FORMAT_VERSION}"
    assert caplog.messages[-1].startswith(f"upgraded the store to format {FORMAT_VERSION}")


@pytest.mark.parametrize("key", ["A" * 43 + "=", ""], ids=["wrong", "missing"])
async def test_without_the_master_key_nothing_is_upgraded(old, monkeypatch, key):
    before = await old_stores.contents(old)
    monkeypatch.setenv("AGENTLOG_KEY", key)
    with pytest.raises(UserError, match="AGENTLOG_KEY"):
        await upgrade(old)
    assert await old_stores.contents(old) == before


async def test_signing_from_a_command_does_not_upgrade(old):
    async with old.open(write=True, upgrade=False) as store:
        await store.record("unsigned", NOTED, {}, {})
        position = await store.settled()
    version, schema, *_ = await contents(old)
    assert (await cli(old, "checkpoint")).json["until"] == position
    assert (await contents(old))[:2] == (version, schema)


async def test_a_backup_of_an_old_store_verifies_and_leaves_it_as_it_is(old, tmp_path):
    before, copy = await contents(old), Location(tmp_path / "copy")
    assert (await cli(old, "backup", copy.data_dir)).status == 0
    assert (await cli(copy, "verify")).status == 0
    assert await contents(old) == before
    assert (await contents(copy))[2][:-1] == before[2]


@pytest.mark.parametrize("lay_out", [old_stores.sqlite_store, old_stores.backup])
async def test_an_old_store_is_read_and_copied_in_a_read_only_folder(tmp_path, database_url, lay_out, monkeypatch):
    monkeypatch.setenv("AGENTLOG_KEY", old_stores.KEY)
    source, copy = lay_out(tmp_path / "source"), lay_out(tmp_path / "copy")
    before = {file: file.read_bytes() for file in source.data_dir.iterdir()}
    for path in [*before, source.data_dir]:
        path.chmod(0o500)
    bound_by_permissions = []
    if os.geteuid() == 0:
        need("setpriv")
        bound_by_permissions = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    target = Location(source.data_dir, database_url)
    reading = ["verify", "agents", "checkpoint", f"export {old_stores.RUNS['debate']} -o -"]
    for command, location in [*((command, source) for command in reading), ("migrate", target)]:
        line = [*bound_by_permissions, sys.executable, "-m", "agentlog", *command.split(), *location_flags(location)]
        process = await asyncio.create_subprocess_exec(*line, stderr=asyncio.subprocess.PIPE, env=environment())
        _, errors = await process.communicate()
        assert process.returncode == 0, (command, errors)
        if command == "checkpoint" and lay_out is old_stores.backup:  # its last event, the backup's mark, is unsigned
            assert b"is read-only" in errors
    assert {file: file.read_bytes() for file in source.data_dir.iterdir()} == before
    assert (await contents(target))[2:] == (await contents(copy))[2:]
    source.data_dir.chmod(0o700)


@on_postgres
async def test_nodes_that_start_together_upgrade_once(old, caplog):
    await asyncio.gather(*(upgrade(old) for _ in range(3)))
    assert caplog.text.count("upgrading the store from") == 1


@on_postgres
async def test_an_old_nodes_lease_prevents_the_upgrade_and_afterwards_it_cannot_write(old):
    async with released_connection(old) as node:
        await node.execute("SELECT renew('old', TRUE)")
        with pytest.raises(UserError, match="hold a lease"):
            await upgrade(old)
        assert (await contents(old))[0] == 1
        await node.execute("UPDATE nodes SET expires = now()")  # as when it is paused for longer than its lease
        await upgrade(old)
        before = await contents(old)
        for write in [
            "SELECT renew('old', TRUE)",
            "SELECT adopt('old')",
            f"SELECT append('old'{', NULL' * 16})",
            "SELECT rebuild('{}')",
            "UPDATE reports SET position = 0",
            "DELETE FROM secrets",
            "INSERT INTO secrets VALUES ('name', '')",
        ]:
            with pytest.raises(asyncpg.ObjectNotInPrerequisiteStateError):
                await node.execute(write)
    assert await contents(old) == before
