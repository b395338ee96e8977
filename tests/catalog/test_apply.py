"""The config file as one actor among others."""

import base64

import orjson
import pytest

from agentlog.errors import UserError
from tests.support.partner import Partner
from tests.support.servers import offering


async def titles(server, **options):
    return [tool["title"] for tool in await (await server.partner(**options)).tools()]


def agents(*names):
    return offering(*({"name": name} for name in names))


async def test_an_unchanged_file_or_no_file_changes_nothing(serve):
    server = await serve(agents("a"))
    before = len(await server.events("catalog"))
    await server.restart()
    await server.restart(None)
    assert len(await server.events("catalog")) == before
    assert await titles(server) == ["a"]


async def test_what_an_admin_changed_stays_so_while_the_file_changes_around_it(serve):
    server = await serve(agents("a", "b", "c"))
    await server.change("companies", "acme", agents=["b", "c"])
    await server.change("agents", server.engine.catalog.named["b"].id, enabled=False)
    await server.change("apps", "acme-server", secret="was-reset")
    config = agents("a", "b", "c", "d")
    config["agents"][1]["description"] = "changed"
    config["apps"][0]["limits"] = {"runs_per_day": 5}
    await server.restart(config)
    assert await titles(server, secret="was-reset") == ["c", "d"]
    assert server.engine.catalog.named["b"].description == "changed"


async def test_what_leaves_the_file_is_disabled_until_it_returns(serve):
    server = await serve(agents("a", "b"))
    await server.restart(agents("a"))
    assert not server.engine.catalog.named["b"].enabled
    await server.restart(agents("a", "b"))
    assert await titles(server) == ["a", "b"]


async def test_secrets_rotated_in_the_environment_take_effect_and_are_never_stored_plain(serve, model, monkeypatch):
    config = offering(model.agent(api_key_env="MODEL_KEY"))
    config["apps"][0] = {"id": "acme-server", "company": "acme", "secret_env": "APP_SECRET"}
    server = await serve(config)
    for generation in ("first", "second"):
        monkeypatch.setenv("MODEL_KEY", f"hush-{generation}-key")
        monkeypatch.setenv("APP_SECRET", f"hush-{generation}\n")
        await server.restart()
        await (await server.partner(secret=f"hush-{generation}")).call("bot")
        assert model.headers[-1]["Authorization"] == f"Bearer hush-{generation}-key"
    with pytest.raises(AssertionError, match="INVALID_CREDENTIALS"):
        await server.partner(secret="hush-first")
    assert not any(b"hush" in file.read_bytes() for file in server.location.data_dir.iterdir())


async def test_a_missing_key_fails_the_call_and_is_named_in_the_trace(serve, model):
    server = await serve(offering(model.agent(api_key_env="MODEL_KEY")))
    result = await (await server.partner()).call("bot")
    assert (result["errorCode"], model.requests) == ("EXECUTION_FAILED", [])
    assert "set MODEL_KEY" in (await server.record(result["runId"])).ended.payload["detail"]


async def test_a_changed_skill_is_a_new_version(serve):
    server = await serve(offering(skills=[{"id": "s", "published": True, "instructions": "one"}]))
    await server.restart(offering(skills=[{"id": "s", "published": True, "instructions": "two"}]))
    published = server.engine.catalog.published
    assert (published["s"].version, published["s"].instructions, published["basic"].version) == (2, "two", 1)


async def test_an_app_never_changes_company(serve):
    server, config = await serve(offering()), offering()
    config["apps"][0]["company"] = "rival"
    with pytest.raises(UserError, match=r"apps\.acme-server\.company: an app's company never changes"):
        await server.restart(config)


async def test_the_demo_prints_a_working_client_config_that_lasts_only_while_it_is_asked_for(spawn, http):
    server = await spawn(None, "--demo")
    printed = orjson.loads(server.greeting[server.greeting.index("{") : server.greeting.index("\n}") + 2])
    basic = printed["mcpServers"]["agentlog"]["headers"]["Authorization"]
    app, secret = base64.b64decode(basic.split()[1]).decode().split(":")
    partner = await server.partner(app, secret=secret)
    await server.restart()
    assert [tool["title"] for tool in await partner.tools()] == ["alpha", "beta", "demo-team"]
    assert (await partner.call("beta", "hi"))["answer"] == "beta processed: hi"
    await server.stop()
    with pytest.raises(AssertionError, match="APPLICATION_DISABLED"):
        await Partner(http, (await spawn(None)).url, app, secret).initialize()
