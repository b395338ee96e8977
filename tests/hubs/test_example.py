"""tools/example, as a new user runs it."""

import asyncio
import sys

from tests.support.servers import environment, free_port


async def test_the_example_refunds_an_order_with_no_key_and_leaves_nothing_behind(tmp_path):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "tools.orders", stdout=pipe, stderr=pipe, env=environment(COLUMNS="200"), cwd=tmp_path
    )
    out, errors = await process.communicate()
    assert process.returncode == 0, errors
    assert b"Refunded 59.50 for order 1002 (kettle)." in out
    assert b"refund_order, writes" in out
    assert list(tmp_path.iterdir()) == []


async def test_the_hub_alone_takes_a_port(http):
    port = free_port()
    command = [sys.executable, "-m", "tools.orders", "--hub-only", "--port", str(port)]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE, env=environment())
    try:
        assert f"127.0.0.1:{port}/mcp" in (await process.stdout.readline()).decode()
        async with http.get(f"http://127.0.0.1:{port}/v1/chat/completions") as response:
            assert response.status == 405
    finally:
        process.kill()
        await process.communicate()
