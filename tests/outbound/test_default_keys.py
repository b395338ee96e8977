"""A provider's own variable, such as `OPENAI_API_KEY`, goes to a third party only if the config file names it."""

import pytest
from aiohttp import web

from agentlog.catalog.agents import AGENT
from agentlog.catalog.config import parse_config
from tests.audit.support import cli
from tests.support.servers import offering

KEY = "meant-for-the-provider"


@pytest.mark.parametrize("kind", ["openai", "deepseek", "anthropic"])
async def test_another_server_gets_the_key_only_if_it_is_named(serve, aiohttp_server, monkeypatch, kind):
    variable, received = f"{kind.upper()}_API_KEY", []
    monkeypatch.setenv(variable, KEY)
    monkeypatch.setattr("agentlog.catalog.agents.is_loopback", lambda host: False)  # so the gateway is elsewhere

    async def refuse(request):
        received.append(str(request.headers))
        return web.Response(status=401, text="Who are you?")

    gateway = web.Application()
    gateway.router.add_post("/{path:.*}", refuse)
    agent = {"kind": kind, "base_url": str((await aiohttp_server(gateway)).make_url("/v1"))}
    server = await serve(offering(agent | {"name": "plain"}, agent | {"name": "named", "api_key_env": variable}))
    partner = await server.partner()
    traces = [(await cli(server, "trace", (await partner.call(n))["runId"], "--json")).out for n in ("plain", "named")]
    assert [KEY in headers for headers in received] == [False, True]
    assert ["no key in api_key_env" in trace for trace in traces] == [True, False]


@pytest.mark.parametrize(
    ("fields", "is_read", "is_warned"),
    [
        ({}, True, False),
        ({"base_url": "https://api.openai.com/v1/"}, True, False),
        ({"base_url": "https://eu.api.openai.com/v1"}, True, False),
        ({"base_url": "http://eu.api.openai.com/v1"}, False, True),
        ({"base_url": "https://api.openai.com.example/v1"}, False, True),
        ({"base_url": "https://gateway.example/v1"}, False, True),
        ({"base_url": "https://gateway.example/v1", "api_key_env": "OPENAI_API_KEY"}, True, False),
        ({"base_url": "https://gateway.example/v1", "api_key": "a-key-of-its-own"}, False, False),
        ({"base_url": "https://gateway.example/v1", "headers": {"api-key": "a-key-of-its-own"}}, False, False),
        ({"base_url": "http://localhost:11434/v1"}, True, False),
    ],
)
def test_the_providers_regions_get_it_and_a_gateway_is_told_why_not(monkeypatch, fields, is_read, is_warned):
    """No address is contacted."""
    agent = {"name": "bot", "kind": "openai", **fields}
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert (AGENT.validate_python(agent | {"trusted": True}).key_variable == "OPENAI_API_KEY") == is_read
    assert ("api_key_env: OPENAI_API_KEY" in "".join(parse_config({"agents": [agent]}).warnings())) == is_warned
    monkeypatch.delenv("OPENAI_API_KEY")
    assert "api_key_env" not in "".join(parse_config({"agents": [agent]}).warnings())
