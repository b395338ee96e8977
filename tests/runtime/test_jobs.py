"""Background jobs that fail."""

import sqlite3
from contextlib import closing

import pytest

from agentlog import background
from agentlog.audit import checkpoints
from agentlog.audit.checkpoints import is_covered
from agentlog.background import Background, every
from agentlog.errors import Unavailable
from tests.support.servers import offering
from tests.support.waiting import until


@pytest.fixture
async def jobs(monkeypatch):
    monkeypatch.setattr(background, "FIRST_PAUSE", 0.01)
    jobs = Background()
    yield jobs
    await jobs.close()


def restarts(caplog, name):
    return [record for record in caplog.records if record.name == background.__name__ and name in record.args]


async def test_a_job_that_raises_is_logged_and_restarted_ever_more_slowly(jobs, tmp_path, caplog):
    file, read = tmp_path / "not yet there", []

    async def job():
        read.append(file.read_text())

    jobs.supervise("reader", job)
    await until(lambda: len(restarts(caplog, "reader")) >= 4)
    file.write_text("here")
    await until(lambda: read)
    failures = restarts(caplog, "reader")
    assert [record.args[1] for record in failures[:4]] == [0.01, 0.02, 0.04, 0.08]
    assert failures[3].created - failures[0].created >= 0.06
    assert {(record.levelname, record.exc_info[0]) for record in failures} == {("ERROR", FileNotFoundError)}
    await until(lambda: not jobs._tasks)
    assert read == ["here"]  # a job that returns is done


async def test_a_chore_skips_its_turn_in_silence_while_the_store_is_unavailable(jobs, caplog):
    turns = []

    async def chore():
        turns.append(None)
        raise Unavailable

    jobs.supervise("chore", every(0, chore))
    await until(lambda: len(turns) > 3)
    assert restarts(caplog, "chore") == []


@pytest.mark.sqlite_only
async def test_a_server_signs_again_once_the_damage_that_stopped_it_is_mended(jobs, serve, monkeypatch, caplog):
    monkeypatch.setattr(checkpoints, "INTERVAL", 0.01)
    server = await serve(offering())
    store = server.runtime.store
    await until(lambda: is_covered(store))
    with closing(sqlite3.connect(server.location.data_dir / "events.db", isolation_level=None, timeout=10)) as db:
        guards = "SELECT name FROM sqlite_master WHERE type = 'trigger' AND sql LIKE '%UPDATE%ON events%'"
        for (name,) in db.execute(guards).fetchall():
            db.execute(f"DROP TRIGGER {name}")
        rename = "UPDATE events SET envelope = replace(envelope, ?, ?) WHERE stream = 'checkpoints'"
        db.execute(rename, ('"until"', '"damaged"'))
        await until(lambda: restarts(caplog, "checkpoints"))
        run_id = (await (await server.partner()).call("echo"))["runId"]
        db.execute(rename, ('"damaged"', '"until"'))
    await until(lambda: is_covered(store, run_id))


async def test_a_task_that_fails_has_its_traceback_logged_unless_the_store_is_down(jobs, caplog):
    async def fail(error):
        raise error

    jobs.spawn(fail(Unavailable()))
    jobs.spawn(fail(KeyError()))
    await until(lambda: not jobs._tasks)
    logged = [(record.levelname, record.exc_info and record.exc_info[0]) for record in caplog.records]
    assert logged == [("WARNING", None), ("ERROR", KeyError)]
