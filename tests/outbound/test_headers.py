"""Headers of an agent's own, which are secrets like its key."""

import pytest
from aiohttp import web

from agentlog.catalog.config import parse_config
from agentlog.catalog.problems import Invalid
from tests.support.admin import TOKENS, Admin
from tests.support.servers import offering

LOOPBACK = {"allowed_private_hosts": ["127.0.0.1"]}


async def test_headers_are_sent_and_never_stored_or_shown(serve, model, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "value-of-the-variable")
    agent = model.agent(headers={"api-key": "value-of-the-file"}, headers_env={"X-Gateway": "GATEWAY_KEY"})
    server = await serve(offering(agent), tokens=TOKENS)
    model.script.append(web.Response(status=401, text="bad: value-of-the-file, value-of-the-variable"))
    await (await server.partner()).call("bot")
    (sent,) = model.headers
    assert (sent["api-key"], sent["X-Gateway"]) == ("value-of-the-file", "value-of-the-variable")
    shown = await Admin(server).get("agents/bot")
    assert shown["stored_secrets"] == ["headers"]
    assert "headers" not in shown
    assert not any(b"value-of" in file.read_bytes() for file in server.location.data_dir.iterdir() if file.is_file())


async def test_an_unset_variable_is_named_and_nothing_is_sent(serve, model):
    config = offering(model.agent(headers_env={"api-key": "UNSET_KEY"}))
    assert list(parse_config(config).unset_variables()) == ["UNSET_KEY is not set, and 'bot' needs it"]
    result = await (await (await serve(config)).partner()).call("bot")
    assert (result["errorCode"], model.requests) == ("EXECUTION_FAILED", [])


@pytest.mark.parametrize("as_backend", [False, True])
async def test_headers_outlast_an_edit_and_do_not_follow_a_new_address(serve, model, as_backend):
    agent = model.agent(headers={"api-key": "value-of-the-file"})
    agent = {"name": "bot", "kind": "fallback", "backends": [agent]} if as_backend else agent
    server = await serve(offering(agent, server=LOOPBACK), tokens=TOKENS)
    admin, partner = Admin(server), await server.partner()

    async def edit(**fields):
        if as_backend:
            (backend,) = (await admin.get("agents/bot"))["backends"]
            fields = {"backends": [{k: v for k, v in backend.items() if k != "stored_secrets"} | fields]}
        await admin.patch("agents/bot", fields)
        await partner.call("bot")
        return model.headers[-1].get("api-key")

    assert await edit(temperature=1) == "value-of-the-file"
    assert await edit(base_url=f"{model.url}?account=other") is None
    assert await server.engine.store.query("SELECT name FROM secrets") == []
    assert await edit(headers={"api-key": "typed"}) == "typed"
    assert (await admin.send("PATCH", "agents/bot", {"headers_env": {"api-key": "HOME"}}))[0] == 400


@pytest.mark.parametrize("headers", [{"Host": "a"}, {"a b": "c"}, {"a": "b\r\nc: d"}, {"": "a"}, {"a": 1}, "a: b"])
def test_headers_that_would_break_a_request_are_refused(headers):
    with pytest.raises(Invalid, match="headers"):
        parse_config({"agents": [{"name": "bot", "kind": "openai", "headers": headers}]})
