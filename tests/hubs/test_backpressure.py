"""A hub that sends faster than it is read, or that reads nothing, fills no memory."""

import asyncio
import sys

import pytest
import uvloop
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCRequest, JSONRPCResponse

from agentlog import limits
from agentlog.catalog.entries import Hub
from agentlog.hubs.program import Program
from agentlog.hubs.streams import Outbox

NOTIFIES = """
import json
for n in range(2000):
    print(json.dumps({"jsonrpc": "2.0", "method": str(n), "params": {"text": "x" * 5000}}))
"""
COUNTS_ITS_INPUT_WHEN_TOLD = """
import json, os, time
while not os.path.exists("go"):
    time.sleep(0.01)
replies = sum(1 for _ in iter(lambda: "result" in input(), False))
print(json.dumps({"jsonrpc": "2.0", "method": str(replies)}))
"""
REPLY = SessionMessage(JSONRPCResponse(jsonrpc="2.0", id="x" * 10_000, result={}))
REQUEST = SessionMessage(JSONRPCRequest(jsonrpc="2.0", id=1, method="ping"))
on_both_loops = pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])


def running(source, folder):
    hub = Hub(id="chatty", command=sys.executable, args=["-Sc", source], cwd=str(folder))
    return Program(hub, {}, lambda: None).running()


@on_both_loops
def test_a_program_waits_for_its_messages_to_be_taken_and_none_is_lost_when_it_exits(run, tmp_path):
    async def take_slowly():
        taken, most_waiting = [], 0
        async with running(NOTIFIES, tmp_path) as (inbox, _):
            async for item in inbox:
                taken.append(int(item.message.method))
                most_waiting = max(most_waiting, inbox.statistics().current_buffer_used)
                await asyncio.sleep(0.05 if len(taken) < 5 else 0)
        return taken, most_waiting

    taken, most_waiting = run(take_slowly())
    assert taken == list(range(2000)) and most_waiting < 500


@on_both_loops
def test_replies_that_a_program_does_not_read_are_dropped_and_requests_are_not(run, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "HUB_RESPONSE_BYTES", 100_000)

    async def replies_that_arrive():
        async with running(COUNTS_ITS_INPUT_WHEN_TOLD, tmp_path) as (inbox, outbox):
            for message in [*[REPLY] * 1000, REQUEST]:
                await outbox.send(message)
            (tmp_path / "go").touch()
            return int((await inbox.receive()).message.method)

    assert 10 <= run(replies_that_arrive()) < 100


async def test_so_are_replies_that_a_hub_over_http_leaves_waiting():
    written, answered = [], asyncio.Event()

    async def post(message):
        written.append(b"ping" in message)
        await answered.wait()

    outbox = Outbox(post)
    sending = asyncio.gather(*map(outbox.send, [*[REPLY] * 1000, REQUEST]))
    await asyncio.sleep(0)
    answered.set()
    await sending
    await outbox.send(REPLY)
    assert len(written) < 100 and written[-2:] == [True, False]
