"""The commands that use a stored run name one that does not match its hashes, and judge nothing by it."""

import pytest
import yaml

from tests.audit.support import cli
from tests.console.support import alter, replacing, setting
from tests.memory.support import Conversation
from tests.people.support import as_person, decide, guarded_desk, reaching, refunded, refunds, waiting
from tests.people.test_approvals import CALL, result, start_and_leave
from tests.support.servers import offering

pytestmark = pytest.mark.sqlite_only

CHANGES = {
    "an answer": lambda run: replacing("Paid 10", "Paid 99", run, 3),
    "a time": lambda run: setting("at = at + 1", run, 2),
    "no JSON": lambda run: setting("payload = CAST('{' AS BLOB)", run, 1),
    "no payload": lambda run: setting("payload = NULL, salt = NULL", run, 1),
}


@pytest.fixture(params=CHANGES)
async def talk(request, serve, model):
    """Three turns that remember nothing, of which the second has been altered."""
    talk = await Conversation.begin(await serve(offering(model.agent(), coordinator={"context": {"window": 0}})))
    model.default = "Paid 10"
    for n in range(3):
        await talk.say(f"Pay order {n}")
    await alter(talk.server, CHANGES[request.param](talk.runs[1]))
    return talk


async def test_a_command_on_one_run_refuses_it_and_the_turns_after_it(talk):
    first, altered, later = talk.runs
    for run in (altered, later):
        for command in (["replay", run], ["diff", first, run], ["trace", run]):
            ran = await cli(talk.server, *command)
            assert (ran.status, ran.out, "does not verify" in ran.err, altered in ran.err) == (1, "", True, True)
    assert (await cli(talk.server, "replay", first)).status == 0


async def test_replaying_all_names_it_and_goes_on(talk):
    ran = await cli(talk.server, "replay", "--all", "--json")
    assert (ran.status, ran.json["identical"], ran.json["altered"], ran.json["diverged"]) == (1, 1, 2, 0)
    assert [each["run_id"] for each in ran.json["alterations"]] == talk.runs[:0:-1]
    assert all(talk.runs[1] in each["summary"] for each in ran.json["alterations"])
    assert f"{talk.runs[1][:12]}  altered  It does not verify: event" in (await cli(talk.server, "replay", "--all")).out


async def test_it_is_no_baseline_of_an_evaluation_or_a_suite(talk, model, tmp_path):
    (file := tmp_path / "new.yaml").write_text(yaml.safe_dump(offering(model.agent())))
    ran = await cli(talk.server, "eval", "--config", file, "--json")
    named = {case["name"] for case in ran.json["cases"] if "does not verify" in case["detail"]}
    assert (ran.status, ran.json["counts"]["inconclusive"], named) == (1, 2, set(talk.runs[1:]))
    saved = await cli(talk.server, "eval", "--save-suite", tmp_path / "suite")
    assert (saved.status, "does not verify" in saved.err) == (1, True)


async def test_a_fork_that_waited_does_not_go_on_from_a_parent_that_was_altered_meanwhile(serve, model, hub):
    server = await serve(guarded_desk(model, hub))
    model.script += [refunds(5000), "Done."]
    (first,) = await start_and_leave(server)
    await decide(server, first)
    await result(server)
    _, fork = await as_person(server, "ada").send(
        "POST", f"runs/{first['run_id']}/forks", {"at": CALL, "allow_writes": True}
    )
    await reaching(server, fork["run_id"], "paused")
    await alter(server, setting("at = at + 1", first["run_id"], 2))
    await decide(server, *await waiting(server))
    failed = await reaching(server, fork["run_id"], "failed")
    assert ("altered" in failed.ended.payload["detail"], refunded(hub)) == (True, [5000])
