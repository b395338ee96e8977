"""What the first release stored opens whole, on both kinds of database."""

from tests.audit.support import cli
from tests.support.later_code import change_everything
from tests.upgrade import old_stores, support
from tests.upgrade.old_stores import CHECKPOINT, MANIFEST, RUNS
from tests.upgrade.support import assert_holds, json_of, without


async def check_other_commands(location, folder):
    assert_holds(await json_of(location, "runs", "-n", 500), without(MANIFEST["listing"], "ms"))
    tail = await cli(location, "tail", "--no-follow", "--all", "-n", 100_000, "--json")
    assert tail.out.count("\n") >= sum(MANIFEST["event_types"].values())
    diff = await cli(location, "diff", RUNS["team"], RUNS["fork with a result"])
    assert diff.status == 1 and "+Refunds end after 30 days." in diff.out
    await json_of(location, "backup", folder / "copy")
    assert (await json_of(None, "verify", "--data-dir", folder / "copy", "--checkpoint", CHECKPOINT))["ok"]
    assert (await json_of(None, "replay", "--all", "--data-dir", folder / "copy"))["diverged"] == 0


async def test_commands_read_an_old_store_as_the_release_did_and_change_nothing(old_store, tmp_path):
    before = await old_stores.contents(old_store)
    await support.check_reading(old_store, tmp_path)
    await check_other_commands(old_store, tmp_path)
    assert "keyed" in (await cli(old_store, "agents")).out
    assert (await cli(old_store, "checkpoint")).out == CHECKPOINT.read_text()
    (found,) = (await json_of(old_store, "runs", "--request-id", "erased"))["runs"]
    assert found["run_id"] == RUNS["erased"]
    assert await old_stores.contents(old_store) == before


async def test_commands_read_an_old_backup_without_its_key_and_change_nothing(old_clock, tmp_path):
    backup = old_stores.backup(tmp_path / "backup")
    before = await old_stores.contents(backup)
    await support.check_verifies(backup)
    await support.check_replays(backup)
    await support.check_traces(backup)
    await check_other_commands(backup, tmp_path)
    assert await old_stores.contents(backup) == before


async def test_old_exports_verify_trace_and_replay():
    await support.check_old_exports()


async def test_a_server_takes_up_an_old_store_where_the_release_left_it(serve_old, stand_ins, tmp_path):
    await support.check_serving(await serve_old(), stand_ins, tmp_path)


async def test_all_of_it_holds_with_other_prompts_defaults_and_encoding(
    old_store, serve_old, stand_ins, tmp_path, monkeypatch
):
    change_everything(monkeypatch)
    await support.check_reading(old_store, tmp_path)
    await support.check_old_exports()
    await support.check_serving(await serve_old(), stand_ins, tmp_path)


async def test_the_runs_of_an_old_store_can_be_evaluated(old_store, tmp_path):
    skills = "{id: basic, published: true}, {id: house-style, published: true, instructions: Use short sentences.}"
    (config := tmp_path / "same.yaml").write_text(f"skills: [{skills}]")
    cases = (await cli(old_store, "eval", "--config", config, "--max-cost", 0, "--json")).json["cases"]
    assert {RUNS["tool loop"], RUNS["turn 2"]} <= {case["run_id"] for case in cases}
    # That one ran under the next version of house-style, so it alone needs a model.
    assert [case["run_id"] for case in cases if case["verdict"] != "same"] == [RUNS["recovered"]]
