"""Checkpoints, and what `verify` catches in a log."""

import asyncio
import random
import shutil
from contextlib import closing

import orjson
import pytest

from agentlog.audit import checkpoints, tree, verify
from agentlog.audit.anchors import Anchors
from agentlog.audit.checkpoints import Signer, find_checkpoint, sign_new_events
from agentlog.audit.verify import verify_log, verify_run
from agentlog.log.event import GENESIS, Row, event_hash, payload_digest
from agentlog.log.keys import Keys
from agentlog.log.location import Location
from tests.audit.support import ADMIN, WITH_TOKENS, cli, connect, team_run, unguarded_copy
from tests.support.admin import Admin
from tests.support.logs import note
from tests.support.partner import result_of
from tests.support.servers import offering
from tests.support.waiting import until

KEYS = Keys(bytes(32))


@pytest.fixture
async def stopped(serve):
    """A log of interleaved runs under several checkpoints, one of them erased. `kept` is its last checkpoint."""
    server = await serve(offering({"name": "a", "delay": 0.001}, {"name": "b"}), **WITH_TOKENS)
    for _ in range(3):
        server.ids = await asyncio.gather(*(team_run(server, strategy="broadcast") for _ in range(2)))
        await Admin(server).get("checkpoints/latest")
    await Admin(server).post("erasures", {"run": server.ids[1]})
    await server.stop()
    server.kept = (await cli(server, "checkpoint")).json
    return server


def rows_of(location):
    with closing(connect(location)) as db:
        return [Row(*row) for row in db.execute("SELECT * FROM events ORDER BY position")]


def rewrite(location, rows):
    with closing(connect(location)) as db:
        db.execute("BEGIN")
        db.execute("DELETE FROM events")
        db.executemany(f"INSERT INTO events VALUES ({','.join('?' * 11)})", rows)
        db.execute("COMMIT")


def rehashed(rows):
    """As a forger would leave them: every digest and hash is right."""
    heads, forged = {}, []
    for row in rows:
        seq, link = heads.get(row.stream, (0, GENESIS))
        digest = payload_digest(row.salt, row.payload) if row.payload else row.digest
        link = event_hash(link, digest, row.stream, seq + 1, row.type, row.version, row.at, row.envelope)
        heads[row.stream] = seq + 1, link
        forged.append(row._replace(seq=seq + 1, digest=digest, hash=link))
    return forged


def edits(row, chance):
    for name in Row._fields[1:]:
        value = getattr(row, name)
        if isinstance(value, bytes):
            at = chance.randrange(len(value))
            yield row._replace(**{name: value[:at] + bytes([value[at] ^ 1]) + value[at + 1 :]})
            yield row._replace(**{name: value.hex()})
        else:
            yield row._replace(**{name: b"{}" if value is None else value + (1000 if isinstance(value, int) else " ")})
    if row.payload:
        yield row._replace(payload=None)
        yield row._replace(payload=None, salt=None)
        yield row._replace(salt=row.salt + row.payload[:1], payload=row.payload[1:])


@pytest.mark.sqlite_only
@pytest.mark.parametrize("heads", [2, verify.HEADS])
async def test_any_single_change_to_a_checkpointed_log_is_caught(stopped, tmp_path, monkeypatch, heads):
    monkeypatch.setattr(verify, "HEADS", heads)
    copy, chance = unguarded_copy(stopped.location, tmp_path / "copy"), random.Random(heads)
    rows = rows_of(copy)
    async with copy.open(write=False) as store:

        async def check(changed):
            rewrite(copy, changed)
            return await verify_log(store, Anchors(checkpoint=stopped.kept))

        def in_order(changed):
            return [row._replace(position=n) for n, row in enumerate(changed, 1)]

        assert (await check(rehashed(in_order(rows)))).ok
        for n, row in enumerate(rows):
            before, after = rows[:n], rows[n + 1 :]
            for edited in chance.sample(list(edits(row, chance)), 5):
                report = await check([*before, edited, *after])
                assert not report.ok, edited
                if edited[:3] == row[:3]:
                    assert report.bad_event == (row.stream, row.seq), (report, edited)
            assert not (await check(before + after)).ok, row
            if after:
                other = chance.randrange(len(after))
                swapped = [*before, after[other], *after[:other], row, *after[other + 1 :]]
                assert not (await check(in_order(swapped))).ok, row
                assert not (await check(rehashed(in_order(before + after)))).ok, row
                inserted = await check(rehashed(in_order([*before, row, row, *after])))
                if row.position < stopped.kept["until"]:
                    assert not inserted.ok, row
                else:  # which is an append
                    assert "No checkpoint covers the last 1 event yet." in inserted.unproved
                assert not (await check(rehashed([*before, row._replace(at=row.at + 1), *after]))).ok, row


@pytest.mark.sqlite_only
async def test_an_erasure_that_no_checkpoint_covers_is_not_taken_as_proved(stopped, tmp_path):
    copy = unguarded_copy(stopped.location, tmp_path / "copy")
    assert "Who made" not in (await cli(copy, "verify")).out
    rows = rows_of(copy)
    rewrite(copy, rows[: [row.type for row in rows].index("stream.erased") + 1])
    assert "Who made 1 erasure among them" in (await cli(copy, "verify")).out


@pytest.mark.sqlite_only
async def test_only_a_checkpoint_kept_elsewhere_shows_that_the_end_was_cut_off(stopped, tmp_path):
    copy = unguarded_copy(stopped.location, tmp_path / "copy")
    rows = rows_of(copy)
    rewrite(copy, rows[: [row.position for row in rows if row.stream == "checkpoints"][1]])
    rewrite(copy, [row for row in rows_of(copy) if row.stream != stopped.ids[1]])
    alone = await cli(copy, "verify")
    assert alone.status == 0 and "That its end was not cut off" in alone.out and "Who signed it" in alone.out
    (tmp_path / "kept.json").write_text(orjson.dumps(stopped.kept).decode(), encoding="utf-16")
    anchored = await cli(copy, "verify", "--checkpoint", tmp_path / "kept.json")
    assert anchored.status == 1 and "Its end has been cut off" in anchored.out


@pytest.mark.sqlite_only
async def test_a_log_signed_anew_with_another_key_is_caught_by_the_key(stopped, tmp_path):
    copy = unguarded_copy(stopped.location, tmp_path / "copy")
    rewrite(copy, [row for row in rows_of(copy) if row.stream not in ("checkpoints", stopped.ids[0])])
    async with copy.open(write=True) as store:
        await sign_new_events(store, Signer(KEYS))
    assert (await cli(copy, "verify")).status == 0
    ran = await cli(copy, "verify", "--public-key", stopped.kept["key"].upper())
    assert ran.status == 1 and "not the public key that you gave" in ran.out
    shutil.copy(stopped.location.data_dir / "master.key", copy.data_dir)
    assert "not this installation's key" in (await cli(copy, "verify", "--json")).json["problem"]


@pytest.mark.sqlite_only
async def test_one_run_verifies_until_it_is_rewritten(stopped, tmp_path):
    copy, run_id = unguarded_copy(stopped.location, tmp_path / "copy"), stopped.ids[0]
    keys = stopped.engine.keys
    async with copy.open(write=False) as store:
        report = await verify_run(store, keys, run_id)
        assert report.ok and not report.unproved
        rewrite(copy, rehashed([r._replace(payload=b"{}") if r.stream == run_id else r for r in rows_of(copy)]))
        assert "rewritten or reordered" in (await verify_run(store, keys, run_id)).problem
    shutil.copy(stopped.location.data_dir / "master.key", copy.data_dir)
    assert (await cli(copy, "export", run_id, "-o", tmp_path / "rehashed")).status == 0
    assert "does not hold it" in (await cli(None, "verify", tmp_path / "rehashed")).out
    rewrite(copy, [r._replace(payload=b"\xff") if r.stream == run_id else r for r in rows_of(copy)])
    assert (await cli(copy, "export", run_id, "-o", tmp_path / "edited")).status == 1
    assert not (tmp_path / "edited").exists()


@pytest.mark.sqlite_only
async def test_a_damaged_file_gets_a_verdict(stopped):
    with (stopped.location.data_dir / "events.db").open("r+b") as file:
        content = file.read()
        file.seek(content.index(b'"strategy":"broadcast"') // 4096 * 4096)
        file.write(b"\xff" * 4096)
    ran = await cli(stopped, "verify")
    assert ran.status == 1 and "cannot be read past position" in ran.out


async def test_a_receipt_checks_against_the_live_log(serve):
    server = await serve(offering())
    async with (await server.partner()).start("echo") as response:
        result = await result_of(response)
    receipt = result["_meta"]["agentlog/receipt"]
    for given, status in ((result, 0), (receipt, 0), (receipt | {"seq": 2}, 1), (receipt | {"seq": 9}, 1), ({}, 2)):
        assert (await cli(server, "verify", "--receipt", orjson.dumps(given).decode())).status == status


async def test_a_server_signs_what_is_new_and_at_shutdown_and_nothing_when_idle(serve, monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL", 0.01)
    server = await serve(offering(), **WITH_TOKENS)
    store, partner = server.engine.store, await server.partner()
    await partner.call("echo")
    await until(lambda: _all_signed(store))
    position = await store.settled()
    await sign_new_events(store, Signer(server.engine.keys))
    latest = await Admin(server, "readonly-token").get("checkpoints/latest")
    assert await store.settled() == position
    assert (
        latest == await Admin(server).get(f"checkpoints/{latest['number']}") == (await cli(server, "checkpoint")).json
    )
    for number in ("0", "-1", "999", "9" * 30, "x"):
        async with server.http.get(f"{server.url}/admin/v1/checkpoints/{number}", headers=ADMIN) as response:
            assert response.status == 404

    monkeypatch.setattr(checkpoints, "INTERVAL", 3600)
    await server.restart()
    await partner.call("echo")
    await server.stop()
    async with server.location.open(write=False) as store:
        assert await _all_signed(store)


async def _all_signed(store):
    latest = await find_checkpoint(store)
    return latest and latest["until"] == await store.settled() - 1


async def test_rival_signers_make_one_chain_of_bounded_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "SPAN", 40)
    async with Location(tmp_path).open(write=True) as store:
        appender = store.appender("notes")
        for _ in range(300):
            note(appender)
        await appender.durable()
        assert "No checkpoint covers the last 300 events yet." in (await verify_log(store, Anchors())).unproved
        await asyncio.gather(*(sign_new_events(store, Signer(KEYS)) for _ in range(3)))
        assert [event.envelope["events"] async for event in store.events("checkpoints")] == [40] * 7 + [20]
        assert (await verify_log(store, Anchors(public_key=Signer(KEYS).key))).ok


@pytest.mark.parametrize("count", [1, 2, 16, 17, 256, 257, 300])
def test_every_leaf_climbs_to_the_root_and_no_other_does(count):
    level = random.Random(count).randbytes(32 * count)
    for at in range(0, len(level), 32):
        path = tree.path_to(level, level[at : at + 32])
        assert tree.climb(level[at : at + 32], path) == tree.root_of(level) != tree.climb(GENESIS, path)
