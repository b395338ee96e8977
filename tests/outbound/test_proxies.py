"""Calls through a proxy. It is a server on loopback that answers by itself, and names are resolved from a table."""

import asyncio
import socket
import ssl
import subprocess

import aiohttp
import pytest
from aiohttp import web
from aiohttp.abc import AbstractResolver
from yarl import URL

from agentlog.client import Client, Unreachable
from agentlog.errors import UserError
from agentlog.outbound.guard import PrivateAddress
from agentlog.outbound.http import Http
from agentlog.proxies import Proxies
from tests.outbound.test_guard import PUBLIC
from tests.support.partner import basic
from tests.support.programs import need
from tests.support.servers import agentlog, offering

NAMES = {"proxy.test": "127.0.0.1", "public.test": PUBLIC, "private.test": "10.1.2.3", "near.test": "127.0.0.1"}


class Names(AbstractResolver):
    async def resolve(self, host, port=0, family=0):
        if host not in NAMES:
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        answer = {"hostname": host, "host": NAMES[host], "port": port}
        return [answer | {"family": socket.AF_INET, "proto": 0, "flags": 0}]

    async def close(self):
        pass


async def pipe(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
    finally:
        writer.close()


class Proxy:
    """It keeps the head of each request, and refuses every tunnel unless it has a loopback port to lead them to."""

    def __init__(self):
        self.heads, self.port, self.tunnel_port = [], None, None

    async def serve(self, reader, writer):
        self.heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
        if self.tunnel_port:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.tunnel_port)
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer), return_exceptions=True)
            return
        if "Content-Length: " in head:
            await reader.readexactly(int(head.split("Content-Length: ")[1].split()[0]))
        status = b"403 No" if head.startswith("CONNECT") else b"200 OK"
        writer.write(b"HTTP/1.1 %b\r\nConnection: close\r\nContent-Length: 7\r\n\r\nproxied" % status)
        writer.close()


@pytest.fixture
async def proxy(monkeypatch):
    proxy = Proxy()
    async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0) as server:
        proxy.port = server.sockets[0].getsockname()[1]
        monkeypatch.setattr(aiohttp, "ThreadedResolver", Names)
        for variable in ("HTTP_PROXY", "https_proxy"):
            monkeypatch.setenv(variable, f"http://me:hunter2@proxy.test:{proxy.port}")
        yield proxy


async def get(url, trusted, allowed=()):
    http = Http(allowed)
    try:
        async with http.session(trusted).get(url) as response:
            return await response.text()
    finally:
        await http.close()


async def test_agents_and_hubs_go_through_the_proxy_and_loopback_does_not(serve, model, proxy):
    agents = [
        model.agent("near"),
        model.agent("far", base_url="https://model.test/v1", retries=0),
        {"name": "plain", "kind": "http", "url": "http://agent.test/ask"},
        {"name": "secure", "kind": "http", "url": "https://agent.test/ask"},
        model.agent("handy", skills=["desk"]),
    ]
    skills = [{"id": "desk", "published": True, "tools": [{"hub": "pos", "name": "look"}]}]
    server = await serve(offering(*agents, hubs=[{"id": "pos", "url": "https://hub.test/mcp"}], skills=skills))
    partner = await server.partner()
    results = {agent["name"]: await partner.call(agent["name"]) for agent in agents}
    assert (results["near"]["answer"], results["plain"]["answer"]) == ("re: hello", "proxied")
    assert results["secure"]["errorCode"] == "EXECUTION_FAILED"  # a refused tunnel sent nothing, so no doubt is left
    assert "the proxy answered HTTP 403" in (await server.record(results["far"]["runId"])).ended.payload["detail"]
    tunnels = {f"CONNECT {name}.test:443" for name in ("model", "agent", "hub")}
    assert {head.partition(" HTTP/")[0] for head in proxy.heads} == {"POST http://agent.test/ask", *tunnels}
    assert all("Proxy-Authorization: Basic bWU6aHVudGVyMg==" in head for head in proxy.heads)


@pytest.mark.parametrize(
    "url", ["http://private.test", "https://private.test", "http://10.1.2.3", "http://proxy.test:{}"]
)
@pytest.mark.parametrize("no_proxy", ["", "proxy.test"])
async def test_the_guard_holds_behind_a_proxy(proxy, monkeypatch, url, no_proxy):
    monkeypatch.setenv("NO_PROXY", no_proxy)
    with pytest.raises(PrivateAddress):
        await get(url.format(proxy.port), trusted=False)
    assert not proxy.heads


async def test_the_proxy_is_given_the_address_that_was_checked(proxy):
    assert await get("http://public.test/a?b", trusted=False) == "proxied"
    assert proxy.heads[0].startswith(f"GET http://{PUBLIC}/a?b ") and "Host: public.test\r\n" in proxy.heads[0]


async def test_a_name_that_only_the_proxy_knows_must_be_allowed(proxy):
    with pytest.raises(aiohttp.ClientConnectorError, match="allowed_private_hosts"):
        await get("http://inner.test", trusted=False)
    assert not proxy.heads
    assert await get("http://inner.test", trusted=False, allowed=["inner.test"]) == "proxied"


async def test_no_proxy_sends_a_call_directly(proxy, model, monkeypatch):
    monkeypatch.setenv("no_proxy", "near.test")
    assert "404" in await get(URL(model.url).with_host("near.test"), trusted=True)
    assert not proxy.heads


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        *(("", host, True) for host in ("localhost", "a.localhost", "127.8.8.8", "[::1]:8000")),
        *((entry, "a.corp.test", True) for entry in ("corp.test", "x, .CORP.test", "*.corp.test", "*")),
        ("corp.test", "notcorp.test", False),
        ("corp.test:443", "corp.test", True),
        ("corp.test:8443", "corp.test", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "172.16.0.1", False),
    ],
)
def test_what_no_proxy_names(monkeypatch, no_proxy, host, direct):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert Proxies().for_url(URL(f"https://{host}")) == (None if direct else URL("http://proxy.test:3128"))


def test_a_proxy_that_cannot_be_used_is_refused_without_its_password(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5://me:hunter2@proxy.test")
    with pytest.raises(UserError, match=r"^HTTPS_PROXY must be an http:// or https:// address[^@]*$"):
        Proxies()


@pytest.fixture
async def behind_tls(proxy, aiohttp_server, tmp_path):
    """Leads the tunnels to `public.test`. Gives a context that trusts it, and the headers of each request to it."""
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out certificate"
    name = "subjectAltName=DNS:public.test"
    subprocess.run([need("openssl"), *request.split(), "-addext", name], cwd=tmp_path, check=True, capture_output=True)
    tls, app, seen = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), web.Application(), []
    tls.load_cert_chain(tmp_path / "certificate", tmp_path / "key")

    async def answer(request):
        seen.append(request.headers)
        return web.json_response({"result": {"tools": []}}, headers={"Connection": "close"})

    app.router.add_route("*", "/{path:.*}", answer)
    proxy.tunnel_port = (await aiohttp_server(app, ssl=tls)).port
    return ssl.create_default_context(cafile=tmp_path / "certificate"), seen


@pytest.mark.parametrize("trusted", [True, False])
async def test_a_tunnel_checks_the_certificate_and_shows_each_end_only_its_own_secret(proxy, behind_tls, trusted):
    (tls, seen), http = behind_tls, Http(())
    try:
        async with http.session(trusted).get("https://public.test", headers={"Authorization": "key"}, ssl=tls) as reply:
            assert await reply.json() == {"result": {"tools": []}}
        with pytest.raises(aiohttp.ClientConnectorCertificateError):
            await http.session(trusted).get("https://public.test")
    finally:
        await http.close()
    assert [(headers["Authorization"], headers.get("Proxy-Authorization")) for headers in seen] == [("key", None)]
    assert proxy.heads[0].startswith("CONNECT public.test:443") and "key" not in proxy.heads[0]


async def test_the_partner_client_uses_the_proxy_and_keeps_its_secret_from_it(proxy, behind_tls, monkeypatch):
    tls, seen = behind_tls
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.port}")
    async with Client("https://public.test/openapi/v2/agents/mcp", "app", "secret", tls=tls, patience=0) as client:
        assert await client.agents() == []
    assert seen[0]["Authorization"] == basic("app", "secret") and "Authorization" not in "".join(proxy.heads)
    monkeypatch.setenv("https_proxy", "socks5://proxy.test")
    with pytest.raises(ValueError, match="HTTPS_PROXY"):
        Client("https://public.test", "app", "secret")
    async with Client(f"http://127.0.0.1:{proxy.port}", "app", "secret"):  # loopback needs no proxy
        pass


async def test_a_command_with_a_url_uses_the_proxy_and_keeps_its_token_from_it(proxy):
    env = {"https_proxy": f"http://me:hunter2@127.0.0.1:{proxy.port}"}
    status, _, errors = await agentlog("approvals", "--url", "https://public.test", "--token", "its-token", env=env)
    assert status == 2 and "the proxy answered HTTP 403" in errors and "hunter2" not in errors
    assert proxy.heads[0].startswith("CONNECT public.test:443") and "its-token" not in proxy.heads[0]


async def test_the_partner_client_reports_a_refused_tunnel_without_the_password(proxy, monkeypatch):
    monkeypatch.setenv("https_proxy", f"http://me:hunter2@127.0.0.1:{proxy.port}")
    async with Client("https://public.test", "app", "secret", patience=0.1) as client:
        with pytest.raises(Unreachable, match=r"^gave up: the proxy answered HTTP 403$"):
            await client.agents()
