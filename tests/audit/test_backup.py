"""Backups of a live store, restoring one, and rebuilding."""

import asyncio
import os
import shutil
import sys
from contextlib import closing

import pytest

from agentlog.errors import UserError
from agentlog.log.location import Location
from tests.audit.support import ADMIN, WITH_TOKENS, cli, connect, team_run
from tests.support.admin import Admin
from tests.support.logs import DERIVED_TABLES
from tests.support.programs import need
from tests.support.servers import environment, offering
from tests.support.waiting import until


async def test_a_backup_taken_under_load_verifies_and_is_restored_with_its_key(serve, model, tmp_path):
    config = offering(model.agent(api_key="sealed-key"), {"name": "echo", "kind": "echo"})
    server, copy = await serve(config), Location(tmp_path / "backup")
    partner = await server.partner()
    answered = await partner.call("bot", "done", "r1")
    release, unfinished = model.hold(), asyncio.create_task(partner.call("bot", "under way", "r2"))
    await until(lambda: model.open)
    backup = asyncio.create_task(cli(server, "backup", copy.data_dir))
    while not backup.done():
        assert {result["status"] for result in await asyncio.gather(*(partner.call("echo") for _ in range(8)))} == {
            "COMPLETED"
        }
    release.set()
    await unfinished
    assert "The master key is not in it" in backup.result().out
    assert [path.name for path in copy.data_dir.iterdir()] == ["events.db"]
    assert (await cli(server, "backup", copy.data_dir)).status == 2
    assert (await cli(copy, "verify")).status == 0
    assert (await cli(copy, "checkpoint")).json["key"] == (await cli(server, "checkpoint")).json["key"]

    if not server.location.database_url:
        with pytest.raises(UserError, match="master key is missing"):
            await serve(location=copy)
        shutil.copy(server.location.data_dir / "master.key", copy.data_dir)
    restored = await serve(location=copy)
    partner = await restored.partner()
    assert await partner.call("bot", "done", "r1") == answered
    assert (await partner.call("bot", "under way", "r2"))["errorCode"] == "OUTCOME_UNKNOWN"
    assert (await partner.call("bot", "new"))["answer"] == "re: new"
    assert (len(model.requests), model.headers[-1]["Authorization"]) == (3, "Bearer sealed-key")
    await restored.stop()
    assert (await cli(copy, "verify")).status == (await cli(copy, "replay", "--all")).status == 0


@pytest.mark.parametrize("running", [True, False])
async def test_rebuilding_changes_no_response(serve, model, running):
    priced = model.agent(price={"input": 0.3, "output": 1.7})
    server = await serve(offering(priced, {"name": "echo", "kind": "echo"}), **WITH_TOKENS)
    partner = await server.partner()
    ids = [(await partner.call("bot", request_id="r1"))["runId"]]
    for n, strategy in enumerate(["broadcast", "sequential", "debate", "consensus", "relay", "supervisor"]):
        ids.append(await team_run(server, strategy=strategy, session_id=f"s{n % 3}", budget={"max_calls": 2 + n}))
    await Admin(server).post("erasures", {"run": ids[2]})
    paths = ["/runs", "/runs?status=error", "/status", "/agents", "/sessions", *(f"/runs/{i}" for i in ids)]

    async def responses():
        found = [await partner.call("bot", request_id="r1"), (await cli(server, "runs", "--json")).json]
        for path in paths:
            async with server.http.get(server.url + path, headers=ADMIN) as response:
                found.append((response.status, await response.json()))
        return found

    before = await responses()
    assert {status for status, _ in before[2:]} == {200}
    if not running:
        await server.stop()
    if not server.location.database_url:
        with closing(connect(server.location)) as db:
            db.executescript("".join(f"DELETE FROM {table};" for table in DERIVED_TABLES))
    assert (await cli(server, "rebuild", "--token", "admin-token")).status == 0
    if not running:
        await server.restart()
    assert await responses() == before


async def test_a_backup_verifies_in_a_read_only_folder(serve, tmp_path):
    server, folder = await serve(demo=True), tmp_path / "backup"
    await team_run(server)
    await cli(server, "backup", folder)
    for path in (*folder.iterdir(), folder):
        path.chmod(0o500)
    command = [sys.executable, "-m", "agentlog", "verify", "--data-dir", folder]
    if os.geteuid() == 0:  # root could write all the same
        command = [need("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-dac_override", *command]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE, env=environment())
    out, _ = await process.communicate()
    folder.chmod(0o700)
    assert (process.returncode, out.splitlines()[0]) == (0, b"The log verifies.")
    assert [path.name for path in folder.iterdir()] == ["events.db"]
