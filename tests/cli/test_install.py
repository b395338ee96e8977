"""The package, installed the way users install it."""

import asyncio
import base64
import re
import site
import subprocess
import sys
import venv

import pytest

from tests.support.partner import Partner
from tests.support.programs import need
from tests.support.servers import ROOT, environment


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_an_installed_agentlog_serves_the_demo_from_any_folder(source, tmp_path, http):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        (target,) = tmp_path.glob("*.whl")
    else:
        need("git")
        if not (ROOT / ".git").exists():
            pytest.skip("this is not a git checkout")
        target = f"git+{ROOT.as_uri()}"
    prefix = tmp_path / "env"
    venv.create(prefix)
    subprocess.run([*pip, "--python", prefix / "bin/python", "install", "--no-deps", target], check=True)
    # It borrows the dependencies from here. A folder named in a .pth file does not bring its editable installs along.
    (next(prefix.glob("lib/*/site-packages")) / "dependencies.pth").write_text(site.getsitepackages()[0])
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
        async with http.get(f"{url}/console") as page:
            assert page.status == 200
    finally:
        server.terminate()
        await server.communicate()
    assert (tmp_path / "agentlog-data/events.db").exists()
