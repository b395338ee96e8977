"""The README's example and the walk-throughs in the docs, command by command."""

import asyncio
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from subprocess import PIPE

import pytest

from agentlog.audit import checkpoints
from tests.clients.pages import page
from tests.support.programs import need
from tests.support.servers import ROOT, environment, free_port
from tests.support.walk import walk_through

pytestmark = pytest.mark.sqlite_only

TUTORIAL_URL = "http://127.0.0.1:8001/v1"
TUTORIAL_ANSWERS = HELLO, PAID, REFUNDED = (
    "Hello! How can I help?",
    "Order 1042 is paid.",
    "I have refunded order 1042.",
)


@pytest.mark.slow
async def test_the_readmes_agent_is_killed_and_refunds_once(tmp_path):
    readme, example, port = (ROOT / "README.md").read_text(), "docs/examples/refunds", free_port()
    assert f"```python\n{(ROOT / example / 'refunds.py').read_text()}```" in readme
    (script,) = [block for block in re.findall(r"```sh\n(.*?)```", readme, re.S) if "kill -9" in block]
    shutil.copytree(ROOT / example, example, ignore=shutil.ignore_patterns("agentlog-data"))
    command = tmp_path / "agentlog"  # this checkout's, which serves on a free port
    command.write_text(
        f'#!/bin/sh\n[ "$1" = serve ] && set -- "$@" --port {port}\nexec "{sys.executable}" -m agentlog "$@"\n'
    )
    command.chmod(0o700)
    env = environment(PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    shell = await asyncio.create_subprocess_exec(
        need("bash"), "-c", script.replace(":8000", f":{port}"), env=env, stdout=PIPE, start_new_session=True
    )
    try:
        out = (await shell.stdout.read()).decode()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        await shell.wait()
    said = re.findall(r"is listening|Paying back order 1042|Order 1042 is refunded", out)
    assert said == ["is listening", "Paying back order 1042", "is listening", "Order 1042 is refunded"], out


async def test_the_tutorial(providers):
    from tests.support.streams import Says  # the providers' packages take seconds to import

    find, refund = (Says(calls=[(tool, {"order": "1042"})]) for tool in ("find_order", "refund_order"))
    providers.script += [Says(HELLO), find, Says(PAID), refund, Says(REFUNDED)]
    assert await walk_through(page("tutorial.md").replace(TUTORIAL_URL, providers.url)) > 15
    results = [message["content"] for body in providers.requests for message in body["messages"][3:]]
    assert results == ["Order 1042 is paid. It cost 25 euros.", "Order 1042 is refunded."]
    assert len(providers.requests) == 5


@pytest.mark.skipif(not os.environ.get("REAL_TOOL_MODEL"), reason="REAL_TOOL_MODEL is not set")
async def test_the_tutorial_with_a_real_model():
    text = page("tutorial.md").replace(TUTORIAL_URL, os.environ["REAL_MODEL_URL"])
    for answer in TUTORIAL_ANSWERS:
        text = text.replace(f"\n{answer}\n", "\n...\n")
    assert await walk_through(text.replace("your-model", os.environ["REAL_TOOL_MODEL"])) > 15


async def test_debugging_a_bad_answer():
    assert await walk_through(page("debugging.md")) > 10


async def test_answering_an_auditor(serve, monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL", 0.05)
    await serve(demo=True)
    assert await walk_through(page("audit.md")) > 10
