"""`agentlog call`."""

import asyncio
import os
import pty
import signal

import orjson
import pytest

from tests.clients.drivers import APP, SECRET
from tests.support.servers import agentlog, free_port, launch, offering
from tests.support.waiting import until

CREDENTIALS = "--app", APP, "--secret", SECRET


async def started(server, stdout, *flags):
    return await launch("call", "bot", "hi", "--url", server.url, *CREDENTIALS, *flags, stdout=stdout)


async def test_beside_a_demo_server_it_needs_no_flags_and_text_stays_text(serve):
    server = await serve(demo=True)
    status, output, notes = await server.command("call", "alpha", "-", stdin="你好\x1b[2J".encode())
    assert (status, output) == (0, "alpha received: 你好\\u001b[2J\n")
    assert (await server.runs())[0].id in notes


async def test_an_error_result_is_status_1_and_can_be_had_as_json(serve):
    server = await serve(offering())
    status, output, notes = await server.command("call", "nobody", "hi", "--json", *CREDENTIALS)
    assert (status, orjson.loads(output)["errorCode"]) == (1, "AGENT_NOT_AVAILABLE")
    assert "AGENT_NOT_AVAILABLE" in notes


async def test_an_unreachable_server_is_status_1_with_the_way_to_retry():
    url = f"http://127.0.0.1:{free_port()}"
    status, _, notes = await agentlog(
        "call", "a", "b", "--url", url, "--patience", 0, "--request-id", "r1", *CREDENTIALS
    )
    assert status == 1
    assert "--request-id r1" in notes


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--app", APP, "--secret", "wrong"], "INVALID_CREDENTIALS"),
        ([], "no demo app"),
        (["--app", APP], "AGENTLOG_APP_SECRET"),
        (["--url", "127.0.0.1:1", *CREDENTIALS], "must begin with http"),
        (["--receipt", "/no/such/folder/receipt.json", *CREDENTIALS], "is not a folder"),
        (["--request-id", "", *CREDENTIALS], "--request-id is empty"),
    ],
)
async def test_wrong_use_is_status_2_and_starts_nothing(serve, flags, complaint):
    server = await serve(offering())
    status, output, notes = await server.command("call", "echo", "hi", *flags)
    assert (status, output, await server.runs()) == (2, "", [])
    assert complaint in notes


async def test_an_interrupt_cancels_the_run(serve, model):
    server = await serve(offering(model.agent()))
    model.hold()
    process = await started(server, -1)
    await until(lambda: model.open)
    process.send_signal(signal.SIGINT)
    _, notes = await process.communicate()
    assert (process.returncode, [run.status for run in await server.runs()]) == (1, ["cancelled"])
    assert b"EXECUTION_CANCELLED" in notes


async def test_a_terminal_gets_the_answer_as_it_comes_and_only_once(serve, model):
    server, release, (screen, terminal) = await serve(offering(model.agent())), model.hold(), pty.openpty()
    process = await started(server, terminal)
    assert await asyncio.to_thread(os.read, screen, 100) == b"Hel"
    release.set()
    await process.communicate()
    assert os.read(screen, 100) == b"lo\r\n"
    os.close(screen)
    os.close(terminal)
