"""Whose token goes where: bearer hubs, the addresses that a hub's metadata names, and scopes."""

import socket

import pytest
from aiohttp import web
from aiohttp.abc import AbstractResolver
from yarl import URL

from agentlog.catalog.config import parse_config
from agentlog.catalog.problems import Invalid
from agentlog.outbound.calls import QUOTED_CHARS, CallFailed
from tests.hubs.support import Hub, authorize, desk, look, refund, requirement, text

TOKEN = "the-hubs-own-token"
BEARER = {"auth": "bearer", "token": TOKEN}


def for_acme_alone(config):
    config["companies"][1]["agents"] = []
    return config


async def test_a_bearer_hub_gets_its_token_and_nothing_of_the_partners(hub, model, serve):
    server = await serve(desk(model, hub.url, hub=BEARER | {"shared": True}))
    hub.script.append(text(f"you sent {TOKEN}"))
    model.script += [look(), "Done."]
    result = await (await server.partner()).call("bot", headers={"X-Partner": "private", "Cookie": "a=b"})
    assert result["authorizationRequirements"][0]["authType"] == "BEARER"
    assert {headers["Authorization"] for headers in hub.headers} == {f"Bearer {TOKEN}"}
    assert not any("X-Partner" in headers or "Cookie" in headers for headers in hub.headers)
    assert model.requests[1]["messages"][-1]["content"] == "you sent [redacted]"
    await server.stop()
    assert not any(TOKEN.encode() in file.read_bytes() for file in server.location.data_dir.glob("*") if file.is_file())


MODEL_KEY = "the/models/own/key"


@pytest.mark.parametrize("padding", [0, QUOTED_CHARS - 20])
async def test_no_part_of_a_secret_that_an_error_quotes_is_recorded_or_told(hub, model, serve, padding):
    server = await serve(
        for_acme_alone(desk(model, hub.url, model.agent(skills=["desk"], api_key=MODEL_KEY, retries=1), hub=BEARER))
    )
    said = "." * padding + "it was: "
    hub.script += [{"error": {"code": -32602, "message": said + TOKEN}}, text(said + MODEL_KEY, isError=True)]
    in_stream = web.json_response({"error": said + MODEL_KEY})
    model.script += [look(), look(), in_stream, web.Response(status=400, text=said + MODEL_KEY)]
    events = await server.events((await (await server.partner()).call("bot"))["runId"])
    everything = repr([[event.payload for event in events], model.requests])
    assert len(model.requests) == 4 and "it was: [redacted]" in everything
    assert "it was: the" not in everything


async def test_an_error_that_an_admin_is_shown_holds_no_token(hub, model, serve):
    hub.before["tools/list"] = {"error": {"code": -32602, "message": f"{TOKEN} may not list"}}
    server = await serve(for_acme_alone(desk(model, hub.url, hub=BEARER)))
    assert await server.engine.hubs.pin("desk") == ["hub 'pos' answered with error -32602: [redacted] may not list"]


async def test_a_bearer_hub_without_its_token_starts_no_run(hub, model, serve):
    server = await serve(for_acme_alone(desk(model, hub.url, hub={"auth": "bearer", "token_env": "AGENTLOG_UNSET"})))
    result = await (await server.partner()).call("bot")
    (needs,) = result["authorizationRequirements"]
    assert (result["errorCode"], needs["status"]) == ("MCP_AUTHORIZATION_REQUIRED", "MISSING")
    assert "authorizationUrl" not in needs
    assert await server.runs() == hub.methods == []


async def test_two_companies_cannot_share_a_bearer_hub_unless_it_says_so(hub, model, serve):
    with pytest.raises(Invalid, match="shared: true"):
        parse_config(desk(model, hub.url, hub=BEARER))
    team = {"name": "team", "agents": ["bot"]}
    server = await serve(for_acme_alone(desk(model, hub.url, hub=BEARER, teams=[team])))
    with pytest.raises(Invalid, match="shared: true"):
        await server.change("companies", "rival", agents=["team"])
    await server.change("skills", "desk", tools=[])  # only the draft: the published version still has them
    await server.change("companies", "rival", agents=["bot"])
    rival = await server.partner("rival-server")
    assert await rival.tools() == []
    assert (await rival.call("bot"))["errorCode"] == "AGENT_NOT_AVAILABLE"
    await server.change("hubs", "pos", shared=True)
    assert len(await rival.tools()) == 1


async def test_a_hub_address_given_over_http_passes_the_guard(hub, model, serve):
    server = await serve(desk(model, hub.url + "/old", hub={"enabled": False}))
    await server.change("hubs", "pos", url=hub.url, enabled=True)
    with pytest.raises(CallFailed, match="is a private address"):
        await server.engine.hubs.list_tools("pos")
    assert hub.methods == []


class Provider(Hub):
    """A hub that is its own OAuth provider, with metadata that a test may change."""

    def __init__(self):
        super().__init__()
        self.metadata, self.asked, self.paths = {}, [], []
        self.other_issuers = []  # listed before its own
        self.app.router.add_route("*", "/{path:.*}", self._oauth)

    async def _oauth(self, request):
        base, path = str(URL(self.url).origin()), request.path
        self.paths.append(path)
        if "protected-resource" in path:
            issuers = [*self.other_issuers, base]
            body = {"resource": self.url, "authorization_servers": issuers, "scopes_supported": ["read"]}
        elif "authorization-server" in path:
            body = {f"{name}_endpoint": f"{base}/{name}" for name in ("authorization", "token", "registration")}
            body |= {"issuer": base, "code_challenge_methods_supported": ["S256"], **self.metadata}
        elif path == "/authorization":
            self.asked.append(request.query["scope"])
            raise web.HTTPFound(URL(request.query["redirect_uri"]).with_query(code="c", state=request.query["state"]))
        elif path in ("/registration", "/token"):
            body = {"client_id": "new", "access_token": f"access-token-{len(self.asked)}", "token_type": "Bearer"}
        else:
            return web.Response(status=401 if "Last-Event-ID" in request.headers else 405)
        return web.json_response(body)


class Loopback(AbstractResolver):
    async def resolve(self, host, port=0, family=socket.AF_INET):
        return [{"hostname": host, "host": "127.0.0.1", "port": port, "family": socket.AF_INET, "proto": 0, "flags": 0}]

    async def close(self):
        pass


@pytest.fixture
async def provider(aiohttp_server, monkeypatch):
    monkeypatch.setattr("aiohttp.ThreadedResolver", Loopback)
    provider = Provider()
    provider.url = str((await aiohttp_server(provider.app)).make_url("/mcp"))
    return provider


async def authorized(server):
    return await authorize((await requirement(await server.partner()))["authorizationUrl"])


@pytest.mark.parametrize("endpoint", ["registration", "authorization", "token"])
@pytest.mark.parametrize("elsewhere", ["https://inside.test", "http://localhost"])
async def test_an_address_in_a_hubs_metadata_passes_the_guard(provider, model, serve, endpoint, elsewhere):
    provider.metadata[f"{endpoint}_endpoint"] = f"{elsewhere}:{URL(provider.url).port}/{endpoint}"
    _, page = await authorized(await serve(desk(model, provider.url, hub={"auth": "oauth"})))
    assert "is a private address" in page
    assert f"/{endpoint}" not in provider.paths


async def test_a_private_provider_can_be_allowed(provider, model, serve):
    provider.metadata["token_endpoint"] = f"http://localhost:{URL(provider.url).port}/token"
    config = desk(model, provider.url, hub={"auth": "oauth"}, server={"allowed_private_hosts": ["localhost"]})
    server = await serve(config)
    assert (await authorized(server))[0] == 200
    assert (await requirement(await server.partner())).items() >= {"status": "ACTIVE", "expiresAt": None}.items()


@pytest.mark.parametrize("client", [{}, {"client_id": "ours", "client_secret": "our-secret"}])
async def test_our_issuer_is_used_wherever_the_hub_lists_it(provider, model, serve, client):
    base = str(URL(provider.url).origin())
    provider.other_issuers.append(f"{base}/other")
    server = await serve(desk(model, provider.url, hub={"auth": "oauth", "issuer": f"{base}/", **client}))
    assert (await authorized(server))[0] == 200
    assert not any("other" in path for path in provider.paths)


async def test_a_provider_that_registers_no_clients_is_explained(provider, model, serve):
    provider.metadata["registration_endpoint"] = None
    server = await serve(desk(model, provider.url, hub={"auth": "oauth"}))
    status, page = await authorized(server)
    assert status == 502
    assert f"register {server.engine.hubs.redirect_uri('pos')} with it" in page


async def test_a_hub_that_wants_more_scopes_pauses_the_run_and_gets_them(provider, model, serve):
    server = await serve(desk(model, provider.url, hub={"auth": "oauth"}))
    partner, challenge = await server.partner(), 'Bearer error="insufficient_scope", scope="write"'
    provider.script.append(web.Response(status=403, headers={"WWW-Authenticate": challenge}))
    model.script += [refund(), "Refunded."]
    await authorized(server)
    assert (await partner.call("bot", request_id="r1"))["executionStarted"]
    await authorized(server)
    assert (await partner.call("bot", request_id="r1"))["answer"] == "Refunded."
    assert provider.asked == ["read", "read write"]


async def test_a_401_on_resuming_a_writes_answer_does_not_mean_that_it_was_not_done(provider, model, serve):
    server = await serve(desk(model, provider.url, hub={"auth": "oauth"}))
    await authorized(server)
    provider.script.append(web.Response(body=b"id: 1\nretry: 1\ndata:\n\n", content_type="text/event-stream"))
    model.script.append(refund())
    assert (await (await server.partner()).call("bot"))["errorCode"] == "OUTCOME_UNKNOWN"
