"""Clients that are slow, deaf or greedy."""

import asyncio
import socket
import sys

import orjson
import pytest

from agentlog import limits
from agentlog.redaction import conceal, redact
from tests.support.model import says
from tests.support.partner import PATH, tool
from tests.support.servers import offering
from tests.support.waiting import until


def port_of(server):
    return int(server.url.rpartition(":")[2])


def head(partner, length):
    headers = partner.headers | {"Host": "localhost", "Content-Type": "application/json", "Content-Length": length}
    lines = [f"POST {PATH} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode()


async def test_slow_senders_are_dropped(serve, monkeypatch):
    monkeypatch.setattr(limits, "IDLE_CONNECTION_SECONDS", 0.5)
    server = await serve(offering())
    partner = await server.partner()
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.2)
    for sent, answer in [(b"", b""), (head(partner, 9)[:40], b""), (head(partner, 9) + b"{", b"HTTP/1.1 408")]:
        reader, writer = await asyncio.open_connection("127.0.0.1", port_of(server))
        writer.write(sent)
        assert (await asyncio.wait_for(reader.read(12), 10)) == answer
        writer.close()


@pytest.mark.skipif(sys.platform != "linux", reason="it is the Linux kernel that drops them")
@pytest.mark.parametrize("accept", ["application/json", "application/json, text/event-stream"])
async def test_a_reader_that_takes_nothing_is_dropped_and_its_run_is_not(serve, model, monkeypatch, accept):
    monkeypatch.setattr(limits, "STALLED_READER_SECONDS", 1)
    server = await serve(offering(model.agent()))
    partner, model.default = await server.partner(), "汉" * 3_000_000
    partner.headers["Accept"] = accept
    call = {"name": tool("bot"), "arguments": {"requestId": "r", "message": "hi"}, "_meta": {"progressToken": 1}}
    body = orjson.dumps(partner.message("tools/call", call))

    def connected():
        local = f"0100007F:{port_of(server):04X} 0100007F:{deaf.getsockname()[1]:04X}"
        with open("/proc/net/tcp") as table:
            return local in table.read()

    with socket.socket() as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.connect(("127.0.0.1", port_of(server)))
        deaf.sendall(head(partner, len(body)) + body)
        await until(connected, every=0.1)  # the table is long, and slow to read
        await until(lambda: not connected() and not server.service.streams.listeners, every=0.25)
    assert [run.status for run in await server.runs()] == ["completed"]


async def test_queued_turns_and_live_runs_are_limited(serve, model, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_TURNS", 2)
    monkeypatch.setattr(limits, "LIVE_RUNS", 3)
    partner, release = await (await serve(offering(model.agent()))).partner(), asyncio.Event()
    same = {"conversationId": (await partner.call("bot"))["conversationId"]}
    model.default = [release, *says("done")]
    statuses = []
    for arguments in (same, same, same, {}, {}):
        async with partner.start("bot", **arguments) as response:
            statuses.append(response.status)
    assert statuses == [200, 200, 429, 200, 503]


async def test_a_model_that_never_stops_talking_is_cut_off(serve, model):
    server = await serve(offering(model.agent()))
    model.script = [["x" * limits.MIB] * 64]
    result = await (await server.partner()).call("bot")
    assert "output is longer than" in (await server.record(result["runId"])).ended.payload["detail"]
    assert len(model.requests) == 1


async def test_malformed_http_gets_400_and_leaves_nothing_in_the_log(spawn):
    server = await spawn(offering())
    for sent in (
        b"GET / HTTP/1.1\r\nHost: a\r\nAuthorization: x\0\r\n\r\n",
        b"\x16\x03\x01\r\n\r\n",
        b"GET /" + b"x" * 9999,
    ):
        reader, writer = await asyncio.open_connection("127.0.0.1", port_of(server))
        writer.write(sent)
        assert b" 400 " in await reader.readline()
        writer.close()
    assert server.log_file.read_text() == ""


def test_a_secret_is_redacted_also_as_servers_quote_it():
    conceal("a/key+of/mine")
    assert redact(r"a/key+of/mine a\/key+of\/mine a%2Fkey%2Bof%2Fmine") == "[redacted] [redacted] [redacted]"
