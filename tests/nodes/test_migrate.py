"""`agentlog migrate`."""

import json
import os
import pty
import subprocess
import sys

import pytest

from agentlog.errors import UserError
from agentlog.log.copying import copy_log
from agentlog.log.events.audit import STREAM_ERASED
from agentlog.log.location import Location, open_database
from agentlog.log.store import PAGE
from tests.support.logs import accept, all_rows, derived, end
from tests.support.partner import Partner, frames, result_of
from tests.support.servers import agentlog, environment, location_flags, offering
from tests.support.waiting import until


@pytest.fixture
def old(tmp_path):
    return Location(tmp_path / "old")


async def migrate(old, database_url, *flags):
    return await agentlog("migrate", *location_flags(Location(old.data_dir, database_url)), *flags)


async def fill(location, runs):
    async with location.open(write=True) as store:
        for n in range(runs):
            end(accept(store, f"run{n}"))


async def test_receipts_cursors_secrets_sessions_and_request_ids_stay_valid(
    serve, node, old, database_url, model, monkeypatch
):
    monkeypatch.delenv("AGENTLOG_KEY")
    before = await serve(offering(model.agent(api_key="a-provider-key")), location=old)
    partner = await before.partner()
    async with partner.start("bot", "hi", "r1") as response:
        first, *_, last = await frames(response)
    release = model.hold()
    async with partner.start("bot", "unfinished", "r2"):
        await until(lambda: model.open)
    status, _, errors = await migrate(old, database_url)
    assert (status, "stop it first" in errors) == (2, True)
    await before.stop()
    release.set()
    file = (old.data_dir / "events.db").read_bytes()

    status, output, errors = await migrate(old, database_url)
    assert (status, errors, "master.key" in output) == (0, "", True)
    assert (old.data_dir / "events.db").read_bytes() == file
    async with old.open(write=False) as source, node("a").open(write=False) as target:
        assert await all_rows(source) == await all_rows(target)
        assert await derived(source) == await derived(target)

    monkeypatch.setenv("AGENTLOG_KEY", (old.data_dir / "master.key").read_text())
    after = await serve(location=node("a"))
    moved = Partner(after.http, after.url)
    moved.headers = partner.headers
    async with moved.resume(first.id) as resumed, moved.start("bot", "hi", "r1") as retried:
        assert await result_of(resumed) == await result_of(retried) == last.json["result"]
    assert (await moved.call("bot", "unfinished", "r2"))["answer"] == "re: unfinished"
    assert [headers["Authorization"] for headers in model.headers] == ["Bearer a-provider-key"] * 3
    (old.data_dir / "migrated").unlink()
    status, _, errors = await migrate(old, database_url)
    assert (status, "holds a log already" in errors) == (2, True)


async def test_the_old_log_is_not_served_by_mistake_and_can_still_be_erased(serve, old, database_url):
    server = await serve(offering({"name": "echo", "kind": "echo"}), location=old)
    run_id = (await (await server.partner()).call("echo"))["runId"]
    await server.stop()
    assert (await migrate(old, database_url))[0] == 0
    with pytest.raises(UserError, match="was moved to PostgreSQL"):
        await serve(location=old)
    assert (await agentlog("erase", run_id, "--yes", "--data-dir", old.data_dir))[0] == 0
    (old.data_dir / "migrated").unlink()
    assert await (await serve(location=old)).is_ready()


async def test_a_log_is_moved_only_once(old, database_url, postgres):
    await fill(old, 1)
    assert (await migrate(old, database_url))[0] == 0
    status, _, errors = await migrate(old, another := postgres.create())
    assert (status, "was moved to PostgreSQL" in errors) == (2, True)
    (old.data_dir / "migrated").unlink()
    assert (await migrate(old, another))[0] == 0


async def test_an_interrupted_migration_cannot_be_served_and_is_finished_by_running_it_again(
    node, old, database_url, tmp_path
):
    def interrupt(position):
        raise InterruptedError

    other = Location(tmp_path / "other")
    await fill(old, PAGE), await fill(other, PAGE)
    target = await open_database(database_url, write=True, migrating=True)
    async with old.open(write=False) as source:
        with pytest.raises(InterruptedError):
            await copy_log(source, target, interrupt)
        await target.close()
        with pytest.raises(UserError, match="unfinished"):
            await node("a").open(write=True).__aenter__()
        status, _, errors = await migrate(other, database_url)
        assert (status, "a different log" in errors) == (2, True)
        status, output, _ = await migrate(old, database_url, "--json")
        assert (status, json.loads(output)) == (0, {"events": 2 * PAGE})
        async with node("a").open(write=False) as target:
            assert await all_rows(target) == await all_rows(source)


async def test_a_copy_of_a_live_log_has_the_erasure_of_every_blank(node, old):
    await fill(old, PAGE)
    async with old.open(write=True) as source, node("a").open(write=True) as target:
        scan = source.scan

        async def erase_then_scan(after, until):
            if after == PAGE:
                await source.record(f"run{PAGE - 1}", STREAM_ERASED, {"actor": "me"}, {})
            return await scan(after, until)

        source.scan = erase_then_scan
        await copy_log(source, target)
        source.scan = scan
        assert await all_rows(target) == await all_rows(source)


async def test_a_terminal_gets_a_progress_bar(old, database_url):
    await fill(old, 10)
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "agentlog", "migrate", *location_flags(Location(old.data_dir, database_url))]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, env=environment(TERM="xterm"), check=True)
    shown = os.read(screen, 65536).decode()
    os.close(screen), os.close(terminal)
    assert "Copying events" in shown
    assert "20/20" in shown
