"""Hubs that are programs, the `mcpServers` block, and `agentlog hubs`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from agentlog import limits
from agentlog.catalog.config import parse_config
from agentlog.catalog.problems import Invalid
from tests.hubs.support import desk, look, outcomes, refund
from tests.support.forks import cap
from tests.support.servers import agentlog, free_port
from tests.support.waiting import until

PROGRAM = str(Path(__file__).with_name("program.py"))


@pytest.fixture
def config(model, tmp_path):
    def make(*args, **fields):
        entry = {"command": sys.executable, "args": ["-S", PROGRAM, *args], "cwd": str(tmp_path), "shared": True}
        return desk(model, None) | {"hubs": [], "mcpServers": {"pos": entry | fields}}

    return make


def words(file):
    return file.read_text().split() if file.exists() else []


def alive(folder):
    """The processes of every start of the program that are still running. A zombie is not."""
    listed = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(words(folder / "pids"))], capture_output=True)
    return [state for state in listed.stdout.split() if not state.startswith(b"Z")]


async def ask(server, model, *turns, app="acme-server"):
    model.script[:] = [*turns, "Done."]
    return await (await server.partner(app)).call("bot")


def told(model):
    return model.requests[-1]["messages"][-1]["content"]


async def test_one_copy_serves_all_apps_with_its_own_secrets_and_none_of_the_servers(
    config, model, serve, monkeypatch, caplog, tmp_path
):
    for name in ("OPENAI_API_KEY", "DS_AGENT_TOKEN", "OTHER", "FROM_OUTSIDE"):
        monkeypatch.setenv(name, f"value-of-{name}")
    env = {"SHOP_KEY": "key:${FROM_OUTSIDE}", "DEBUG": True, "EMPTY": "", "MODE": "${UNSET:-fast}"}
    server = await serve(config("${env:OTHER}", 8, env=env))
    for app in ("acme-server", "rival-server"):
        assert (await ask(server, model, refund(), app=app))["answer"] == "Done."
    seen = json.loads(told(model))
    assert (seen["args"], seen["half"]) == (["value-of-OTHER", "8"], "\ufffd")
    assert [seen["env"][name] for name in env] == ["[redacted]", "true", "", "fast"]
    assert "PATH" in seen["env"] and "value-of" not in json.dumps(seen["env"])
    assert words(tmp_path / "pids") == [str(seen["pid"])]
    assert {"hub pos: Welcome!", "hub pos: starting with [redacted]"} <= set(caplog.messages)
    assert "value-of" not in str([event.payload for event in await server.events("catalog")])
    await server.change("hubs", "pos", enabled=False)
    await until(lambda: not alive(tmp_path))


async def test_a_key_on_its_command_line_is_blanked_and_an_author_is_not(config, model, serve, monkeypatch):
    monkeypatch.setenv("TILL_KEY", "the-key-of-the-till")
    server = await serve(config("--key=${TILL_KEY}", env={"GIT_AUTHOR_NAME": "Ann Example"}))
    await ask(server, model, look())
    seen = json.loads(told(model))
    assert (seen["args"], seen["env"]["GIT_AUTHOR_NAME"]) == (["--key=[redacted]"], "Ann Example")


async def test_a_key_with_a_default_is_blanked_whether_or_not_its_variable_is_set(config, model, serve, monkeypatch):
    monkeypatch.setenv("TILL_KEY", "the-key-of-the-till")
    server = await serve(config("${TILL_KEY:-none}", "${SAFE_TOKEN:-the-default-token}", "${REGION:-north-east}"))
    await ask(server, model, look())
    assert json.loads(told(model))["args"] == ["[redacted]", "[redacted]", "north-east"]


async def test_its_command_line_may_name_a_variable_of_its_own_env(config, model, serve):
    server = await serve(config("--header", "Region:${SHOP_REGION}", env={"SHOP_REGION": "north"}))
    await ask(server, model, look())
    assert json.loads(told(model))["args"] == ["--header", "Region:north"]


async def test_its_death_in_a_write_is_an_unknown_outcome_and_it_is_started_again(config, model, serve, tmp_path):
    server = await serve(config())
    assert (await ask(server, model, refund("die")))["errorCode"] == "OUTCOME_UNKNOWN"
    assert words(tmp_path / "calls") == ["refund"]
    result = await ask(server, model, look("die"), refund())
    steps = outcomes(await server.record(result["runId"]))
    assert (steps["answer/turn/1/tool/1"], steps["answer/turn/2/tool/1"]) == (["retry", "retry", "error"], ["ok"])
    await server.stop()
    assert not alive(tmp_path)


@pytest.mark.parametrize("order", ["hang", "huge"])
async def test_one_that_hangs_or_floods_is_replaced(config, model, serve, monkeypatch, tmp_path, order):
    monkeypatch.setattr(limits, "HUB_RESPONSE_BYTES", 50_000)
    server = await serve(config(timeout=2))
    assert (await ask(server, model, refund(order)))["errorCode"] == "OUTCOME_UNKNOWN"
    assert (await ask(server, model, refund()))["answer"] == "Done."
    assert len(words(tmp_path / "pids")) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and /proc")
async def test_what_it_logs_fills_neither_the_servers_memory_nor_its_log(config, model, spawn):
    server = await spawn(config())
    cap(server.process.pid)
    assert (await ask(server, model, look("chatter")))["answer"] == "Done."
    assert "pid" in json.loads(told(model))
    logged = server.log_file.read_text()
    assert logged.count("hub pos: ") < limits.HUB_LOG_LINES and logged.count("prints too much") == 1


def test_its_variables_have_a_limit(config):
    env = {f"V{n}": "x" for n in range(limits.HUB_VARIABLES)}
    assert len(parse_config(config(env=env)).hubs[0].env) == limits.HUB_VARIABLES
    with pytest.raises(Invalid, match="env"):
        parse_config(config(env=env | {"ONE_MORE": "x"}))


async def test_neither_it_nor_its_child_outlives_a_killed_server(config, model, spawn, serve, tmp_path):
    doomed = await spawn(config("stubborn"))
    model.script.append(refund("hang"))
    async with (await doomed.partner()).start("bot", request_id="r1"):
        await until(lambda: words(tmp_path / "calls"))
        assert len(alive(tmp_path)) == 2
        await doomed.stop()
    await until(lambda: not alive(tmp_path))
    result = await (await (await serve(config())).partner()).call("bot", request_id="r1")
    assert (result["errorCode"], words(tmp_path / "calls")) == ("OUTCOME_UNKNOWN", ["refund"])


async def test_only_the_config_file_says_what_runs(config, serve):
    server = await serve(config(env={"A": "b"}))
    for change in ({"command": "sh"}, {"args": None}, {"env": {"A": "c"}}, {"cwd": "/"}, {"required_env": ["A"]}):
        with pytest.raises(Invalid, match="only in the config file"):
            await server.change("hubs", "pos", **change)
    with pytest.raises(Invalid, match="only in the config file"):
        await server.engine.catalog.change("admin:test", lambda d: d.create("hubs", {"id": "new", "command": "sh"}))


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"shared": False}, "shared: true"),
        ({"url": "http://127.0.0.1/mcp"}, "mcpServers.pos: needs either a `url` or a `command`"),
        ({"headers": {"A": "b"}}, "takes its secrets from `env`"),
        ({"arg": []}, "mcpServers.pos.arg: unknown key; did you mean 'args'"),
        ({"env": {"K": "${input:key}"}}, "mcpServers.pos.env.K: has a placeholder that only an editor can fill"),
        ({"env": {"K": "Bearer $TOKEN"}}, "write ${NAME}"),
        ({"env": {"K": "key=${secrets.KEY}"}}, "write ${NAME}"),
        ({"args": ["${workspaceFolder}"]}, "only an editor"),
        ({"args": ["postgresql://shop:hunter2@db/shop"]}, "mcpServers.pos.args: holds a key or a password"),
        ({"args": ["--api-key", "0123456789abcdef"]}, "holds a key"),
        ({"args": ["--access-token=0123456789abcdef"]}, "holds a key"),
        ({"args": ["run", "-e", "GITHUB_TOKEN=0123456789abcdef", "image"]}, "holds a key"),
        ({"args": ["--header", "Authorization: Bearer 0123456789abcdef"]}, "holds a key"),
        ({"env": {"K": "${AGENTLOG_KEY}"}}, "AGENTLOG_KEY is the server's own"),
    ],
)
def test_a_wrong_entry_is_refused_where_it_was_written(config, fields, problem):
    with pytest.raises(Invalid) as refusal:
        parse_config(config(**fields))
    assert problem in str(refusal.value)


def test_arguments_that_only_name_a_secret_are_taken():
    args = ["-e", "GITHUB_TOKEN", "ghcr.io/github/github-mcp-server", "--key", "/etc/hub/key.pem", "--token=${HOME}"]
    args += ["postgresql://shop:${HOME}@db/shop", "--no-token", "--read-only", "--max-token", "4096"]
    assert parse_config({"mcpServers": {"pos": {"command": "docker", "args": args}}}).hubs[0].args == args


def test_the_editors_dialects_are_understood():
    entry = {"type": "sse", "serverUrl": "${UNSET:-https://a.example}/sse", "disabled": True, "timeout": 30000}
    (hub,) = parse_config({"mcpServers": {"github.com/a b": entry | {"autoApprove": []}}}).hubs
    assert (hub.id, hub.url, hub.enabled, hub.timeout) == ("github.com-a-b", "https://a.example/sse", False, 30)


async def test_the_command_lists_tools_to_paste_or_says_why_it_cannot(config, hub, tmp_path):
    given, file = config(), tmp_path / "editor.json"
    given["skills"][1]["tools"][1]["name"] = "refnud"
    given["mcpServers"] |= {
        "web": {"url": hub.url, "headers": {"Authorization": "Token ${WEB_TOKEN}"}},
        "keyless": {"url": hub.url, "headers": {"Authorization": "Token ${NO_TOKEN}"}},
        "down": {"url": f"http://127.0.0.1:{free_port()}/mcp"},
        "absent": {"command": "no-such-program --flag"},
        "broken": {"command": sys.executable, "args": ["-Sc", "raise SystemExit('no database')"]},
    }
    file.write_text(json.dumps(given))
    status, out, errors = await agentlog("hubs", "--config", file, env={"WEB_TOKEN": "abc"})
    assert status == 1
    assert [tuple(tool.values()) for tool in yaml.safe_load(out)] == [
        ("pos", "look", "write"),
        ("pos", "refund", "write"),
        ("web", "look", "read"),
        ("web", "refund", "write"),
    ]
    for reason in ("did you mean 'refund'", "set NO_TOKEN", "'down' cannot be reached", "cannot start", "no database"):
        assert reason in errors
    assert {headers["Authorization"] for headers in hub.headers} == {"Token abc"}
