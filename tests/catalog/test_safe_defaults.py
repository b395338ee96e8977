"""What was revoked stays revoked, and a config cannot quietly mean something else than its author thought."""

import pytest
import yaml

from agentlog.catalog import catalog, credentials
from agentlog.catalog.config import parse_config
from agentlog.catalog.problems import Invalid
from agentlog.log import vault
from tests.audit.support import WITH_TOKENS, cli
from tests.support.admin import Admin
from tests.support.servers import offering
from tests.support.waiting import until
from tests.team.support import Api


def with_app(**fields):
    config = offering()
    config["apps"][0] = {"id": "acme-server", "company": "acme", **fields}
    return config


async def refused(server, code, **options):
    with pytest.raises(AssertionError, match=code):
        await server.partner(**options)


@pytest.mark.parametrize("when", ["before it leaves", "while it is away"])
@pytest.mark.parametrize("other", [{"agents": [{"name": "other"}]}, with_app(secret="another-secret", enabled=False)])
async def test_no_file_enables_what_an_administrator_disabled(serve, when, other):
    server = await serve(offering(), **WITH_TOKENS)
    if when == "while it is away":
        await server.restart(other)
    await Admin(server).patch("apps/acme-server", {"enabled": False})
    await server.restart(other)
    await server.restart(offering())
    await refused(server, "APPLICATION_DISABLED")
    await server.partner("rival-server")
    await Admin(server).patch("apps/acme-server", {"enabled": True})
    await server.restart(other)
    await server.restart(offering())
    await server.partner()


async def test_an_entry_stays_disabled_when_a_file_takes_it_over_or_changes_its_kind(serve):
    server = await serve(offering({"name": "a"}), **WITH_TOKENS)
    await Admin(server).post("agents", {"name": "b"})
    for name in "ab":
        await Admin(server).patch(f"agents/{name}", {"enabled": False})
    await server.restart(offering())
    await server.restart(offering({"name": "a", "kind": "echo"}, {"name": "b"}))
    assert await (await server.partner()).tools() == []


async def test_no_file_brings_back_a_secret_that_was_reset(serve, monkeypatch):
    monkeypatch.setenv("APP_SECRET", "acme-server-secret")
    server = await serve(config := with_app(secret_env="APP_SECRET"), **WITH_TOKENS)
    new = (await Admin(server).post("apps/acme-server/reset-secret"))["secret"]
    with monkeypatch.context() as forgetful:
        forgetful.delenv("APP_SECRET")
        await server.restart()
    await server.restart()
    await server.partner(secret=new)
    await server.restart(with_app(secret="another-secret"))
    await server.partner(secret="another-secret")
    await server.restart(config)
    await refused(server, "INVALID_CREDENTIALS")


@pytest.mark.parametrize("disabled", ["agents/spare", "teams/pair"])
async def test_disabling_a_fallback_or_a_team_stops_its_team_runs(serve, model, disabled):
    spare = {"name": "spare", "kind": "fallback", "backends": [model.agent("backend")]}
    pair = {"name": "pair", "agents": ["bot", "spare"], "strategy": "sequential"}
    server = await serve(offering(model.agent(), spare, teams=[pair]), **WITH_TOKENS)
    api, release = Api(server, "admin-token"), model.hold()
    run_id = await api.start(team="pair")
    await until(lambda: model.open)
    await Admin(server).patch(disabled, {"enabled": False})
    release.set()
    await api.result(run_id)
    assert ((await server.record(run_id)).code, len(model.requests)) == ("AGENT_NOT_AVAILABLE", 1)


@pytest.mark.parametrize(
    "text", ["${KEY}", "${KEY:-x}", "sk-${env:KEY}", "$API_KEY", "$(API_KEY)", "%API_KEY%", "{{ key }}", "os.environ/K"]
)
def test_a_placeholder_is_refused_in_every_secret_with_the_key_to_use(text):
    model = {"name": "m", "kind": "openai", "api_key": text, "headers": {"Authorization": f"Bearer {text}"}}
    config = with_app(secret=text, callback_secret=text) | {
        "agents": [{"name": "echo", "kind": "fallback", "backends": [model]}],
        "hubs": [{"id": "h", "url": "http://127.0.0.1/mcp", "token": text, "client_secret": text}],
        "people": [{"name": "ann", "role": "user", "token": text}],
    }
    with pytest.raises(Invalid) as refusal:
        parse_config(config)
    assert len(refusal.value.problems) == 7
    assert all(f"`{problem.path[-1]}_env`" in problem.message for problem in refusal.value.problems)


@pytest.mark.parametrize("address", ["${URL}", "https://${HOST}/v1"])
def test_a_placeholder_is_refused_in_an_address(address):
    with pytest.raises(Invalid, match=r"server\.public_url: is a placeholder"):
        parse_config(offering(server={"public_url": address}))
    with pytest.raises(Invalid, match=r"base_url: (URL|HOST) is not set"):
        parse_config(offering({"name": "m", "kind": "openai", "base_url": address}))


@pytest.mark.parametrize("secret", ["pa$$word-of-16-chars", "a${}b{c}$D-long-enough", "$2b$12$abcdefghijklmnop"])
def test_a_password_with_dollars_is_no_placeholder(secret):
    assert list(parse_config(with_app(secret=secret)).warnings()) == []


@pytest.mark.parametrize(("secret", "why"), [("x", "at least 6 characters"), ("${APP_SECRET}", "is a placeholder")])
async def test_a_secret_that_anyone_could_guess_is_refused_wherever_it_is_given(serve, monkeypatch, secret, why):
    monkeypatch.setenv("APP_SECRET", secret)
    for config in (with_app(secret=secret), with_app(secret_env="APP_SECRET")):
        with pytest.raises(Invalid, match=why):
            parse_config(config)
    server = await serve(offering(), **WITH_TOKENS)
    for request in [
        ("POST", "apps", {"id": "new", "company": "acme", "secret": secret}),
        ("PATCH", "apps/acme-server", {"secret": secret}),
        ("POST", "people", {"name": "ann", "role": "user", "token": secret}),
    ]:
        status, answer = await Admin(server).send(*request)
        assert (status, why in answer["error"]) == (400, True)
    status, _, errors = await server.command("serve", "--port", 0, "--token", secret)
    assert (status, why in errors) == (2, True)


async def test_a_placeholder_that_an_earlier_release_stored_stops_working(serve, model, monkeypatch):
    config = offering(model.agent(api_key="${KEY}"))
    config["apps"][0]["secret"] = "${APP_SECRET}"
    with monkeypatch.context() as earlier:
        for module in (catalog, credentials, vault):
            earlier.setattr(module, "is_placeholder", lambda text: False)
        server = await serve(config, **WITH_TOKENS)
        assert (await (await server.partner(secret="${APP_SECRET}")).call("bot"))["status"] == "COMPLETED"
    await server.restart(None)
    await refused(server, "INVALID_CREDENTIALS", secret="${APP_SECRET}")
    assert (await (await server.partner("rival-server")).call("bot"))["errorCode"] == "EXECUTION_FAILED"
    assert len(model.requests) == 1
    await Admin(server).patch("apps/acme-server", {"enabled": False})


async def test_check_and_the_start_say_what_no_partner_can_call_and_what_is_weak(spawn, model, tmp_path):
    priced = model.agent("priced", price={"input": 1, "output": 1})
    agents = model.agent(), priced, priced | {"name": "unskilled", "skills": []}, {"name": "off", "enabled": False}
    config = offering(*agents, coordinator={"budget": {"max_cost": 1}})
    config["apps"][1]["secret"] = "s3cret"
    (file := tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    warnings = (await cli(None, "check", "--config", file, "--json")).json["warnings"]
    assert [warning.partition(":")[0] for warning in warnings] == [
        "the secret of 'rival-server' has fewer than 16 characters",
        "no partner can call 'bot'",
        "no partner can call 'unskilled'",
    ]
    assert ("has no price" in warnings[1], "no valid published skill" in warnings[2]) == (True, True)
    server = await spawn(config)
    assert server.log_file.read_text().splitlines() == [f"warning: {warning}" for warning in warnings]
    assert [tool["title"] for tool in await (await server.partner()).tools()] == ["priced"]
