"""Finding, showing and following runs."""

import asyncio
import signal
import subprocess
import sys

import orjson
import pytest
from aiohttp import web

from agentlog.catalog.fields import derived_id
from agentlog.differences import difference
from agentlog.log.location import Location
from tests.audit.support import cli, team_run
from tests.support.servers import environment, launch, location_flags, offering
from tests.support.waiting import until

HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b31m\r\u202e [bold]not markup[/nothing] :smile:"


async def test_runs_are_found_by_app_agent_status_time_and_request(serve, model):
    server = await serve(offering(model.agent("robot", id=derived_id("bot")), {"name": "echo", "kind": "echo"}))
    acme, rival = await server.partner(), await server.partner("rival-server")
    model.script.append(web.Response(status=400))
    await acme.call("bot", "1", "same")
    second = await acme.call("echo", "2")
    await rival.call("echo", "3", "same")

    async def found(*options):
        return "".join(run["prompt"] for run in (await cli(server, "runs", "--json", *options)).json["runs"])

    assert await found() == await found("--since", "1h") == await found("--until", "2999-01-01T00:00+08:00") == "321"
    assert await found("--app", "acme-server") == await found("--company", "acme") == "21"
    assert (
        await found("--agent", "robot")
        == await found("--agent", derived_id("bot"))
        == await found("--status", "failed")
        == "1"
    )
    assert await found("--request-id", " same ") == "31"
    assert await found("--request-id", "same", "--status", "completed") == await found("-n", "1") == "3"
    assert await found("--conversation", second["conversationId"]) == "2"
    assert (await cli(server, "runs", "--until", "1d")).out == "No runs match.\n"
    for wrong in (["--since", "yesterday"], ["--agent", "nobody"], ["--app", "\udcff"]):
        assert (await cli(server, "runs", *wrong)).status == 2


async def test_a_trace_shows_each_attempt_its_cost_and_the_exact_request(serve, model):
    server = await serve(offering(model.agent(system_prompt="Be brief.", price={"input": 100, "output": 200})))
    model.script += [web.Response(status=503, headers={"Retry-After": "0"}), "Yes."]
    run_id = (await (await server.partner()).call("bot", "Really?"))["runId"]
    lines = (await cli(server, "trace", run_id[:6].upper())).out.splitlines()
    first, second = (line for line in lines if line.startswith("answer"))
    assert "try 1" in first and "retry" in first and "503" in first
    assert "━" in second and "10 → 5" in second and "0.002" in second and second.endswith("Yes.")
    attempts = (await cli(server, "trace", run_id, "--step", "answer", "--json")).json["attempts"]
    assert [(a["request"], a["exact"]) for a in attempts] == [(body, True) for body in model.requests]
    assert attempts[1]["response"]["text"] == "Yes."


async def test_recorded_text_never_steers_the_terminal(serve, model, monkeypatch):
    server = await serve(offering(model.agent(), model.agent("b")))
    model.script += [web.Response(status=400, text=HOSTILE)]
    hostile, tame = await team_run(server, HOSTILE), await team_run(server)
    for command in (
        ["runs"],
        ["trace", hostile],
        ["trace", hostile, "--step", "round/1/b"],
        ["tail", hostile],
        ["diff", tame, hostile],
        ["fork", hostile, "--at", "judge"],
    ):
        for form in ([], ["--json"]):
            out = (await cli(server, *command, *form)).out
            assert "\\u001b" in out and not set(out) & set("\x1b\x07\x9b\r\u202e"), command
    assert "[bold]not markup[/nothing] :smile:" in (await cli(server, "trace", hostile)).out
    assert (await cli(server, "trace", hostile, "--json")).json["prompt"] == HOSTILE


async def test_tail_follows_a_live_log_until_it_is_interrupted(serve):
    server = await serve(offering())
    tail = await launch("tail", "--json", "-n", "1", *location_flags(server.location))
    await tail.stdout.readline()
    run_id, types = await team_run(server), []
    while "run.ended" not in types:
        event = orjson.loads(await tail.stdout.readline())
        types += [event["type"]] * (event["stream"] == run_id)
    tail.send_signal(signal.SIGINT)
    await tail.communicate()
    assert (tail.returncode, types) == (0, ["run.accepted", "step.started", "step.finished", "run.ended"])


async def test_tail_of_one_run_ends_with_it(serve, model):
    server, release = await serve(offering(model.agent())), model.hold()
    call = asyncio.create_task(team_run(server))
    await until(lambda: model.open)
    tail = asyncio.create_task(cli(server, "tail", (await server.runs())[0].id))
    release.set()
    assert "run.ended" in (await tail).out.splitlines()[-1]
    await call


@pytest.mark.parametrize(
    "command",
    [
        *("runs", "trace ab", "tail", "replay --all", "fork ab --at x", "diff ab ab"),
        *("verify", "checkpoint", "export ab", "erase ab -y", "backup x", "rebuild"),
    ],
)
async def test_a_command_makes_no_log_where_there_is_none(tmp_path, command):
    ran = await cli(Location(tmp_path / "typo"), *command.split())
    assert ran.status == 2 and "there is no log" in ran.err
    assert not list(tmp_path.iterdir())


async def test_a_run_is_named_by_a_unique_prefix(serve):
    server = await serve(offering())
    starts = [run_id[0] for run_id in await asyncio.gather(*(team_run(server) for _ in range(17)))]
    assert "several runs" in (await cli(server, "trace", max(starts, key=starts.count))).err
    assert "no run's id begins" in (await cli(server, "trace", "0" * 32)).err
    assert "cannot read" in (await cli(server, "trace", "missing.jsonl")).err


def test_text_differs_from_the_value_that_it_spells():
    assert difference({"order": "7"}, {"order": 7}, "a", "b")[3:] == ['-order: "7"', "+order: 7"]


def test_a_small_difference_in_a_long_text_stays_small():
    lines = [f"line {n}" for n in range(50_000)]
    changed = difference("\n".join(lines), "\n".join([*lines[:9000], "new", *lines[9000:]]), "a", "b")
    assert changed[3:] == [" line 8998", " line 8999", "+new", " line 9000", " line 9001"]


def test_a_verdict_is_printed_whatever_the_locale(tmp_path):
    (tmp_path / "x.jsonl").touch()
    command = [sys.executable, "-m", "agentlog", "verify", tmp_path / "x.jsonl"]
    ran = subprocess.run(command, env=environment() | {"PYTHONIOENCODING": "ascii"}, capture_output=True)
    assert "✗ It is not an agentlog export" in ran.stdout.decode() and not ran.stderr
