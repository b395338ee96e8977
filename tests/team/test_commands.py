"""`agentlog run` and `agentlog agents`."""

import asyncio
import json
import os
import pty
import signal

import pytest
import yaml

from tests.support.admin import TOKENS
from tests.support.servers import Running, launch, location_flags
from tests.support.waiting import until
from tests.team.support import Api, team


@pytest.fixture
def here(location):
    return Running(None, location)


@pytest.fixture
def config(tmp_path, model):
    (tmp_path / "team.yaml").write_text(yaml.safe_dump(team(model.agent(role="[bold]poet"))))
    return tmp_path / "team.yaml"


async def start_run(location, *arguments, **streams):
    return await launch("run", *arguments, *location_flags(location), env={"TERM": "xterm"}, **streams)


async def test_run_prints_the_answer_shows_the_work_and_leaves_a_record(here):
    prompt = "你好 [red]\x1b[2J"
    status, out, err = await here.command("run", "-", "--demo", "--strategy", "broadcast", stdin=prompt.encode())
    shown = prompt.replace("\x1b", "\\u001b")
    assert (status, out) == (0, f"alpha received: {shown}\n\nbeta processed: {shown}\n")
    (run,) = await here.runs()
    assert err.startswith(f"broadcast: alpha, beta (run {run.id})\nround/1/alpha: done")
    assert f"  beta processed: {shown}\n" in err
    status, out, _ = await here.command("agents", "--json")
    assert [agent["name"] for agent in json.loads(out)["agents"]] == ["alpha", "beta"]


async def test_a_run_with_no_answer_exits_with_1_and_a_mistake_with_2(here):
    status, out, err = await here.command("run", "hi", "--demo", "--max-calls", 2, "--json")
    assert (status, json.loads(out)["code"], err) == (1, "BUDGET_EXCEEDED", "")
    mistake = "judge: unknown agent 'z'; those that take part are alpha, beta\n"
    assert await here.command("run", "hi", "--demo", "--judge", "z") == (2, "", mistake)


async def test_an_address_that_is_no_agentlog_server_is_explained(here, model):
    for url, words in [(model.url.removeprefix("http://"), "must be an http://"), (model.url, "answered 404, and not")]:
        status, _, err = await here.command("run", "hi", "--url", url)
        assert (status, words in err) == (2, True), err


async def test_agents_lists_a_config_without_touching_the_log(here, config):
    status, out, _ = await here.command("agents", "--config", config)
    assert (status, out.splitlines()[1].split()) == (0, ["bot", "openai", "bot", "[bold]poet"])
    assert not here.location.data_dir.exists()


async def test_a_terminal_sees_a_reply_as_it_arrives_and_ctrl_c_cancels(here, config, model):
    model.hold("so far")
    screen, terminal = pty.openpty()
    process, seen = await start_run(here.location, "hi", "--config", config, stderr=terminal), bytearray()
    loop = asyncio.get_running_loop()
    loop.add_reader(screen, lambda: seen.extend(os.read(screen, 4096)))
    try:
        await until(lambda: b"so far" in seen)
    finally:
        process.send_signal(signal.SIGINT)
        await process.communicate()
        loop.remove_reader(screen)
        os.close(screen)
        os.close(terminal)
    assert (process.returncode, [run.status for run in await here.runs()]) == (1, ["cancelled"])


async def test_run_goes_through_the_server_on_the_folder_and_outlasts_its_restart(serve, config, model):
    server = await serve(team(model.agent()), tokens=TOKENS)
    model.hold()
    process = await start_run(server.location, "hi", "--token", "user-token", "--session", "s", "-q")
    await until(lambda: model.open)
    await server.restart()
    assert await process.communicate() == (b"re: hi\n", b"")
    assert (await Api(server, "admin-token").get("/sessions"))["count"] == 1
    status, _, err = await server.command("run", "hi")
    assert (status, err) == (2, f"{server.url} answered 401: unauthorized\n")
    status, _, err = await server.command("run", "hi", "--config", config)
    assert (status, "a server runs its own agents" in err) == (2, True)
