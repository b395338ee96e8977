"""A disk that fails, files that are wrong, and a clock that jumps."""

import asyncio
import base64
import os
import resource
import sqlite3
import sys
from contextlib import closing

import pytest

from agentlog.log.event import DAY, now
from tests.support.model import says
from tests.support.partner import frame_where, result_of
from tests.support.servers import offering
from tests.support.waiting import until

pytestmark = pytest.mark.sqlite_only


async def call_until_refused(partner):
    """The results that were acknowledged, and the requestId that then got a 503."""
    acknowledged = []
    for n in range(1000):
        async with partner.start("echo", "x" * 4000, f"r{n}", headers={"Accept": "application/json"}) as response:
            if response.status != 200:
                assert (response.status, (await response.json())["code"]) == (503, "UNAVAILABLE")
                assert response.headers["Retry-After"]
                return acknowledged, f"r{n}"
            acknowledged.append((await result_of(response))["structuredContent"])
    raise AssertionError("the disk never filled")


async def test_a_full_disk_gives_503_and_service_returns_by_itself(serve):
    server = await serve(offering())
    partner, store = await server.partner(), server.engine.store
    ((pages,),) = await store.query("PRAGMA page_count")
    await store.execute(f"PRAGMA max_page_count = {pages + 20}")
    acknowledged, refused = await call_until_refused(partner)
    assert {run.id for run in await server.runs()} == {result["runId"] for result in acknowledged}
    assert await partner.call("echo", "x" * 4000, "r0") == acknowledged[0]
    assert not await server.is_ready()
    await store.execute("PRAGMA max_page_count = 1000000")
    await until(server.is_ready)  # with no call in between, as behind a load balancer
    assert (await partner.call("echo", "other input", refused))["status"] == "COMPLETED"


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
async def test_a_run_whose_writes_fail_in_the_middle_ends_once_they_work_again(spawn, model):
    server = await spawn(offering({"name": "echo", "kind": "echo"}, model.agent()))
    partner, release = await server.partner(), model.hold()
    model.script.append("Hello again")
    async with partner.start("bot", token=1) as response:
        await frame_where(response, lambda frame: "Hel" in (frame.data or ""))
        size = (server.location.data_dir / "events.db-wal").stat().st_size
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
        acknowledged, _ = await call_until_refused(partner)
        release.set()
        result = asyncio.create_task(result_of(response))
        assert not (await asyncio.wait([result], timeout=1.2))[0]
        assert len(model.requests) == 1
        assert not await server.is_ready()
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert (await result)["structuredContent"]["answer"] == "Hello again"
    await server.restart()
    assert [run.status for run in await server.runs()] == ["completed"] * (len(acknowledged) + 1)


def newer_format(folder):
    with closing(sqlite3.connect(folder / "events.db")) as db:
        db.execute("PRAGMA user_version = 99")


def another_database(folder):
    (folder / "events.db").unlink()
    with closing(sqlite3.connect(folder / "events.db")) as db:
        db.execute("CREATE TABLE notes (text)")


def overwrite(start, length):
    def damage(folder):
        with (folder / "events.db").open("r+b") as file:
            file.seek(start)
            file.write(b"\xff" * length)

    return damage


def truncate(folder):
    os.truncate(folder / "events.db", (folder / "events.db").stat().st_size // 2)


@pytest.mark.parametrize(
    ("damage", "env", "message"),
    [
        (lambda folder: (folder / "master.key").unlink(), {}, "master key is missing"),
        (lambda folder: (folder / "master.key").write_text("short"), {}, "must be 32 bytes"),
        (lambda folder: None, {"AGENTLOG_KEY": base64.urlsafe_b64encode(bytes(32)).decode()}, "is not the master key"),
        (newer_format, {}, "has format version 99"),
        (another_database, {}, "is not an agentlog store"),
        (overwrite(0, 100), {}, "is damaged"),
        (overwrite(16384, 16384), {}, "is damaged"),
        (truncate, {}, "is damaged"),
        (lambda folder: os.truncate(folder / "events.db", 0), {}, "is damaged"),
    ],
    ids=["no key", "bad key", "wrong key", "newer", "foreign", "header", "pages", "cut", "emptied"],
)
async def test_a_start_that_cannot_be_right_is_refused_and_changes_nothing(serve, damage, env, message):
    server = await serve(offering())
    await (await server.partner()).call("echo")
    await server.stop()
    folder = server.location.data_dir
    damage(folder)

    def contents():
        return {f.name: f.read_bytes() for f in folder.iterdir() if not f.name.endswith("-shm") and f.stat().st_size}

    before = contents()
    status, out, errors = await server.command("serve", "--demo", "--port", 0, env=env)
    assert (status, out, errors.count("\n")) == (2, "", 1), errors
    assert message in errors
    assert contents() == before


@pytest.mark.parametrize("jump", [-400 * DAY, 0.5 * DAY])
async def test_a_clock_that_jumps_in_mid_run_breaks_nothing(serve, model, monkeypatch, jump):
    server = await serve(offering(model.agent(), coordinator={"budget": {"max_seconds": 60}}))
    partner = await server.partner()
    first = await partner.call("bot", "1", "r1")
    release, jumped = model.hold(), int(now() + jump)
    model.script.append(says("after"))
    same = {"conversationId": first["conversationId"]}
    second = asyncio.create_task(partner.call("bot", "2", "r2", **same))
    await until(lambda: model.open)
    monkeypatch.setattr("time.time_ns", lambda: jumped * 1000)
    release.set()
    assert (await second)["answer"] == "Hello"
    await server.restart()
    assert await partner.call("bot", "1", "r1") == first
    await partner.call("bot", "3", **same)
    assert [message["content"] for message in model.requests[-1]["messages"]] == ["1", "re: 1", "2", "Hello", "3"]
    assert 0 <= (await server.record((await second)["runId"])).ended.envelope["ms"] < 60_000
    assert (await server.command("verify"))[0] == 0
