"""Whatever the parsers are fed, they answer with a value or with their own error."""

from contextlib import suppress

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentlog.catalog.config import parse_config
from agentlog.catalog.problems import Invalid
from agentlog.errors import Refused
from agentlog.event_stream import EventStreamParser
from agentlog.log.keys import Keys
from agentlog.outbound.calls import CallFailed
from agentlog.outbound.chat_completions import Decoder
from agentlog.web.mcp.cursors import Cursor, Cursors, read_cursor
from tests.support.mutations import mutants
from tests.support.partner import tool
from tests.support.servers import offering

KEYS = Keys(bytes(32))
IDS = st.integers(-(2**63), 2**63) | st.text(max_size=60)


@given(st.integers(0, 2**40), IDS, st.none() | IDS, st.data())
def test_a_cursor_reads_back_exactly_and_no_edit_of_it_reads_at_all(seq, rpc_id, token, data):
    cursor = Cursor("a" * 32, seq, rpc_id, token)
    text = Cursors(KEYS, "app", cursor).at(seq).decode()
    assert read_cursor(KEYS, "app", text) == cursor
    at = data.draw(st.integers(0, len(text) - 1))
    edited = text[:at] + data.draw(st.text(max_size=2).filter(lambda new: new != text[at])) + text[at + 1 :]
    with pytest.raises(Refused):
        read_cursor(KEYS, "app", edited)


FIELDS = [b"data:", b"data: x", b"data: x\n\n", b"event: e\n", b"event: \n", b"id: 1", b"retry: 5", b":"]
PIECES = st.sampled_from([*FIELDS, b"\n", b"\n\n", b"\r", b"\r\n", b"\xe2\x80\xa8"])


@settings(max_examples=300)
@given(st.lists(PIECES | st.binary(max_size=3)).map(b"".join), st.lists(st.integers(0, 80)))
def test_an_event_stream_reads_the_same_however_it_is_cut(wire, cuts):
    parser, bounds = EventStreamParser(10_000), [0, *sorted(cuts), None]
    in_pieces = [event for n in range(len(cuts) + 1) for event in parser.feed(wire[bounds[n] : bounds[n + 1]])]
    assert in_pieces == EventStreamParser(10_000).feed(wire)
    parser = EventStreamParser(10_000)  # single bytes never take the shortcut for plain events
    assert in_pieces == [event for byte in wire for event in parser.feed(bytes([byte]))]


class Deaf:
    def text(self, fragment):
        assert isinstance(fragment, str)

    unseen = text


def test_any_chunks_make_a_reply_that_can_be_recorded_or_a_failed_call():
    call = {"index": 0, "id": "c", "function": {"name": "f", "arguments": "{}"}}
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "delta": {"content": "a", "reasoning_content": "", "tool_calls": [call]},
    }
    replies = 0
    for chunk in mutants({"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}, 3000):
        decoder = Decoder(Deaf())
        with suppress(CallFailed):
            decoder.feed(b"data: %b\n\n" % orjson.dumps(chunk) * 2)
            reply = decoder.end()
            assert isinstance(reply.message.text, str)
            replies += bool(orjson.dumps([reply.message.reply_data(), reply.usage]))
    assert 100 < replies < 3000


def test_any_config_loads_or_is_refused_in_words():
    model = {"name": "m", "kind": "openai", "base_url": "http://localhost", "price": {"input": 1, "output": 1}}
    config = offering(
        {"name": "f", "kind": "fallback", "backends": [model]},
        {"name": "c", "kind": "cli", "command": "x", "encoding": "gbk"},
        teams=[{"name": "t", "agents": ["f", "c"], "judge": "f", "budget": {"max_calls": 1}}],
        hubs=[{"id": "h", "url": "http://localhost"}],
        skills=[{"id": "s", "tools": [{"hub": "h", "name": "t"}]}],
        server={"allowed_origins": ["https://example.com"]},
    )
    refused = 0
    for mutant in mutants(config, 1500):
        try:
            parse_config(mutant)
        except Invalid as error:
            refused += bool(str(error))
    assert 100 < refused < 1500


@pytest.mark.parametrize("path", ["/openapi/v1/agents/mcp", "/openapi/v2/agents/mcp"])
async def test_no_json_rpc_message_gets_a_server_error(serve, path):
    partner = await (await serve(offering())).partner(protocol="2025-03-26", path=path)
    arguments = {"requestId": "r", "message": "m", "conversationId": ""}
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    call = {"name": tool("echo"), "arguments": arguments, "_meta": {"progressToken": 1}}
    modern = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": tool("echo")}
    seeds = [
        (partner.message("tools/call", call), {}),
        (partner.message("tools/call", call | {"_meta": meta}), modern),
        (partner.message("initialize", {"protocolVersion": "2025-11-25"}), {}),
        (
            [
                partner.message("tools/call", call),
                {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}},
            ],
            {},
        ),
    ]
    statuses = set()
    for seed, headers in seeds:
        for message in mutants(seed, 200):
            async with partner.request(
                "POST", headers | {"Content-Type": "application/json"}, data=orjson.dumps(message)
            ) as response:
                await response.read()
                assert response.status < 500, message
                statuses.add(response.status)
    assert {200, 400} <= statuses
