"""What each backend refuses to open, and what only a file can suffer."""

import asyncio
import sqlite3
import sys
import tracemalloc
from contextlib import aclosing, closing

import pytest

from agentlog.errors import UserError
from agentlog.log.location import Location
from agentlog.log.migrations import FORMAT_VERSION
from agentlog.log.sqlite import InUse
from tests.support.logs import NOTED, accept, note
from tests.support.servers import free_port
from tools.postgres import KEY


async def refusal(location, *, write=True):
    with pytest.raises(UserError) as error:
        async with location.open(write=write):
            pass
    return str(error.value)


async def test_a_newer_format_is_refused_by_name(location):
    async with location.open(write=True) as store:
        newer = FORMAT_VERSION + 1
        await store.execute(
            f"UPDATE format SET version = {newer}" if location.database_url else f"PRAGMA user_version = {newer}"
        )
    for write in (True, False):
        assert f"format version {newer}" in await refusal(location, write=write)


async def test_a_reader_makes_no_log(location):
    for _ in range(2):
        assert "there is no log" in await refusal(location, write=False)
    assert not location.data_dir.exists()


async def test_a_folder_has_one_writer_at_a_time(tmp_path):
    location = Location(tmp_path)
    async with location.open(write=True):
        with pytest.raises(InUse):
            await location.open(write=True).__aenter__()
    async with location.open(write=True) as store:
        assert (await store.record("s", NOTED, {}, {})).seq == 1


async def test_a_foreign_or_damaged_file_is_refused_and_left_alone(tmp_path):
    file = tmp_path / "events.db"
    with closing(sqlite3.connect(file)) as db:
        db.execute("CREATE TABLE events (theirs)")
    for content, complaint in [(file.read_bytes(), "not an agentlog store"), (b"rubbish" * 1000, "damaged")]:
        file.write_bytes(content)
        assert complaint in await refusal(Location(tmp_path))
        assert file.read_bytes() == content


async def test_a_stalled_reader_holds_neither_the_wal_nor_memory(tmp_path):
    async with Location(tmp_path).open(write=True) as store, aclosing(store.follow("s", 0)) as stalled:
        appender = store.appender("s")

        async def append(events):
            for _ in range(events // 1000):
                for _ in range(1000):
                    note(appender, "x" * 1000)
                await appender.durable()

        await append(1000)
        assert (await anext(stalled)).seq == 1
        await append(30_000)  # enough for a first checkpoint
        wal = tmp_path / "events.db-wal"
        early_size = wal.stat().st_size
        await append(14_000)
        tracemalloc.start()
        await append(1000)
        one_batch, _ = tracemalloc.get_traced_memory()
        await append(5000)
        later, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert later < one_batch + 1_000_000
        assert wal.stat().st_size < early_size * 1.1
        await store.scrub()
        assert wal.stat().st_size == 0
        assert (await anext(stalled)).seq == 2


async def test_nodes_that_start_together_make_one_log(tmp_path, database_url):
    async def start():
        async with Location(tmp_path, database_url).open(write=True) as store:
            return (await store.record("s", NOTED, {}, {})).seq

    assert sorted(await asyncio.gather(start(), start(), start())) == [1, 2, 3]


async def test_a_node_needs_the_shared_key(tmp_path, database_url, monkeypatch):
    monkeypatch.delenv("AGENTLOG_KEY")
    assert "needs AGENTLOG_KEY" in await refusal(Location(tmp_path, database_url))


async def test_an_unusable_database_is_named_and_its_password_is_not(tmp_path, postgres, database_url):
    postgres.sql(database_url, "CREATE SCHEMA agentlog CREATE TABLE events (theirs int)")
    latin = postgres.create("ENCODING 'LATIN1' TEMPLATE template0")
    for url, complaint in {
        database_url: "not an agentlog store",
        f"{postgres.create()}?agentlog.lease_seconds=soon": "must be a number",
        latin: "encoding is LATIN1",
        postgres.url("absent"): '"absent" does not exist',
        f"postgresql://agentlog:hunter2@127.0.0.1:{free_port()}/log": "cannot open the database",
        "postgresql://127.0.0.1:hunter2/log": "is not valid",
        f"{database_url}?sslmode=strict": "`sslmode` parameter must be one of",
        f"{database_url}?sslmode=verify-full&sslrootcert={tmp_path}/absent.crt": "No such file",
        "mysql://agentlog:hunter2@127.0.0.1/log": "must begin with postgresql://",
    }.items():
        message = await refusal(Location(tmp_path, url))
        assert complaint in message
        assert "hunter2" not in message


@pytest.mark.parametrize("password", ["a@hunter2", "12/hunter2", "/hunter2", "12?hunter2=x", "12#hunter2"])
async def test_no_part_of_an_unescaped_password_is_taken_for_an_address(tmp_path, monkeypatch, password):
    monkeypatch.setenv("AGENTLOG_KEY", KEY)
    monkeypatch.setattr("asyncpg.connect", lambda *_, **__: pytest.fail("it tried to connect"))
    message = await refusal(Location(tmp_path, f"postgresql://agentlog:{password}@127.0.0.1:{free_port()}/log"))
    assert "%40" in message
    assert "hunter2" not in message


async def test_the_missing_extra_is_named(tmp_path, database_url, monkeypatch):
    monkeypatch.setitem(sys.modules, "asyncpg", None)
    assert "pip install '.[postgres]'" in await refusal(Location(tmp_path, database_url))


async def test_a_user_who_owns_only_the_schema_can_do_everything(tmp_path, postgres, database_url):
    postgres.sql(database_url, "CREATE ROLE modest LOGIN")
    location = Location(tmp_path, database_url.replace("agentlog@", "modest@"))
    assert "permission denied" in await refusal(location)
    postgres.sql(database_url, "CREATE SCHEMA agentlog AUTHORIZATION modest")
    async with location.open(write=True) as store:
        await accept(store, "run").durable()
        await store.rebuild()
        await store.scrub()
        assert await store.adopt() == ["run"]
