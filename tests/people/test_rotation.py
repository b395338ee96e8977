"""After the master key is replaced, all that was promised under the old one still holds, and it opens nothing."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress

import orjson
import pytest

from agentlog.audit.checkpoints import Signer, sign_new_events
from agentlog.errors import Unavailable, UserError
from agentlog.log.events import Nothing
from agentlog.log.events.audit import BACKUP_RESTORED
from agentlog.log.keys import Keys, key_text, load_keys, parse_key
from agentlog.log.location import Location
from agentlog.log.vault import DamagedSecret, Vault
from tests.audit import independent
from tests.audit.support import cli, export
from tests.hubs.support import authorize, desk, refund, requirement
from tests.people.support import PEOPLE, bearer, sign_in, status_of
from tests.support.admin import TOKENS, Admin
from tests.support.partner import next_frame, result_of
from tests.support.servers import environment, offering
from tests.support.waiting import until


def key_in_force(location):
    return parse_key(os.environ.get("AGENTLOG_KEY") or (location.data_dir / "master.key").read_text(), "the key")


async def rotate(location, monkeypatch):
    """As the docs say to, wherever the key is kept. Returns the handover."""
    if location.database_url:
        monkeypatch.setenv("AGENTLOG_NEW_KEY", key_text(os.urandom(32)))
    handover = (await cli(location, "rotate-key", "--json")).json
    if location.database_url:
        monkeypatch.setenv("AGENTLOG_KEY", os.environ["AGENTLOG_NEW_KEY"])
    return handover


async def test_everything_stays_valid_across_two_rotations(serve, model, location, tmp_path, monkeypatch):
    server = await serve(offering(model.agent(api_key="the provider's key"), people=PEOPLE), tokens=TOKENS)
    partner, first_key = await server.partner(), key_in_force(location)
    async with partner.start("bot", "one", "r1") as response:
        cursor, result = (await next_frame(response)).id, await result_of(response)
    run_id, receipt = result["structuredContent"]["runId"], result["_meta"]["agentlog/receipt"]
    old_export = (await export(server, run_id, tmp_path)).rename(tmp_path / "old.jsonl")
    kept, cookie = await Admin(server).get("checkpoints/latest"), await sign_in(server, "ada-own-token")
    notices = server.runtime.keys.derive("notices")
    ((_, sealed),) = await server.runtime.store.query("SELECT name, value FROM secrets")
    monkeypatch.setenv("AGENTLOG_NEW_KEY", key_text(os.urandom(32)))
    assert "stop every server" in (await cli(server, "rotate-key")).err
    monkeypatch.delenv("AGENTLOG_NEW_KEY")
    await server.stop()
    handovers = [await rotate(location, monkeypatch) for _ in range(2)]
    assert not [file for file in location.data_dir.iterdir() if sealed in file.read_bytes()]
    await server.restart(None)

    assert await partner.call("bot", "one", "r1") == result["structuredContent"]
    async with partner.resume(cursor) as response:
        assert await result_of(response) == result
    second = await partner.call("bot", "two", conversationId=result["structuredContent"]["conversationId"])
    assert [headers["Authorization"] for headers in model.headers] == ["Bearer the provider's key"] * 2
    assert (await status_of(server, "/runs", bearer("ada")), await status_of(server, "/console", cookie)) == (200, 303)
    assert server.runtime.keys.derive_lasting("notices") == notices
    assert len((await Admin(server).get("audit?source=keys"))["events"]) == 2
    assert await status_of(server, f"/console/runs/{run_id}/proof", await sign_in(server, "ada-own-token")) == 200

    new_export, public_key = await export(server, second["runId"], tmp_path), handovers[-1]["new"]
    assert independent.verify(new_export.read_bytes(), public_key, receipt) == "re: two"
    anchors = ["--checkpoint", orjson.dumps(kept).decode(), "--receipt", orjson.dumps(receipt).decode(), "--json"]
    assert (await cli(None, "verify", old_export, "--public-key", kept["key"], *anchors)).json["ok"]
    for key in (kept["key"], public_key):
        assert (await cli(server, "verify", "--public-key", key, *anchors)).json["ok"]
        report = (await cli(None, "verify", new_export, "--public-key", key, *anchors)).json
        assert (report["ok"], "No checkpoint" in str(report), "stole" in str(report)) == (
            True,
            False,
            key != public_key,
        )
    assert (await cli(None, "verify", new_export, "--public-key", Signer(Keys(bytes(32))).key)).status == 1

    store = server.runtime.store
    for (name,) in await store.query("SELECT name FROM secrets"):
        with pytest.raises(DamagedSecret):
            await Vault(store, Keys(first_key)).get(name)
    assert (await cli(server, "backup", tmp_path / "copy")).status == 0
    async with Location(tmp_path / "copy").open(write=False) as copy:
        assert (await load_keys(copy, location.data_dir)).first == first_key
    monkeypatch.setenv("AGENTLOG_KEY", key_text(first_key))
    with pytest.raises(UserError, match="has been replaced"):
        await load_keys(store, location.data_dir)


async def test_it_names_the_apps_whose_notices_the_first_key_can_still_sign(serve, location, monkeypatch):
    config = offering()
    listening = config["apps"][0] | {"callback_url": "http://127.0.0.1:9/notices"}
    config["apps"] += [
        listening | {"id": "derived"},
        listening | {"id": "own", "callback_secret": "a-secret-of-its-own"},
    ]
    server = await serve(config, tokens=TOKENS)
    await server.stop()
    monkeypatch.setenv("AGENTLOG_NEW_KEY", key_text(os.urandom(32)))
    assert "sign notices to: derived. " in (await cli(location, "rotate-key")).out


async def test_the_old_keys_checkpoints_count_only_up_to_the_handover(serve, location, tmp_path, monkeypatch):
    server = await serve(offering(), tokens=TOKENS)
    run_id, thief = (await (await server.partner()).call("echo"))["runId"], Signer(server.runtime.keys)
    await server.stop()
    await rotate(location, monkeypatch)
    file = tmp_path / "run.jsonl"
    assert (await cli(location, "export", run_id, "-o", file)).status == 0
    async with location.open(write=True) as store:
        await store.record("log", BACKUP_RESTORED, Nothing(), Nothing())
        await sign_new_events(store, thief)
        forged = orjson.dumps((await store.last("checkpoints")).envelope).decode()
    assert "not in force then" in (await cli(location, "verify", "--json")).json["problem"]
    assert "not in force then" in (await cli(None, "verify", file, "--checkpoint", forged, "--json")).json["problem"]


# Runs the command in a child for each of its writes in turn, and kills the child just before that one.
KILLER = """
import os, shutil, signal, sqlite3, sys
import agentlog.cli.rotate_key, uvloop
from agentlog.cli import main

def die_at(point):
    def count(*_):
        nonlocal point
        if not (point := point - 1):
            os.kill(os.getpid(), signal.SIGKILL)

    def on_statement(sql):
        if sql.lstrip().startswith(("BEGIN", "COMMIT", "DELETE", "INSERT INTO secrets", "PRAGMA wal_checkpoint")):
            count()

    def connect(*args, real=sqlite3.connect, **options):
        (connection := real(*args, **options)).set_trace_callback(on_statement)
        return connection

    sqlite3.connect = connect
    sys.addaudithook(lambda event, args: event in ("os.rename", "open") and "master.key." in str(args[0]) and count())

for point in range(1, 100):
    folder = shutil.copytree(sys.argv[1], f"{sys.argv[2]}/{point}")
    if not (child := os.fork()):
        die_at(point)
        main(["rotate-key", "--data-dir", folder])
    if not os.WIFSIGNALED(os.waitpid(child, 0)[1]):
        break
"""


@pytest.mark.sqlite_only
async def test_killed_at_any_point_it_leaves_a_store_that_serves_with_exactly_one_key(
    serve, model, location, tmp_path, monkeypatch
):
    server = await serve(offering(model.agent(api_key="the provider's key")))
    result, old = await (await server.partner()).call("bot", request_id="r1"), key_in_force(location)
    await server.stop()
    new, folders = os.urandom(32), tmp_path / "killed"
    command = [sys.executable, "-c", KILLER, location.data_dir, folders]
    await asyncio.to_thread(subprocess.run, command, env=environment(AGENTLOG_NEW_KEY=key_text(new)), check=True)

    fitting = []
    for folder in sorted(folders.iterdir(), key=lambda folder: int(folder.name)):
        place, fits = Location(folder), []
        async with place.open(write=False) as store:
            for key in (old, new):
                with monkeypatch.context() as patch, suppress(UserError):
                    patch.setenv("AGENTLOG_KEY", key_text(key))
                    fits.append(await load_keys(store, folder) and key)
        server = await serve(location=place)
        partner = await server.partner()
        assert await partner.call("bot", request_id="r1") == result
        assert (await partner.call("bot"))["status"] == "COMPLETED"
        assert model.headers[-1]["Authorization"] == "Bearer the provider's key"
        await server.stop()
        assert (fits, (await cli(place, "verify")).status) == ([key_in_force(place)], 0)
        fitting += fits
    assert fitting == sorted(fitting, key=new.__eq__)
    assert min(fitting.count(old), fitting.count(new)) >= 3


async def test_a_node_that_slept_through_a_rotation_gets_no_lease_and_its_admin_token_dies(
    serve, database_url, tmp_path, monkeypatch
):
    node = Location(tmp_path / "node", database_url)
    server = await serve(offering(), location=node)
    old_token, store = node.admin_token(), server.runtime.store
    assert "AGENTLOG_NEW_KEY" in (await cli(node, "rotate-key")).err
    awake, poll = asyncio.Event(), store._node._poll

    async def poll_once_awake():
        await awake.wait()
        await poll()

    monkeypatch.setattr(store._node, "_poll", poll_once_awake)
    await until(lambda: not store.available)
    await store.execute("UPDATE nodes SET expires = '-infinity'")
    await rotate(node, monkeypatch)
    awake.set()
    await until(lambda: store._node._outdated)
    with pytest.raises(Unavailable):
        await store.record("log", BACKUP_RESTORED, Nothing(), Nothing())
    await server.restart()
    statuses = [(await Admin(server, token).send("GET", "people"))[0] for token in (old_token, node.admin_token())]
    assert statuses == [401, 200]


async def test_a_rotation_ends_authorization_links_and_keeps_grants(shop, model, serve, location, monkeypatch):
    server = await serve(desk(model, shop.url, hub={"auth": "oauth"}))

    async def link(app):
        return (await requirement(await server.partner(app)))["authorizationUrl"]

    assert (await authorize(await link("acme-server")))[0] == 200
    old = await link("rival-server")
    await server.stop()
    await rotate(location, monkeypatch)
    await server.restart()
    assert (await authorize(old))[0] == 400
    assert (await authorize(await link("rival-server")))[0] == 200
    model.script += [refund("1"), "Done."]
    assert ((await (await server.partner()).call("bot"))["answer"], shop.refunds) == ("Done.", ["1"])
