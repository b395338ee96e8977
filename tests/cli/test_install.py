"""The package, installed the way users install it, in an environment that has only what it declares."""

import asyncio
import base64
import os
import re
import subprocess
import sys
import venv

import pytest

from tests.support.partner import Partner
from tests.support.programs import need
from tests.support.servers import ROOT, environment

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PIP_ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}  # with pip's proxy
# A user's project. Its package is named `app`, as so many are.
PROJECT = {
    "app/__init__.py": 'GREETING = "from my own app"',
    "app/partner.py": """
import asyncio, sys
from agentlog.client import Client
from app import GREETING

async def main():
    async with Client(*sys.argv[1:]) as client:
        print((await client.call("alpha", GREETING)).answer)

asyncio.run(main())
""",
    "app/shop.py": '''
async def refund(order: str) -> str:
    """Pay an order back."""
    return f"refunded {order}"

async def handle(run):
    return "Done: " + await run.tool("refund", order=run.message)
''',
    "shop.yaml": """
agents: [{name: clerk, kind: python, function: "app.shop:handle", skills: [refunds]}]
skills: [{id: refunds, published: true, tools: [{function: "app.shop:refund", risk: write}]}]
companies: [{id: shop, agents: [clerk]}]
apps: [{id: till, company: shop, secret: the-secret-of-the-till}]
""",
}


def pip(*arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments],
        check=True,
        env=PIP_ENVIRONMENT,
    )


def users_environment():
    """With bytecode written as modules are imported, which is quicker than letting pip compile them all."""
    return environment(PYTHONPATH="", PYTHONDONTWRITEBYTECODE="")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    venv.create(folder := tmp_path_factory.mktemp("environment"), symlinks=True)
    return folder


@pytest.fixture(params=["wheel", "git"])
def programs(request, prefix, tmp_path):
    """The folder of programs of a new install. Only the dependencies stay from one install to the next."""
    if request.param == "wheel":
        pip("wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        (target,) = tmp_path.glob("*.whl")
    else:
        need("git")
        if not (ROOT / ".git").exists():
            pytest.skip("this is not a git checkout")
        target = f"git+{ROOT.as_uri()}"
    pip("--python", prefix / "bin/python", "install", "--no-compile", target)
    yield prefix / "bin"
    pip("--python", prefix / "bin/python", "uninstall", "--yes", "agentlog")


async def output_of(*command, cwd):
    return (await asyncio.to_thread(subprocess.check_output, command, cwd=cwd, env=users_environment())).decode()


async def test_once_installed_it_runs_a_python_agent_and_serves_the_demo_to_its_client(programs, tmp_path, http):
    project, elsewhere, agentlog = tmp_path / "project", tmp_path / "elsewhere", programs / "agentlog"
    elsewhere.mkdir()
    (project / "app").mkdir(parents=True)
    for name, text in PROJECT.items():
        (project / name).write_text(text)
    (files,) = programs.parent.glob("lib/*/site-packages/agentlog-*/RECORD")
    assert {re.match(r"\w*", line)[0] for line in files.read_text().splitlines()} == {"agentlog", ""}  # "" is bin/

    flags = "--config", project / "shop.yaml", "--app", "till", "--quiet"
    assert await output_of(agentlog, "run", "1042", *flags, cwd=elsewhere) == "Done: refunded 1042\n"
    assert "1042" in await output_of(agentlog, "runs", "--tool", "refund", cwd=elsewhere)

    server = await asyncio.create_subprocess_exec(
        *(agentlog, "serve", "--demo", "--port", "0"), cwd=tmp_path, env=users_environment(), stdout=subprocess.PIPE
    )
    try:
        greeting = (await server.stdout.readuntil(b"is listening on ")).decode()
        url = (await server.stdout.readline()).decode().strip()
        app, secret = base64.b64decode(re.search(r'Basic ([^"]+)', greeting)[1]).decode().split(":")
        partner = await Partner(http, url, app, secret).initialize()
        assert (await partner.call("alpha", "hi"))["answer"] == "alpha received: hi"
        printed = await output_of(programs / "python", "-m", "app.partner", url, app, secret, cwd=project)
        assert printed == "alpha received: from my own app\n"
        async with http.get(f"{url}/console") as page:
            assert page.status == 200
    finally:
        server.terminate()
        await server.communicate()
    assert (tmp_path / "agentlog-data/events.db").exists()
