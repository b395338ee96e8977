"""What another server sends takes bounded time and memory, however it is shaped."""

import asyncio
import tracemalloc
from contextlib import contextmanager
from time import process_time

import orjson
import pytest
from aiohttp import web

from agentlog import limits
from agentlog.catalog.agents import HttpAgent
from agentlog.catalog.entries import Hub
from agentlog.hubs.grants import Link
from agentlog.hubs.http import HubHttp
from agentlog.hubs.old_transport import old_transport
from agentlog.hubs.results import result_text
from agentlog.outbound.addresses import OpenAddress
from agentlog.outbound.calls import CallFailed
from agentlog.outbound.endpoint import post_message
from agentlog.outbound.http import Http
from agentlog.outbound.protocols import PROTOCOLS
from agentlog.outbound.schemas import tool_schema
from agentlog.redaction import conceal
from tests.support.model import chunk
from tests.support.streams import wire


@contextmanager
def within_seconds(seconds):
    began = process_time()
    yield
    assert process_time() - began < seconds


@pytest.fixture
def agent_reply(http, aiohttp_raw_server):
    async def reply(response):
        async def answer(request):
            return response

        url = str((await aiohttp_raw_server(answer)).make_url("/"))
        return await post_message(http, HttpAgent(name="bot", kind="http", url=url), "Hi", {})

    return reply


async def test_an_agents_reply_is_not_read_with_a_codec_that_takes_quadratic_time(agent_reply):
    response = web.Response(body=b"9" * 200_000, headers={"Content-Type": "text/plain; charset=PunyCode"})
    with within_seconds(2):
        assert (await agent_reply(response)).text == "9" * 200_000


async def test_an_agents_error_is_not_cut_in_the_middle_of_a_secret(agent_reply):
    secret = conceal("hunter2-is-the-password-of-the-till")
    with pytest.raises(CallFailed, match="HTTP 500") as failed:
        await agent_reply(web.Response(status=500, text="." * 480 + secret))
    assert "hunter2" not in str(failed.value)


def test_a_result_with_many_images_is_read_in_linear_time():
    images = [{"type": "image", "data": f"data {n}"} for n in range(30_000)]
    with within_seconds(2):
        text = result_text({"content": images, "structuredContent": {"count": 1, "pages": images}})
    assert '"count":1' in text and "data 7" not in text


async def test_a_hub_on_the_old_transport_is_read_no_faster_than_its_messages_are_taken(aiohttp_raw_server):
    async def flood(request):
        notification = b'data: {"jsonrpc": "2.0", "method": "notifications/message"}\n\n'
        body = b"event: endpoint\ndata: /messages\n\n" + notification * 300
        return web.Response(body=body, content_type="text/event-stream")

    url, pools, waiting = str((await aiohttp_raw_server(flood)).make_url("/")), Http(["127.0.0.1"]), []
    link = Link("app", Hub(id="old", url=url), OpenAddress(url))
    async with old_transport(HubHttp(pools, link), list) as (inbox, _):
        async for _ in inbox:
            waiting.append(inbox.statistics().current_buffer_used)
            await asyncio.sleep(0)
    await pools.close()
    assert len(waiting) == 300 and max(waiting) < 50


@pytest.mark.parametrize("keyword", ["anyOf", "allOf"])
def test_a_schema_whose_branches_share_a_long_definition_does_not_multiply_it(keyword):
    shared = {"required": [f"n{n}" for n in range(1500)]}
    schema = {keyword: [{"$ref": "#/$defs/a"}] * 1500, "$defs": {"a": shared}}
    with within_seconds(2):
        assert len(orjson.dumps(tool_schema(schema))) < 2 * len(orjson.dumps(schema))


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("chat_completions", lambda name: chunk(function_call={"name": name})),
        ("chat_completions", lambda name: chunk(**{name: ""})),
        ("chat_completions", lambda name: chunk(**{name: 1})),
        ("messages", lambda name: {"type": "content_block_start", "index": name, "content_block": {"type": "text"}}),
        (
            "responses",
            lambda name: {"type": "response.output_item.added", "output_index": name, "item": {"phase": "commentary"}},
        ),
    ],
)
def test_names_count_towards_the_limit_of_a_models_output(api, event, monkeypatch):
    monkeypatch.setattr(limits, "OUTPUT_BYTES", 2000)
    with pytest.raises(CallFailed, match="longer than"):
        PROTOCOLS[api].Decoder().feed(wire([event(f"{n:500}") for n in range(5)]))


TEXT_BLOCK = {"type": "content_block_start", "index": 0, "content_block": {"type": "text"}}


@pytest.mark.parametrize(
    ("api", "opening", "empty"),
    [
        ("chat_completions", [], chunk("")),
        ("chat_completions", [], chunk(refusal="", reasoning="")),
        (
            "messages",
            [TEXT_BLOCK],
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": ""}},
        ),
        (
            "messages",
            [TEXT_BLOCK],
            {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": ""}},
        ),
    ],
)
def test_empty_pieces_take_no_memory(api, opening, empty):
    decoder, hundred = PROTOCOLS[api].Decoder(), wire([empty] * 100)
    decoder.feed(wire(opening) + hundred)
    tracemalloc.start()
    try:
        for _ in range(100):
            decoder.feed(hundred)
        assert tracemalloc.get_traced_memory()[0] < 40_000
    finally:
        tracemalloc.stop()


def test_fragments_that_each_might_end_a_long_call_are_not_tried_for_ever():
    def fragment(arguments):
        return chunk(tool_calls=[{"index": 0, "function": {"name": "refund", "arguments": arguments}}])

    stream = wire([fragment('{"note": "' + "a" * 2_000_000), *[fragment("{}")] * 3000])
    with within_seconds(2), pytest.raises(CallFailed, match="not a reply"):
        PROTOCOLS["chat_completions"].Decoder().feed(stream)
