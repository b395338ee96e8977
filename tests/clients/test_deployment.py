"""docs/deployment.md, with a real nginx and TLS."""

import asyncio
import re
import shlex
import signal
import socket
import ssl
import subprocess
from contextlib import asynccontextmanager

import aiohttp
import pytest

from agentlog.client import Client, Rejected
from agentlog.protocol import V1_PATH, V2_PATH
from tests.clients.drivers import APP, SECRET
from tests.clients.pages import adapted, examples
from tests.support.model import says
from tests.support.partner import Partner, frame_where, frames, result_of
from tests.support.programs import need
from tests.support.servers import agentlog, environment, free_port, offering
from tests.support.waiting import until

PAGE = "deployment.md"
READ_TIMEOUT = 1.5


@pytest.fixture
def tls(tmp_path):
    """Makes a certificate for loopback, and returns a context that trusts it."""
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout privkey.pem -out fullchain.pem"
    subprocess.run([need("openssl"), *options.split(), *files.split()], cwd=tmp_path, check=True, capture_output=True)
    return ssl.create_default_context(cafile=tmp_path / "fullchain.pem")


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@asynccontextmanager
async def nginx(server, folder, tls):
    """Yields its address, and an HTTP client that trusts it."""
    port, (documented,) = free_port(), examples(PAGE, "nginx")
    changes = {
        "127.0.0.1:8000": server.url.removeprefix("http://"),
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/agentlog/tls": folder,
        "/var/log/nginx": folder,
        "proxy_read_timeout 600s": f"proxy_read_timeout {READ_TIMEOUT * 1000:.0f}ms",
    }
    scratch = "".join(
        f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    outside = f"daemon off; master_process off; pid {folder}/pid; events {{}}"
    (folder / "nginx.conf").write_text(f"{outside} http {{ {scratch} {adapted(documented, changes)} }}")
    program = need("nginx", environment()["PATH"] + ":/usr/sbin")
    process = await asyncio.create_subprocess_exec(program, "-e", "stderr", "-c", folder / "nginx.conf")
    try:
        await until(lambda: accepts(port))
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls)) as http:
            yield f"https://127.0.0.1:{port}", http
    finally:
        process.kill()
        await process.wait()


async def test_progress_is_not_buffered_and_silence_outlasts_the_read_timeout(serve, model, tmp_path, tls):
    server, heard = await serve(offering(model.agent(), server={"heartbeat_seconds": 0.2})), asyncio.Event()
    model.script.append(["Hel", heard, 2 * READ_TIMEOUT, *says("lo")])
    async with nginx(server, tmp_path, tls) as (url, http):
        partner = await Partner(http, url).initialize()
        async with partner.start("bot", token=1) as response:
            async with asyncio.timeout(20):
                await frame_where(response, lambda frame: "Hel" in (frame.data or ""))
            heard.set()
            assert (await result_of(response))["structuredContent"]["answer"] == "Hello"


async def test_without_heartbeats_nginx_cuts_the_stream_and_the_client_gets_over_it(serve, model, tmp_path, tls):
    server, release = await serve(offering(model.agent(), server={"heartbeat_seconds": 600})), model.hold()
    async with nginx(server, tmp_path, tls) as (url, http):
        retries, partner = [], await Partner(http, url).initialize()
        async with (
            Client(url + V1_PATH, APP, SECRET, tls=tls, on_retry=lambda *_: retries.append(1)) as first,
            Client(url + V2_PATH, APP, SECRET, tls=tls, on_retry=lambda *_: retries.append(2)) as second,
            partner.start("bot", "hi", "r1") as response,
        ):
            calls = asyncio.gather(*(client.call("bot", "hi", request_id="r1") for client in (first, second)))
            with pytest.raises(aiohttp.ClientPayloadError):
                await frames(response)
            await until(lambda: set(retries) == {1, 2})
            release.set()
            assert [result.answer for result in await calls] == ["Hello", "Hello"]
    assert len(model.requests) == 1


async def test_nginx_passes_errors_on_and_lets_nobody_into_open_mode(serve, tmp_path, tls, http):
    server = await serve(demo=True)
    async with nginx(server, tmp_path, tls) as (url, proxied):
        async with http.get(f"{server.url}/agents") as near, proxied.get(f"{url}/agents?ticket=private") as far:
            assert (near.status, far.status) == (200, 401)
        async with Partner(proxied, url).post({}) as response:
            assert (await response.json())["code"] == "INVALID_CREDENTIALS"
    log = (tmp_path / "agentlog.log").read_text()
    assert "/agents 401" in log
    assert "private" not in log


async def test_the_server_ends_tls_itself_and_the_client_checks_the_certificate(serve, tmp_path, tls):
    server = await serve(offering(), tls_cert=tmp_path / "fullchain.pem", tls_key=tmp_path / "privkey.pem")
    flags = "--url", server.url, "--app", APP, "--secret", SECRET, "--ca-file", tmp_path / "fullchain.pem"
    assert (await agentlog("call", "echo", "hi", *flags))[:2] == (0, "echo echo: hi\n")
    async with Client(server.url, APP, SECRET) as distrustful:
        with pytest.raises(Rejected, match="TLS_FAILED"):
            await distrustful.agents()


async def test_the_units_command_serves_with_the_documented_key_and_stops_cleanly(spawn, tmp_path):
    (unit,), (config,) = examples(PAGE, "ini"), examples(PAGE, "yaml")
    (tmp_path / "config.yaml").write_text(config)
    _, command, *flags = shlex.split(adapted(re.search("ExecStart=(.*)", unit)[1], {"/etc/agentlog": tmp_path}))
    key = subprocess.check_output(f"{need('openssl')} rand -base64 32 | tr '+/' '-_'", shell=True, text=True)
    server = await spawn(None, *flags, env={"AGENTLOG_KEY": key})  # its own port and folder come later, and win
    assert (command, await server.stop(signal.SIGTERM)) == ("serve", 0)
