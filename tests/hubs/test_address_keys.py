"""Keys in the path or query of an address reach its server, and nothing that is recorded or shown."""

import signal
import sys
from contextlib import contextmanager

import pytest
import yaml
from aiohttp import web
from yarl import URL

from agentlog.catalog.addresses import masked_address
from agentlog.catalog.config import parse_config
from agentlog.catalog.problems import Invalid
from tests.console.support import Visitor
from tests.hubs.support import Hub, authorize, desk, look, requirement, text
from tests.hubs.test_credentials import Provider
from tests.memory.support import Conversation, with_context
from tests.support.admin import TOKENS, Admin
from tests.support.servers import offering
from tests.support.waiting import until
from tests.team.support import Api

KEY, NEW_KEY = "-k3y0f7he5h0p9a1b2c3d4", "an0ther0ne5e6f7a8b9c"
LOOPBACK = {"allowed_private_hosts": ["127.0.0.1"]}


class Gate:
    """A hub, a model, an endpoint and a receiver of notices, which all demand `key` in their address."""

    def __init__(self, model):
        self.hub, self.key, self.seen = Hub(), KEY, []
        self._model = model

    async def handle(self, request):
        self.seen.append(request.path_qs)
        if self.key not in (*request.path.split("/"), *request.query.values()):
            return web.Response(status=403, text=f"no entry to {request.path_qs}")
        if request.path.endswith("/mcp"):
            return await self.hub._post(request) if request.method == "POST" else web.Response(status=405)
        if request.path.endswith("/completions"):
            return await self._model._complete(request)
        return web.Response(text="Let in.")


@pytest.fixture
async def gate(aiohttp_raw_server, model):
    gate = Gate(model)
    gate.url = str((await aiohttp_raw_server(gate.handle)).make_url("")).rstrip("/")
    return gate


def files_with(key, server):
    return [
        file for file in server.location.data_dir.rglob("*") if file.is_file() and key.encode() in file.read_bytes()
    ]


async def answer(server, name="bot"):
    return (await (await server.partner()).call(name)).get("answer")


@pytest.mark.parametrize(
    "address",
    [
        "{base}/mcp?apiKey=${{KEY}}",
        "{base}/s/${{env:KEY}}/mcp",
        "${{WHOLE}}",
        "{base}/mcp?v=1&api_key={key}",
        "{base}/s/${{secret:{key}}}/mcp",
    ],
)
async def test_a_hub_gets_the_key_in_its_address_and_nobody_else_does(gate, model, spawn, tmp_path, address):
    config = desk(model, None)
    del config["hubs"]
    config["mcpServers"] = {"pos": {"url": address.format(base=gate.url, key=KEY)}}
    server = await spawn(config, env={"KEY": KEY, "WHOLE": f"{gate.url}/s/{KEY}/mcp"})
    gate.hub.script += [text(f"you sent {KEY}"), web.Response(status=403, text=f"{KEY} is used up")]
    model.script += [look(), look(), "Done."]
    run_id = (await (await server.partner()).call("bot"))["runId"]
    told = [message["content"] for message in model.requests[2]["messages"] if message["role"] == "tool"]
    assert told[0] == "you sent [redacted]" and "HTTP 403" in told[1]

    token = (server.location.data_dir / "admin.token").read_text().strip()
    admin, visitor = Admin(server, token), await Visitor(server).sign_in(token)
    shown = [await admin.get(path) for path in ("hubs", "hubs/pos", "audit")]
    pages = [await visitor.get(path) for path in ("/hubs", "/hubs/pos", "/audit", f"/runs/{run_id}")]
    assert {page.status for page in pages} == {200}
    assert "${sealed:" in str(shown[0]) and "${sealed:" in pages[1].html
    await server.stop(signal.SIGTERM)
    await server.command("export", run_id, "-o", tmp_path / "run.jsonl")
    export = (tmp_path / "run.jsonl").read_text()
    assert "you sent" in export
    assert KEY not in repr([shown, pages, export, model.requests, server.log_file.read_text()])
    assert files_with(KEY, server) == []


async def test_a_part_that_looks_random_stays_off_the_record_and_changes_no_result(gate, model, spawn, tmp_path):
    gate.key, workspace = NEW_KEY, "3f2b8c1e-9d4a-4e7b-a6c5-0b1d2e3f4a5b"
    server = await spawn(desk(model, f"{gate.url}/api/{workspace}/s/{NEW_KEY}/mcp"))
    gate.hub.script += [text(f"it is in {workspace}"), web.Response(status=403, text=f"{NEW_KEY} is used up")]
    model.script += [look(), look(), "Done."]
    run_id = (await (await server.partner()).call("bot"))["runId"]
    told = [message["content"] for message in model.requests[2]["messages"] if message["role"] == "tool"]
    assert told[0] == f"it is in {workspace}" and "HTTP 403" in told[1]
    await server.stop(signal.SIGTERM)
    await server.command("export", run_id, "-o", tmp_path / "run.jsonl")
    catalog = repr([event.payload for event in await server.events("catalog")])
    assert NEW_KEY not in catalog + (tmp_path / "run.jsonl").read_text() + server.log_file.read_text()
    assert files_with(NEW_KEY, server) == [] and "/s/${masked:" in catalog


@pytest.mark.parametrize(
    ("written", "recorded"),
    [
        ("/api/mcp/s/ZjQ4YzE2-OWItN2E_zMS00ZDU1LWI4YTI=/mcp", "/api/mcp/s/*=/mcp"),
        ("/fc-0123456789abcdef0123456789abcdef/v2/mcp", "/*/v2/mcp"),
        ("/services/T0123ABCD/B0123ABCD/xQzRtYpLmNvBcXsWkJhGfDaE", "/services/T0123ABCD/B0123ABCD/*"),
        (
            "/mcp?profile=9f8e7d6c5b4a39281706&features=database,documentation",
            "/mcp?profile=*&features=database,documentation",
        ),
        ("/openai/deployments/gpt-4o-mini-2024-07-18?api-version=2025-01-01-preview", None),
        ("/v1/projects/corner-shop-431207/locations/northamerica-northeast1/answerCustomerQuestions", None),
        ("/${A_VARIABLE_THAT_IS_N0T_SET}/${sealed:0123456789abcdef0123456789abcdef}", None),
    ],
)
def test_what_is_masked(written, recorded):
    origin = "https://a1b2c3d4e5f6a7b8c9d0.example"
    masked = masked_address(origin + written, lambda part: "").replace("${masked:}", "*")
    assert masked == origin + (recorded or written)


async def test_an_admins_address_is_masked_too_unless_browsers_are_shown_it(gate, serve):
    server = await serve(offering(server=LOOPBACK), tokens=TOKENS)
    admin, address = Admin(server), f"{gate.url}/s/{KEY}/mcp"
    masked = (await admin.post("hubs", {"id": "pos", "url": address}))["url"]
    assert KEY not in masked and (await admin.patch("hubs/pos", {"url": address}))["url"] == masked
    assert "look" in await server.engine.hubs.list_tools("pos")
    assert (await admin.send("POST", "hubs", {"id": "copy", "url": masked}))[0] == 400
    await admin.post("hubs", {"id": "crm", "url": f"{gate.url}/{NEW_KEY}/mcp", "auth": "oauth"})
    assert (await admin.patch("hubs/crm", {"url": address}))["url"] == address


def every_other_address(gate):
    config = offering(
        {"name": "bot", "kind": "openai", "base_url": gate.url + "/${KEY}/v1", "model": "bot"},
        {"name": "function", "kind": "http", "url": gate.url + "/run?code=${KEY}"},
        {"name": "either", "kind": "fallback", "backends": [{"kind": "http", "url": gate.url + "/run?sig=${KEY}"}]},
    )
    config["apps"][0] |= {"callback_url": gate.url + "/hook/${KEY}", "notify_runs": True}
    return config


@pytest.mark.sqlite_only
async def test_models_endpoints_and_callbacks_have_their_keys_sealed_too(gate, model, spawn):
    server = await spawn(every_other_address(gate), env={"KEY": KEY})
    model.script.append("Hello.")
    assert [await answer(server, name) for name in ("bot", "function", "either")] == ["Hello.", "Let in.", "Let in."]
    await until(lambda: gate.seen.count(f"/hook/{KEY}") == 3)
    gate.key = NEW_KEY  # so each refusal quotes the address
    assert [await answer(server, name) for name in ("bot", "function")] == [None, None]
    await until(lambda: "did not reach" in server.log_file.read_text())
    await server.stop(signal.SIGTERM)
    assert files_with("no entry to /run?code=[redacted]", server)
    assert files_with(KEY, server) == [] and KEY not in server.log_file.read_text()


@pytest.mark.parametrize("name", ["bot", "function", "either"])
async def test_a_recorded_run_takes_up_a_key_that_has_been_replaced(gate, model, serve, monkeypatch, name):
    monkeypatch.setenv("KEY", KEY)
    server = await serve(every_other_address(gate))
    model.script += ["Hello.", "Hello again."]
    run_id = (await (await server.partner()).call(name))["runId"]
    monkeypatch.setenv("KEY", NEW_KEY)
    gate.key = NEW_KEY
    await server.restart()
    step = next(iter((await server.record(run_id)).steps))
    await server.stop()
    status, _, errors = await server.command("fork", run_id, "--at", step, "--allow-writes")
    assert status == 0, errors
    assert any(NEW_KEY in path and "hook" not in path for path in gate.seen)


@pytest.mark.parametrize("name", ["bot", "function"])
async def test_a_fork_goes_to_the_address_that_its_file_gives(gate, model, serve, monkeypatch, tmp_path, name):
    monkeypatch.setenv("KEY", KEY)
    server = await serve(config := every_other_address(gate))
    model.script += ["Hello.", "Hello again."]
    run_id = (await (await server.partner()).call(name))["runId"]
    await server.stop()
    (file := tmp_path / "staging.yaml").write_text(yaml.safe_dump(config))
    monkeypatch.setenv("KEY", "staging")
    gate.key = "staging"
    status, _, errors = await server.command("fork", run_id, "--at", "answer", "--allow-writes", "--config", file)
    assert status == 0, errors
    assert "staging" in gate.seen[-1]


@pytest.mark.parametrize("query", ["?code=${KEY}", f"?code={KEY}", f"?unnamed={KEY}"])
async def test_a_shortened_conversation_replays_with_its_file_and_no_key(model, serve, monkeypatch, tmp_path, query):
    monkeypatch.setenv("KEY", KEY)
    config = offering(model.agent(base_url=model.url + query))
    talk, model.default = await Conversation.begin(server := await serve(config)), with_context(300)
    assert [await talk.say("x" * 100) for _ in range(4)][-1]["omittedTurns"]
    (file := tmp_path / "same.yaml").write_text(yaml.safe_dump(config))
    monkeypatch.delenv("KEY")
    status, output, _ = await server.command("replay", "--all", "--config", file)
    assert status == 0, output


async def test_a_cli_agent_gets_no_variable_that_holds_the_key_of_an_address(gate, spawn):
    script = "import os; print(*sorted(name for name in os.environ if name.startswith('SHOP_')))"
    config = offering(
        {"name": "shell", "kind": "cli", "command": sys.executable, "args": ["-c", script]},
        {"name": "bot", "kind": "openai", "base_url": gate.url + "/${SHOP_MODEL}/v${SHOP_VERSION}", "model": "bot"},
        {"name": "either", "kind": "fallback", "backends": [{"kind": "http", "url": "${SHOP_WHOLE}"}]},
        hubs=[{"id": "pos", "url": gate.url + "/mcp?key=${SHOP_HUB:-none}"}],
    )
    config["apps"][0]["callback_url"] = gate.url + "/hook/${SHOP_HOOK}"
    keys = {
        "SHOP_MODEL": KEY,
        "SHOP_HOOK": "p\u00e4ss word",
        "SHOP_HUB": NEW_KEY,
        "SHOP_WHOLE": f"{gate.url}/run/5e6f7a",
    }
    server = await spawn(config, env=keys | {"SHOP_VERSION": "1", "SHOP_DEBUG": "1", "SHOP_NAME": "Corner shop"})
    assert await answer(server, "shell") == "SHOP_DEBUG SHOP_NAME SHOP_VERSION"


async def test_an_address_whose_variable_is_not_set_is_not_contacted(gate, model, serve, monkeypatch):
    monkeypatch.delenv("KEY", raising=False)
    config = every_other_address(gate) | {"hubs": [{"id": "pos", "url": gate.url + "/mcp?key=${KEY}"}]}
    assert sum("KEY is not set" in warning for warning in parse_config(config).warnings()) == 5
    server = await serve(config)
    result = await (await server.partner()).call("function")
    assert "set KEY" in repr([event.payload for event in await server.events(result["runId"])])
    assert gate.seen == []


async def test_an_admin_can_give_a_key_and_keep_it_but_not_move_it(gate, model, serve):
    server = await serve(offering(server=LOOPBACK), tokens=TOKENS)
    admin, address = Admin(server), f"{gate.url}/mcp?token={KEY}"
    sealed = (await admin.post("hubs", {"id": "pos", "url": address}))["url"]
    assert (await admin.patch("hubs/pos", {"url": sealed, "name": "Till"}))["url"] == sealed
    assert (await admin.patch("hubs/pos", {"url": address}))["url"] == sealed
    assert "look" in await server.engine.hubs.list_tools("pos")
    backend = {"kind": "http", "url": sealed}
    for method, path, body in [
        ("PATCH", "hubs/pos", {"url": sealed.replace("/mcp", "/other")}),
        ("POST", "hubs", {"id": "copy", "url": sealed}),
        ("POST", "agents", {"name": "copy", "kind": "fallback", "backends": [backend]}),
    ]:
        status, refusal = await admin.send(method, path, body)
        assert status == 400 and "give the key again" in refusal["error"]
    status, refusal = await admin.send("PATCH", "hubs/pos", {"url": gate.url + "/mcp?token=${HOME}"})
    assert status == 400 and "in the config file" in refusal["error"]

    name = sealed.partition("${sealed:")[2].removesuffix("}")
    assert await server.engine.catalog.vault.get(name) == KEY
    gate.key = NEW_KEY
    await admin.patch("hubs/pos", {"url": f"{gate.url}/${{secret:{NEW_KEY}}}/mcp"})
    assert "look" in await server.engine.hubs.list_tools("pos")
    assert await server.engine.catalog.vault.get(name) is None
    await server.stop()
    assert files_with(KEY, server) == files_with(NEW_KEY, server) == []


async def test_a_backend_keeps_its_sealed_address_when_the_list_changes(gate, serve, monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    server = await serve(every_other_address(gate), tokens=TOKENS)
    admin = Admin(server)
    backends = (await admin.get("agents/either"))["backends"]
    await admin.patch("agents/either", {"backends": [*backends, {"name": "last", "kind": "echo"}]})
    assert await answer(server, "either") == "Let in."


async def test_an_agent_of_a_session_has_its_key_sealed(gate, serve):
    server = await serve(offering(server=LOOPBACK), tokens=TOKENS)
    api = Api(server, "admin-token")
    await api.register({"name": "function", "kind": "http", "url": f"{gate.url}/run?code={KEY}"}, session_id="s")
    assert "Let in." in repr(await api.run(session_id="s"))
    await server.stop()
    assert files_with(KEY, server) == []


@contextmanager
def as_released(monkeypatch):
    """Addresses go on the record as they are written."""
    with monkeypatch.context() as earlier:
        for name in ("sealed_address", "masked_address"):
            earlier.setattr(f"agentlog.catalog.sealing.{name}", lambda address, name_of: address)
        yield


@pytest.mark.parametrize("path", [f"/mcp?apiKey={KEY}", f"/s/{KEY}/mcp"])
async def test_a_key_that_an_earlier_release_recorded_works_and_is_sealed_by_its_file(
    gate, model, serve, monkeypatch, path
):
    config = desk(model, gate.url + path)
    with as_released(monkeypatch):
        server = await serve(config)
    for given, is_sealed in ((None, False), (config, True)):
        await server.restart(given)
        assert (KEY not in server.engine.catalog.hubs["pos"].url) == is_sealed
        assert "look" in await server.engine.hubs.list_tools("pos")
        model.script += [look(), "Done."]
        assert await answer(server) == "Done."
    assert len(gate.hub.called("look")) == 2


async def test_sealing_a_files_address_undoes_no_change_by_an_admin(gate, serve, monkeypatch):
    in_file, moved = ({"url": f"{gate.url}/{KEY}/{place}"} for place in ("old", "new"))
    function = {"name": "function", "kind": "http", **in_file}
    either = {"name": "either", "kind": "fallback", "backends": [{"kind": "http", **in_file}]}
    with as_released(monkeypatch):
        server = await serve(offering(function, either, server=LOOPBACK), tokens=TOKENS)
        await Admin(server).patch("agents/function", moved)
        await Admin(server).patch("agents/either", {"backends": [{"kind": "http", **moved}]})
    await server.restart()
    assert [await answer(server, name) for name in ("function", "either")] == ["Let in."] * 2
    assert gate.seen == [f"/{KEY}/new"] * 2


async def test_a_write_of_an_earlier_release_keeps_its_address(gate, serve, monkeypatch):
    """Its random part may be that of a fork's own endpoint, and no key that has been replaced."""
    function = {"name": "function", "kind": "http", "url": f"{gate.url}/{KEY}/run"}
    with as_released(monkeypatch):
        server = await serve(offering(function))
        run_id = (await (await server.partner()).call("function"))["runId"]
    await server.restart(offering(function | {"url": f"{gate.url}/{NEW_KEY}/run"}))
    await server.stop()
    await server.command("fork", run_id, "--at", "answer", "--allow-writes")
    assert gate.seen == [f"/{KEY}/run"] * 2


async def test_a_run_of_an_earlier_release_takes_up_keys_that_have_been_replaced(gate, model, serve, monkeypatch):
    def config(key):
        return offering(model.agent(base_url=f"{gate.url}/{key}/v1", api_key=f"api-{key}"))

    model.script += ["Hello.", "Hello again."]
    with as_released(monkeypatch):
        server = await serve(config(KEY))
        run_id = (await (await server.partner()).call("bot"))["runId"]
    gate.key = NEW_KEY
    await server.restart(config(NEW_KEY))
    await server.stop()
    status, output, errors = await server.command("fork", run_id, "--at", "answer")
    assert status == 0 and "Hello again." in output, errors


async def test_oauth_shows_no_key_to_the_browser(aiohttp_server, model, serve):
    provider = Provider()
    provider.url = str((await aiohttp_server(provider.app)).make_url("/mcp"))
    server = await serve(desk(model, f"{provider.url}?api_key={KEY}", hub={"auth": "oauth"}))
    link = (await requirement(await server.partner()))["authorizationUrl"]
    async with server.http.post(link, allow_redirects=False) as redirect:
        assert URL(redirect.headers["Location"]).query["resource"] == provider.url
    assert (await authorize(link))[0] == 200
    await server.stop()
    assert files_with(KEY, server) == []


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"url": "https://me:hunter2@a.example/mcp"}, "send them in a header"),
        ({"url": "https://${secret:a}.example/mcp"}, "write the scheme, host and port themselves"),
        ({"url": "https://a.example/mcp?key=$API_KEY"}, "${NAME}"),
        ({"url": "https://a.example/mcp?key=${secrets.KEY}"}, "${NAME}"),
        ({"url": "https://a.example/mcp?key=${AGENTLOG_KEY}"}, "is the server's own"),
        ({"url": "https://a.example/${HOME}/mcp", "auth": "oauth"}, "OAuth shows the path"),
    ],
)
def test_an_address_that_cannot_be_sealed_is_refused(fields, problem):
    with pytest.raises(Invalid) as refusal:
        parse_config({"mcpServers": {"pos": fields}})
    assert "mcpServers.pos" in str(refusal.value) and problem in str(refusal.value)
