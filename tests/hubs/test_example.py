"""tools/example, as a new user runs it."""

import asyncio
import sys

from tests.support.servers import environment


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
