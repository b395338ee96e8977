"""Chat completions as providers really send them."""

import asyncio
import time

import orjson
import pytest
from aiohttp import web

from agentlog.outbound.calls import CallFailed
from agentlog.outbound.chat_completions import Decoder
from agentlog.outbound.models import complete
from tests.support.model import CUT, DONE, chunk, says
from tests.support.servers import offering
from tests.support.waiting import until

USAGE = {"prompt_tokens": 11, "completion_tokens": 7}


@pytest.fixture
def reply_to(http, model):
    async def reply(*script):
        model.script.append(script[0] if isinstance(script[0], web.Response) else list(script))
        return await complete(
            http,
            f"{model.url}/chat/completions",
            {},
            {"stream": True, "messages": [{"role": "user", "content": "Hi"}]},
            Decoder(),
        )

    return reply


def piece(arguments, name=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


@pytest.mark.parametrize(
    ("fragments", "expected"),
    [
        (
            [piece("", "f", index=0, id="a"), piece('{"x":', index=0, id=None), piece("1}", index=0, id=None)],
            [("a", "f", '{"x":1}')],
        ),
        ([piece("", "f", index=0, id="a")], [("a", "f", "{}")]),
        ([piece(None, "f", index=0, id="a")], [("a", "f", "{}")]),
        ([piece({"x": 1}, "f", index=0, id="a")], [("a", "f", '{"x":1}')]),
        ([piece('{"x":', "f", index=0, id="a")], [("a", "f", '{"x":')]),
        (
            [piece('{"x":{}', "f", index=0), piece("}", "f", index=0), piece("", "f", index=0)],
            [("call_1", "f", '{"x":{}}')],
        ),
        (
            [
                piece("{", "f", index=0, id="a"),
                piece("{", "g", index=1, id="b"),
                piece("}", index=0),
                piece("}", index=1),
            ],
            [("a", "f", "{}"), ("b", "g", "{}")],
        ),
        ([piece("{}", "f", index=0, id="a"), piece("{}", "f", index=0, id="b")], [("a", "f", "{}"), ("b", "f", "{}")]),
        (
            [piece('{"x":1}', "f", id=""), piece('{"x":2}', "f", id=""), piece("", "g", id="")],
            [("call_1", "f", '{"x":1}'), ("call_2", "f", '{"x":2}'), ("call_3", "g", "{}")],
        ),
    ],
)
async def test_tool_calls_are_put_together(reply_to, fragments, expected):
    reply = await reply_to(*(chunk(tool_calls=[fragment]) for fragment in fragments), chunk(finish="stop"), DONE)
    assert [(call.id, call.name, call.arguments) for call in reply.message.calls] == expected


@pytest.mark.parametrize(
    "script",
    [
        [{"choices": []}, "Hello", chunk(finish="stop"), {"choices": [], "usage": USAGE}, DONE],
        ["Hel", chunk("lo", finish="stop", usage=(11, 7)), DONE],
        [chunk("Hello", usage=(11, 7)), DONE],
        ["Hello", chunk(finish="stop", usage=(11, 7))],
        [b": keep-alive\n\n", chunk("Hello", finish="stop", usage=(11, 7)), CUT],
        [web.json_response({"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}], "usage": USAGE})],
    ],
)
async def test_an_answer_is_complete_and_counted_however_it_ends(reply_to, script):
    reply = await reply_to(*script)
    assert (reply.message.text, reply.usage) == ("Hello", USAGE)


async def test_text_that_arrives_a_byte_at_a_time_is_exact(reply_to):
    words = "a\u2028b\u2029c\u0085d\r\n😀"
    wire = b"data: %b\r\n\r\n" % orjson.dumps(chunk(words, finish="stop"))
    assert (await reply_to(*(item for byte in wire for item in (bytes([byte]), 0.0005)))).message.text == words


@pytest.mark.parametrize(
    ("status", "body", "retry"),
    [(408, "", True), (429, "slow down", True), (503, "", True), (429, "insufficient_quota", False), (400, "", False)],
)
async def test_only_failures_that_may_pass_are_worth_a_retry(reply_to, status, body, retry):
    with pytest.raises(CallFailed) as caught:
        await reply_to(web.Response(status=status, text=body, headers={"Retry-After": "3"}))
    assert (caught.value.retry, caught.value.wait) == (retry, 3)


@pytest.mark.parametrize(
    ("status", "body", "too_long", "throttled"),
    [
        (400, '{"error": {"code": "context_length_exceeded"}}', True, False),
        (400, "This model's maximum context length is 4096 tokens.", True, False),
        (400, "prompt is too long: 200251 tokens > 200000 maximum", True, False),
        (400, "The input token count (1196265) exceeds the maximum number of tokens allowed", True, False),
        (400, "the request exceeds the available context size", True, False),
        (413, "", True, False),
        (429, "Request too large for gpt-6-luna in organization org-1 on tokens per min (TPM)", True, False),
        (429, "Rate limit reached", False, True),
        (429, "Input tokens per minute exceeded", False, True),
        (429, "insufficient_quota: see https://example.com/error-code#token-limit", False, True),
        (429, "insufficient_quota: Allocated quota exceeded, please increase your quota limit.", False, True),
        (429, "insufficient_quota: You exceeded your current quota", False, False),
        (400, "max_tokens is too large", False, False),
    ],
)
async def test_a_long_request_and_a_passing_limit_are_told_apart(reply_to, status, body, too_long, throttled):
    with pytest.raises(CallFailed) as refused:
        await reply_to(web.Response(status=status, text=body, headers={"retry-after-ms": "250", "Retry-After": "1"}))
    with pytest.raises(CallFailed) as reported:
        await reply_to({"error": {"code": status, "message": body}}, DONE)
    for error in (refused.value, reported.value):
        assert (error.too_long, error.throttled, error.retry) == (too_long, throttled, throttled)
    assert not throttled or refused.value.wait == 0.25


@pytest.mark.parametrize("ending", [[], [CUT], [{"error": {"message": "overloaded"}}, DONE], [b"data: <html>\n\n"]])
async def test_a_broken_answer_is_a_failed_attempt_that_is_neither_joined_nor_cached(serve, model, ending):
    server = await serve(offering(model.agent(cache=True, retries=1)))
    partner = await server.partner()
    model.script += [["Hel", *ending], web.Response(status=400), ["Hel", *ending], "Hello"]
    assert (await partner.call("bot"))["errorCode"] == "EXECUTION_FAILED"
    result = await partner.call("bot")
    assert result["answer"] == (await partner.call("bot"))["answer"] == "Hello"
    failed, _ = (await server.record(result["runId"])).steps["answer"]
    assert failed.failed.envelope["reason"] == "retry"
    assert len(model.requests) == 4


async def test_missing_usage_is_estimated_marked_and_held_against_the_budget(serve, model):
    server = await serve(offering(model.agent(), coordinator={"budget": {"max_tokens": 100}}))
    partner = await server.partner()
    model.script += [says("four" * 10, usage=None), says("four" * 200, usage=None)]
    (attempt,) = (await server.record((await partner.call("bot"))["runId"])).steps["answer"]
    usage = attempt.finished.envelope["usage"]
    assert usage["estimated"] and usage["prompt_tokens"] > 0 and usage["completion_tokens"] == 10
    assert (await partner.call("bot"))["errorCode"] == "BUDGET_EXCEEDED"


async def test_keep_alive_lines_do_not_outlast_the_deadline(serve, model):
    server = await serve(offering(model.agent(timeout=0.2)))
    model.script.append([b": keep-alive\n\n", 0.05] * 200 + says("too late"))
    result = await (await server.partner()).call("bot")
    (attempt,) = (await server.record(result["runId"])).steps["answer"]
    assert attempt.failed.envelope["reason"] == "timeout"


@pytest.mark.parametrize("ends", [True, False])
async def test_a_connection_is_kept_if_its_body_ends_after_the_last_event(aiohttp_client, ends):
    may_end, through, peers = asyncio.Event(), asyncio.Event(), []

    async def answer(request):
        peers.append(request.transport.get_extra_info("peername"))
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"data: %b\n\ndata: [DONE]\n\n" % orjson.dumps(chunk("Hi")))
        try:
            await may_end.wait()
            await response.write_eof()
        finally:
            through.set()
        return response

    app = web.Application()
    app.router.add_post("/", answer)
    client = await aiohttp_client(app)
    http, url = client.session, str(client.make_url("/"))
    assert (await complete(http, url, {}, {}, Decoder())).message.text == "Hi"
    if ends:
        may_end.set()
    await through.wait()  # a body that never ends is given up, which cancels its handler
    may_end.set()
    await until(lambda: not http.connector._acquired)  # it is back in the pool, or closed
    await complete(http, url, {}, {}, Decoder())
    assert (peers[0] == peers[1]) == ends


@pytest.mark.parametrize("form", ["%a, %d %b %Y %H:%M:%S GMT", "%a %b %d %H:%M:%S %Y"])
async def test_a_date_in_retry_after_is_in_gmt_wherever_the_server_is(reply_to, form, monkeypatch):
    date = time.strftime(form, time.gmtime(time.time() + 600))
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "CST-8")
            time.tzset()
            with pytest.raises(CallFailed) as failed:
                await reply_to(web.Response(status=503, headers={"Retry-After": date}))
    finally:
        time.tzset()
    assert 500 < failed.value.wait <= 600
