"""What may be set over HTTP, and above all where the keys of the file and the environment may go."""

import asyncio
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentlog.catalog.apply import apply_config
from agentlog.catalog.config import parse_config
from agentlog.catalog.draft import Draft
from agentlog.catalog.entries import Coordinator
from agentlog.catalog.problems import Invalid
from agentlog.catalog.sealing import Sealer
from agentlog.catalog.state import CatalogState
from agentlog.log.event import Event
from agentlog.log.keys import Keys
from agentlog.log.vault import Vault
from tests.support.admin import TOKENS, Admin
from tests.support.model import Model
from tests.support.servers import offering

LOOPBACK = {"allowed_private_hosts": ["127.0.0.1"]}
KEYS = [{"api_key": "key-of-the-file"}, {"api_key_env": "BOT_KEY"}, {}]


@pytest.fixture(autouse=True)
def keys_in_the_environment(clean_environment, monkeypatch):
    for variable in ("BOT_KEY", "OPENAI_API_KEY", "DEEPSEEK_API_KEY"):
        monkeypatch.setenv(variable, f"value-of-{variable}")


@pytest.fixture
async def elsewhere(aiohttp_server):
    other = Model()
    other.url = str((await aiohttp_server(other.app)).make_url("/v1"))
    return other


async def key_sent_to(model, server, agent="bot"):
    before = len(model.headers)
    await (await server.partner()).call(agent)
    (headers,) = model.headers[before:]
    return headers.get("Authorization", "").removeprefix("Bearer ") or None


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("first", [{}, {"api_key_env": None}, {"kind": "deepseek"}])
async def test_no_key_follows_an_agent_to_an_address_given_over_http(serve, model, elsewhere, key, first):
    config = offering(model.agent(**key), server=LOOPBACK)
    server = await serve(config, tokens=TOKENS)
    assert await key_sent_to(model, server)
    await Admin(server).patch("agents/bot", first)
    await Admin(server).patch("agents/bot", {"base_url": elsewhere.url})
    assert await key_sent_to(elsewhere, server) is None
    config["agents"][0] |= {"api_key": "rotated-key", "description": "edited"}
    await server.restart(config)
    assert (await (await server.partner()).call("bot"))["status"] == "COMPLETED"
    assert not any("Authorization" in headers for headers in elsewhere.headers)


@pytest.mark.parametrize("key", KEYS)
async def test_nor_to_another_address_on_the_same_host(serve, model, key):
    server = await serve(offering(model.agent(**key), server=LOOPBACK), tokens=TOKENS)
    await Admin(server).patch("agents/bot", {"base_url": f"{model.url}?account=other"})
    assert await key_sent_to(model, server) is None


async def test_a_stored_keys_name_is_of_no_use_to_another_agent(serve, model, elsewhere):
    server = await serve(offering(model.agent(api_key="key-of-the-file"), server=LOOPBACK), tokens=TOKENS)
    admin, name = Admin(server), server.engine.catalog.named["bot"].api_key
    await admin.post("agents", elsewhere.agent("copy", api_key=name, skills=["basic"]))
    await admin.patch("agents/bot", {"base_url": elsewhere.url, "api_key": name})
    await admin.patch("companies/acme", {"agents": ["bot", "copy"]})
    assert await key_sent_to(elsewhere, server, "copy") == await key_sent_to(elsewhere, server) == name


async def test_a_key_given_over_http_stays_within_its_origin_and_is_then_deleted(serve, model, elsewhere):
    server = await serve(offering(server=LOOPBACK), tokens=TOKENS)
    admin = Admin(server)
    await admin.post("agents", model.agent(api_key="typed-key", skills=["basic"]))
    await admin.patch("companies/acme", {"agents": ["bot"]})
    await admin.patch("agents/bot", {"base_url": f"{model.url}/", "description": "edited"})
    assert await key_sent_to(model, server) == "typed-key"
    assert not any(b"typed-key" in file.read_bytes() for file in server.location.data_dir.iterdir() if file.is_file())
    await admin.patch("agents/bot", {"base_url": elsewhere.url})
    assert await key_sent_to(elsewhere, server) is None
    assert await server.engine.store.query("SELECT name FROM secrets") == []


async def test_an_address_given_over_http_is_not_trusted_with_the_private_network(serve, model, elsewhere):
    server = await serve(offering(model.agent()), tokens=TOKENS)
    await Admin(server).patch("agents/bot", {"base_url": elsewhere.url})
    assert (await (await server.partner()).call("bot"))["errorCode"] == "EXECUTION_FAILED"
    assert elsewhere.requests == []


async def test_hubs_and_apps_lose_their_credentials_with_their_address(serve, model, elsewhere):
    config = offering(hubs=[{"id": "pos", "url": model.url, "token_env": "BOT_KEY", "client_secret": "of-the-file"}])
    config["apps"][0] |= {"callback_url": model.url, "callback_secret": "of-the-file"}
    admin = Admin(await serve(config, tokens=TOKENS))
    hub = await admin.patch("hubs/pos", {"url": elsewhere.url})
    assert (hub["token_env"], hub.get("stored_secrets")) == (None, None)
    assert (await admin.patch("apps/acme-server", {"callback_url": elsewhere.url}))["stored_secrets"] == ["secret"]


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "agents", {"name": "x", "kind": "CLI", "command": "true"}),
        ("POST", "agents", {"name": "x", "kind": "fallback", "backends": [{"kind": "cli", "command": "true"}]}),
        ("POST", "agents", {"name": "x", "kind": "fallback", "backends": [{"kind": "openai", "api_key_env": "A"}]}),
        ("POST", "agents", {"name": "x", "kind": "http", "url": "https://a.example", "trusted": True}),
        ("POST", "hubs", {"id": "x", "url": "https://a.example", "token_env": "BOT_KEY"}),
        ("POST", "apps", {"id": "x", "company": "acme", "secret_env": "BOT_KEY"}),
        ("PATCH", "agents/bot", {"api_key_env": "OPENAI_API_KEY"}),
        ("PATCH", "agents/bot", {"trusted": True}),
        ("PATCH", "agents/bot", {"kind": "cli", "command": "true"}),
        ("PATCH", "agents/bot", {"kind": "fallback", "backends": [{"kind": "openai", "trusted": True}]}),
        ("PATCH", "agents/shell", {"args": ["other"]}),
        ("PATCH", "agents/shell", {"cwd": "/"}),
    ],
)
async def test_what_belongs_to_the_file_cannot_be_set_over_http(serve, model, method, path, body):
    shell = {"name": "shell", "kind": "cli", "command": "true"}
    server = await serve(offering(model.agent(api_key_env="BOT_KEY"), shell), tokens=TOKENS)
    status, answer = await Admin(server).send(method, path, body)
    assert status == 400
    assert answer["error"].endswith(("only in the config file", "trusted: unknown key"))


async def test_a_command_that_has_left_the_file_cannot_be_switched_on_again(serve):
    server = await serve(offering({"name": "shell", "kind": "cli", "command": "true"}), tokens=TOKENS)
    admin = Admin(server)
    await admin.patch("agents/shell", {"enabled": False})
    assert (await admin.patch("agents/shell", {"enabled": True}))["enabled"]
    await server.restart(offering())
    for enabled in (True, None, "yes"):
        assert (await admin.send("PATCH", "agents/shell", {"enabled": enabled}))[0] == 400


async def test_a_refused_change_stores_no_secret_and_of_two_twins_one_wins(serve):
    server = await serve(offering(), tokens=TOKENS)
    admin, agent = Admin(server), {"name": "x", "kind": "openai", "api_key": "typed-key"}
    assert (await admin.send("POST", "agents", agent | {"skills": ["unknown"]}))[0] == 400
    assert await server.engine.store.query("SELECT name FROM secrets") == []
    answers = await asyncio.gather(*(admin.send("POST", "agents", agent) for _ in range(2)))
    assert sorted(status for status, _ in answers) == [201, 409]


FILE_URLS = ["https://file.example/v1", "https://moved.example/v1"]
HTTP_URLS = ["https://file.example/other", "https://other.example/v1"]
kinds = st.sampled_from(["openai", "deepseek"])
file_edits = st.fixed_dictionaries(
    {"name": st.just("bot"), "kind": kinds},
    optional={
        "base_url": st.sampled_from(FILE_URLS),
        "api_key": st.sampled_from(["file-key-1", "file-key-2"]),
        "api_key_env": st.just("BOT_KEY"),
    },
)
http_edits = st.fixed_dictionaries(
    {},
    optional={
        "kind": kinds,
        "base_url": st.sampled_from([None, *HTTP_URLS]),
        "api_key": st.sampled_from([None, "typed-key"]),
        "api_key_env": st.sampled_from([None, "BOT_KEY"]),
    },
)


@settings(max_examples=400)
@given(file_edits, st.lists(file_edits | http_edits, max_size=6))
def test_no_history_of_edits_takes_the_files_keys_where_the_file_does_not_send_them(first, later):
    keys, state = Keys(bytes(32)), CatalogState(Coordinator())
    vault = Vault(None, keys)
    for edit in (first, *later):
        draft = Draft(state, Sealer(keys, vault), "config")
        with suppress(Invalid):
            if "name" in edit:
                says = edit
                apply_config(draft, parse_config({"agents": [edit]}))
            else:
                draft.update("agents", state.named["bot"].id, edit)
            for kind, envelope, payload in draft.events:
                state.fold(Event("catalog", state.seq + 1, kind.name, 0, envelope, payload, b""))
        (agent,) = state.named["bot"].answerers
        if agent.trusted or agent.api_key_env or agent.api_key not in (None, vault.name(agent.id, "typed-key")):
            assert agent.base_url == says.get("base_url")
            assert agent.base_url or agent.kind == says["kind"]


@pytest.mark.parametrize("key", KEYS)
async def test_a_backend_keeps_its_key_through_edits_but_not_to_another_address(serve, model, elsewhere, key):
    spare = {"name": "bot", "kind": "fallback", "backends": [model.agent(**key), {"kind": "echo"}]}
    server = await serve(offering(spare, server=LOOPBACK), tokens=TOKENS)
    admin, sent = Admin(server), await key_sent_to(model, server)
    first, second = (await admin.get("agents/bot"))["backends"]
    first = (await admin.patch("agents/bot", {"backends": [second, first | {"retries": 0}]}))["backends"][1]
    (first,) = (await admin.patch("agents/bot", {"backends": [first]}))["backends"]
    await server.restart()
    assert sent
    assert await key_sent_to(model, server) == sent

    moved = first | {"base_url": elsewhere.url}
    if key:
        status, answer = await admin.send("PATCH", "agents/bot", {"backends": [moved]})
        assert (status, answer["problems"][0]["path"]) == (400, ["backends", 0, "api_key"])
        moved["api_key"] = None
    await admin.patch("agents/bot", {"backends": [moved]})
    assert await key_sent_to(elsewhere, server) is None
    assert await server.engine.store.query("SELECT name FROM secrets") == []
