"""Legal holds."""

import asyncio
import shutil

import pytest

from agentlog.audit import erasure
from agentlog.client import Client
from agentlog.log.appender import Conflict
from agentlog.log.events.audit import STREAM_ERASED
from agentlog.log.location import Location
from tests.audit.support import cli
from tests.audit.test_erasure_copies import fork
from tests.search.support import ADMIN, call, kept, start
from tests.support.admin import Admin
from tests.team.support import Api


@pytest.mark.parametrize("on", ["run", "conversation", "subject", "company"])
async def test_a_hold_keeps_its_runs_from_erasure_and_retention_until_it_is_released(serve, on):
    server = await start(serve)
    first = await call(server, subject="zoe")
    second = await call(server, after=first)
    options = {
        "run": [second.run_id[:12]],
        "conversation": ["--conversation", first.conversation_id],
        "subject": ["--subject", "zoe", "--company", "acme"],
        "company": ["--company", "acme"],
    }[on]
    assert (await cli(server, "hold", *options, "--reason", "Case of Zoe", *ADMIN)).status == 0
    later = [await call(server, after=first), await call(server, app="acme-shop", subject="zoe"), await call(server)]
    await call(server, app="rival-server", subject="zoe")
    held = {
        result.run_id
        for result in [first, second, *later][: 2 + ["run", "conversation", "subject", "company"].index(on)]
    }
    await Admin(server).post("rebuild")

    ran = await cli(server, "erase", "--company", "acme", "--yes", "--json", *ADMIN)
    assert (ran.status, set(ran.json["held"]), ran.json["runs"]) == (1, held, 5 - len(held))
    for _ in range(2):
        await server.runtime.eraser.enforce_retention(0)
    assert await kept(server) == held
    assert [event.type for event in await server.events("erasures")].count("erasure.started") == 2
    assert (await cli(server, "replay", second.run_id, "--json")).status == 0

    listed = (await cli(server, "hold", "--json")).json["holds"]
    assert listed == (await Admin(server).get("holds"))["holds"]
    assert (listed[0]["hold"], listed[0]["reason"]) == (on, "Case of [subject]" if on == "subject" else "Case of Zoe")
    assert "Released" in (await cli(server, "hold", *options, "--release", *ADMIN)).out
    await server.runtime.eraser.enforce_retention(0)
    assert await kept(server) == set()


async def test_a_hold_on_a_subject_reaches_the_apps_that_are_created_later(serve):
    server = await start(serve)
    admin = Admin(server)
    holds = [{"subject": "zoe", "company": "rival"}, {"subject": "max"}, {"subject": "ida", "app": "rival-server"}]
    for hold in [{"subject": "zoe", "app": "rival-server"}, *holds]:
        await admin.post("holds", hold | {"reason": "Case"})
    runs = {}
    for company in ("acme", "rival"):
        app = f"new-{company}"
        async with Client(
            server.url, app, (await admin.post("apps", {"id": app, "company": company}))["secret"]
        ) as new:
            for subject in ("zoe", "max", "ida"):
                runs[company, subject] = (await new.call("echo", "hi", subject=subject)).run_id
    await server.runtime.eraser.enforce_retention(0)
    assert await kept(server) == {runs["rival", "zoe"], runs["rival", "max"], runs["acme", "max"]}
    for hold in holds:
        await admin.post("holds/release", hold)
    await admin.post("apps", {"id": "newest", "company": "rival"})
    assert (await admin.get("holds"))["holds"] == []


async def test_a_hold_that_is_placed_during_an_erasure_is_checked_in_its_commit(serve, monkeypatch):
    server = await start(serve)
    admin, held = Admin(server), await call(server, subject="zoe")
    await call(server)
    erase_streams, may_commit, has_chosen = erasure.Eraser._erase_streams, asyncio.Event(), asyncio.Event()

    async def slowly(self, run_ids, actor):
        if run_ids:
            has_chosen.set()
            await may_commit.wait()
        return await erase_streams(self, run_ids, actor)

    monkeypatch.setattr(erasure.Eraser, "_erase_streams", slowly)
    erasing = asyncio.create_task(admin.post("erasures", {"company": "acme"}))
    await has_chosen.wait()
    await admin.post("holds", {"subject": "zoe", "app": "acme-server", "reason": "Case"})
    may_commit.set()
    done = await erasing
    assert (done["runs"], done["held"], await kept(server)) == (1, [held.run_id], {held.run_id})
    for stream in (held.run_id, f"relay/{held.run_id}"):
        appender = server.engine.store.appender(stream, await server.engine.store.last(stream))
        appender.append(STREAM_ERASED, {"actor": "test"}, {})
        with pytest.raises(Conflict):
            await appender.durable()


async def test_a_held_fork_outlives_its_source_and_goes_at_its_release(serve):
    server = await start(serve)
    admin, source = Admin(server), await call(server)
    copy = await fork(server, source.run_id)
    await Api(server, "admin-token").result(copy)
    await admin.post("holds", {"run": copy, "reason": "Case"})
    assert (await admin.post("erasures", {"run": source.run_id}))["held"] == [copy]
    assert await kept(server) == {copy}
    await admin.post("holds/release", {"run": copy})
    assert await kept(server) == set()
    assert [event["type"] for event in (await admin.get("audit?source=holds"))["events"]] == [
        "hold.released",
        "hold.placed",
    ]


async def test_a_restored_backup_repeats_an_erasure_that_followed_a_release_and_keeps_its_holds(serve, tmp_path):
    server = await start(serve)
    admin, gone, stays = Admin(server), await call(server), await call(server)
    for result in (gone, stays):
        await admin.post("holds", {"run": result.run_id, "reason": "Case"})
    await cli(server, "backup", tmp_path / "backup")
    await admin.post("holds/release", {"run": gone.run_id})
    await admin.post("erasures", {"run": gone.run_id})
    await cli(server, "erase", "--export", tmp_path / "list")
    (new := Location(tmp_path / "new")).data_dir.mkdir()
    for key in server.location.data_dir.glob("master.key"):  # on PostgreSQL it is in the environment
        shutil.copy(key, new.data_dir)
    assert (await cli(new, "restore", tmp_path / "backup", "--erasures-from", tmp_path / "list", "--json")).json[
        "erased"
    ] == 1
    ran = await cli(new, "erase", stays.run_id, "--yes")
    assert ran.status == 1 and "because held: 1 run" in ran.out


async def test_a_bad_hold_changes_nothing(serve):
    server = await start(serve)
    admin = Admin(server)
    await admin.post("holds", {"company": "acme", "reason": "Case"})
    named = [
        {"company": "acme"},
        {"company": "acne"},
        {"subject": ""},
        {"subject": "z", "app": "no"},
        {"app": "acme-shop"},
    ]
    named += [{"run": "0" * 32}, {"conversation": "no"}, {"company": "rival", "conversation": "x"}, {}]
    for body in [{"company": "rival"}, *(fields | {"reason": "Case"} for fields in named)]:
        assert (await admin.send("POST", "holds", body))[0] == 400, body
    assert (await admin.send("POST", "holds/release", {"company": "rival"}))[0] == 400
    assert len(await server.events("holds")) == 1
