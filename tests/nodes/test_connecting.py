"""PostgreSQL behind a pooler, and by the URLs that hosting providers hand out."""

import asyncio
import os
import subprocess

import pytest

from agentlog.errors import UserError
from agentlog.log.location import Location
from tests.support.programs import need
from tests.support.servers import offering
from tests.support.waiting import until
from tools.postgres import reserve_port


@pytest.fixture
async def pooled_url(postgres, database_url, tmp_path):
    """Through PgBouncer, in session mode. It takes TLS too, with a certificate for localhost in `authority.pem`."""
    program = need("pgbouncer", f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    folder, name = postgres.folder, database_url.rpartition("/")[2]
    key, certificate, settings = (folder / f"{name}.{suffix}" for suffix in ("key", "pem", "ini"))
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    request += f" -addext subjectAltName=DNS:localhost -keyout {key} -out {certificate}"
    subprocess.run([need("openssl"), *request.split()], check=True, capture_output=True)
    key.chmod(0o644)
    (tmp_path / "authority.pem").write_bytes(certificate.read_bytes())
    with reserve_port() as reservation:
        port = reservation.getsockname()[1]
        settings.write_text(
            f"[databases]\n{name} = host=127.0.0.1 port={postgres.port} user=agentlog\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = session\ndefault_pool_size = 30\nclient_tls_sslmode = allow\n"
            f"client_tls_key_file = {key}\nclient_tls_cert_file = {certificate}\n"
        )
        user = ["--user", "postgres"] if os.geteuid() == 0 else []  # it refuses to be root
        with (log := tmp_path / "pgbouncer.log").open("w") as file:
            pooler = await asyncio.create_subprocess_exec(program, *user, settings, stderr=file)
        try:
            await until(lambda: "process up" in log.read_text())
            yield f"postgresql://agentlog@localhost:{port}/{name}"
        finally:
            pooler.kill()
            await pooler.wait()


async def test_nodes_work_through_pgbouncer_with_all_their_settings(serve, pooled_url, tmp_path):
    url = f"{pooled_url}?agentlog.lease_seconds=7&connect_timeout=5&keepalives=1&channel_binding=prefer"
    one, two = [await serve(offering(), location=Location(tmp_path / name, url)) for name in "ab"]
    first = await (await one.partner()).call("echo", "hi", "r1")
    assert await (await two.partner()).call("echo", "hi", "r1") == first
    await one.change("apps", "acme-server", enabled=False)
    await until(lambda: not two.runtime.catalog.apps["acme-server"].enabled)
    names = "agentlog.lease_seconds", "enable_seqscan", "default_transaction_read_only"
    settings = [(await two.engine.store.query("SELECT current_setting(?)", name))[0][0] for name in names]
    assert settings == ["7", "off", "on"]


@pytest.mark.parametrize("query", ["sslrootcert=system", "sslmode=require&channel_binding=require"])
async def test_the_systems_authorities_verify_the_server(pooled_url, tmp_path, monkeypatch, query):
    async def opened(url):
        async with Location(tmp_path / "node", url).open(write=True) as store:
            return await store.settled() == 0

    with pytest.raises(UserError, match="certificate cannot be verified"):
        await opened(f"{pooled_url}?{query}")
    assert await opened(f"{pooled_url}?{query}&sslmode=verify-full&sslrootcert={tmp_path}/authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    assert await opened(f"{pooled_url}?{query}")
    with pytest.raises(UserError, match="certificate cannot be verified"):
        await opened(f"{pooled_url.replace('localhost', '127.0.0.1')}?{query}")
