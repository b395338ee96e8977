"""SIGHUP, `check --diff` and `init`."""

import asyncio
import signal
import sys

import jsonschema
import orjson
import yaml

from agentlog.runtime.reloading import reload_config
from tests.hubs.support import desk, look
from tests.hubs.test_programs import PROGRAM, alive
from tests.support.servers import ROOT, agentlog, offering
from tests.support.waiting import until


def write(folder, config):
    (folder / "new.yaml").write_text(yaml.safe_dump(config))
    return folder / "new.yaml"


async def test_ten_reloads_under_load_drop_no_call(spawn, model, hub):
    def config(n):
        made = desk(model, hub.url, model.agent(skills=["desk"], model=f"m{n}", api_key=f"key-{n}"))
        made["skills"][1]["instructions"] = f"Version {n}."
        made["hubs"][0]["timeout"] = 30 + n
        return made | {"coordinator": {"timeout_seconds": 100 + n}}

    server, results = await spawn(config(0)), []
    model.default = lambda body: body["model"] if body["messages"][-1]["role"] == "tool" else look()
    partner, file = await server.partner(), server.log_file.with_suffix(".yaml")

    async def keep_calling():
        while not results or results[-1].get("answer") != "m10":
            results.append(await partner.call("bot"))

    callers = asyncio.gather(*(keep_calling() for _ in range(8)))
    for n in range(1, 11):
        await until(lambda n=n: any(result.get("answer") == f"m{n - 1}" for result in results))
        file.write_text(yaml.safe_dump(config(n)))
        server.process.send_signal(signal.SIGHUP)
    await callers
    assert {result["status"] for result in results} == {"COMPLETED"}
    assert server.log_file.read_text().count('"reloaded ') == 10
    assert (await server.record(results[-1]["runId"])).accepted.payload["setup"]["timeout"] == 110
    assert await server.stop(signal.SIGTERM) == 0


async def test_a_bad_file_changes_nothing_and_a_setting_that_needs_a_restart_is_named(serve, tmp_path, caplog):
    server = await serve(offering())
    runtime, before = server.runtime, server.runtime.catalog.seq
    moved = offering(server={"heartbeat_seconds": 1}, coordinator={"timeout_seconds": 1})
    moved["agents"][0]["description"], moved["apps"][0]["company"] = "new", "rival"
    for file in (None, tmp_path / "missing.yaml", write(tmp_path, {"agnets": []})):
        await reload_config(runtime, file)
    await reload_config(runtime, write(tmp_path, moved))
    for said in ("without --config", "No such file", "new.yaml:1: agnets", "company never changes"):
        assert said in caplog.text
    assert (runtime.catalog.seq, runtime.catalog.defaults.timeout_seconds) == (before, 300)
    assert runtime.config.server.heartbeat_seconds == 15
    settings = {"text_memory_mb": 5, "allowed_origins": ["https://shop.example"]}
    await (await server.partner()).call("echo")
    await reload_config(runtime, write(tmp_path, offering(server=settings, coordinator={"timeout_seconds": 7})))
    assert "server.text_memory_mb needs a restart" in caplog.text
    result = await (await server.partner()).call("echo", headers={"Origin": "https://shop.example"})
    assert (await server.record(result["runId"])).accepted.payload["setup"]["timeout"] == 7


async def test_a_reload_starts_and_stops_a_program(serve, model, tmp_path):
    server, config = await serve(offering()), desk(model, None)
    config["hubs"] = [{"id": "pos", "command": sys.executable, "args": [PROGRAM], "cwd": str(tmp_path), "shared": True}]
    await reload_config(server.runtime, write(tmp_path, config))
    model.script.append(look())
    assert (await (await server.partner()).call("bot"))["status"] == "COMPLETED"
    assert alive(tmp_path)
    await reload_config(server.runtime, write(tmp_path, offering()))
    await until(lambda: not alive(tmp_path))


async def test_diff_shows_changes_and_overrides_and_no_secret(serve, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("RIVAL_SECRET", "only-the-server-has-this")
    config = offering({"name": "echo", "kind": "echo", "description": "file", "role": "old"})
    config["apps"][1] = {"id": "rival-server", "company": "rival", "secret_env": "RIVAL_SECRET"}
    server = await serve(config)
    await server.change("agents", server.runtime.catalog.named["echo"].id, description="console", role="mine")
    await server.runtime.catalog.change("admin:test", lambda draft: draft.create("companies", {"id": "trial"}))
    config["agents"][0]["role"], config["apps"][0]["secret"] = "new", "a-new-secret-for-acme"
    config["companies"].append({"id": "third"})
    file, before = write(tmp_path, config), server.runtime.catalog.seq
    status, out, _ = await server.command("check", "--config", file, "--diff", env={"RIVAL_SECRET": ""})
    assert (status, server.runtime.catalog.seq) == (0, before)
    assert out.partition("\n\n")[2].splitlines() == [
        "It would change:",
        '  agents.echo.role: "mine" -> "new" (replaces a value set over HTTP)',
        "  companies.third: new",
        '  apps.acme-server.secret: "a secret" -> "another secret"',
        "",
        "Overridden in the console or the admin API:",
        '  agents.echo.description: stays "console", though the file has "file"',
        "  companies.trial: stays, though the file does not have it",
    ]
    await reload_config(server.runtime, file)
    assert "overridden over HTTP: agents.echo.description" in caplog.text
    after = orjson.loads((await server.command("check", "--config", file, "--diff", "--json"))[1])
    assert (after["changes"], after["overrides"][0]["catalog"]) == ([], "console")


async def test_init_writes_a_config_that_serves_and_a_schema_that_fits_the_examples(serve, tmp_path, monkeypatch):
    assert (await agentlog("init", tmp_path / "new"))[0] == 0
    file, schema = tmp_path / "new/agentlog.yaml", orjson.loads((tmp_path / "new/agentlog.schema.json").read_bytes())
    validator = jsonschema.Draft202012Validator(schema)
    validator.check_schema(schema)
    for example in (file, *(ROOT / "config").glob("*.yaml")):
        validator.validate(yaml.safe_load(example.read_text()))
    validator.validate({"agents": [{"name": "a"}, {"name": "b", "kind": "fallback", "backends": [{"kind": "echo"}]}]})
    assert not validator.is_valid({"agents": [{"name": "a", "kind": "openai", "modle": "m"}]})
    monkeypatch.setenv("MY_APP_SECRET", "my-app-secret")
    server = await serve(yaml.safe_load(file.read_text()))
    assert (await (await server.partner("my-app")).call("assistant"))["status"] == "COMPLETED"
    file.write_text("mine")
    assert "kept" in (await agentlog("init", tmp_path / "new"))[1]
    assert file.read_text() == "mine"
