"""The package, installed the way users install it."""

import asyncio
import base64
import os
import re
import site
import subprocess
import sys
import venv

import pytest

from agentlog import __version__
from tests.support.partner import Partner
from tests.support.programs import need
from tests.support.servers import ROOT, environment

PIP_ENVIRONMENT = dict(os.environ)  # with any proxy that pip needs, which each test is rid of
PARTNER_PROGRAM = """
import asyncio, sys
from agentlog.client import Client
from app import GREETING

async def main():
    async with Client(*sys.argv[1:]) as client:
        print((await client.call("alpha", GREETING)).answer)

asyncio.run(main())
"""


def install(source, tmp_path):
    """Returns the folder of a new environment that has agentlog."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True, env=PIP_ENVIRONMENT)
        (target,) = tmp_path.glob("*.whl")
    else:
        need("git")
        if not (ROOT / ".git").exists():
            pytest.skip("this is not a git checkout")
        target = f"git+{ROOT.as_uri()}"
    prefix = tmp_path / "env"
    venv.create(prefix)
    subprocess.run(
        [*pip, "--python", prefix / "bin/python", "install", "--no-deps", target], check=True, env=PIP_ENVIRONMENT
    )
    # It borrows the dependencies from here. A folder named in a .pth file does not bring its editable installs along.
    (next(prefix.glob("lib/*/site-packages")) / "dependencies.pth").write_text(site.getsitepackages()[0])
    return prefix


async def run_partner_project(prefix, folder, *credentials):
    """Run a project that has its own package named `app`, and return what it prints."""
    (folder / "app").mkdir(parents=True)
    (folder / "app/__init__.py").write_text('GREETING = "from my own app"')
    (folder / "app/main.py").write_text(PARTNER_PROGRAM)
    command = [prefix / "bin/python", "-m", "app.main", *credentials]
    output = await asyncio.to_thread(subprocess.check_output, command, cwd=folder, env=environment(PYTHONPATH=""))
    return output.decode().strip()


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_once_installed_it_serves_the_demo_and_its_client_works_beside_another_app(source, tmp_path, http):
    prefix = install(source, tmp_path)
    installed = {path.name for path in prefix.glob("lib/*/site-packages/*")}
    assert installed == {"agentlog", f"agentlog-{__version__}.dist-info", "dependencies.pth"}
    server = await asyncio.create_subprocess_exec(
        *(prefix / "bin/agentlog", "serve", "--demo", "--port", "0"),
        cwd=tmp_path,
        env=environment(PYTHONPATH=""),
        stdout=subprocess.PIPE,
    )
    try:
        greeting = (await server.stdout.readuntil(b"is listening on ")).decode()
        url = (await server.stdout.readline()).decode().strip()
        app, secret = base64.b64decode(re.search(r'Basic ([^"]+)', greeting)[1]).decode().split(":")
        partner = await Partner(http, url, app, secret).initialize()
        assert (await partner.call("alpha", "hi"))["answer"] == "alpha received: hi"
        printed = await run_partner_project(prefix, tmp_path / "project", url, app, secret)
        assert printed == "alpha received: from my own app"
        async with http.get(f"{url}/console") as page:
            assert page.status == 200
    finally:
        server.terminate()
        await server.communicate()
    assert (tmp_path / "agentlog-data/events.db").exists()
