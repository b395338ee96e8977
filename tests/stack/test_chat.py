"""Agents as models, through OpenAI's own client."""

import asyncio
import json

import openai
import pytest
from aiohttp import web
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from agentlog import limits
from agentlog.protocol import V1_PATH, V2_PATH
from tests.hubs.support import authorize, desk, look, rebuilt_requests, refund
from tests.support.model import CUT, DONE, chunk, says
from tests.support.partner import Partner
from tests.support.servers import offering
from tests.support.waiting import until

KEY = "acme-server:acme-server-secret"
RETRY = {"x-stainless-retry-count": "1"}


@pytest.fixture
async def connect():
    clients = []

    def connect(server, key=KEY):
        clients.append(openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=key))
        return clients[-1]

    yield connect
    for client in clients:
        await client.close()


def history(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def ask(client, *texts, model="bot", **options):
    return client.chat.completions.create(model=model, **{"messages": history(*texts)} | options)


async def refusal(call):
    with pytest.raises(openai.APIStatusError) as raised:
        await call
    assert raised.value.response.headers["x-should-retry"] == "false"
    return raised.value


async def paused_run(server):
    async def paused():
        return [run for run in await server.runs() if run.status == "paused"]

    (run,) = await until(paused)
    return run


async def test_an_answer_has_openais_shape_and_the_runs_receipt(serve, model, connect):
    server = await serve(offering(model.agent(system_prompt="Be the agent."), model.agent("hidden", skills=[])))
    client, messages = connect(server), [{"role": "system", "content": "Be a pirate."}, *history("hi")]
    assert [each.id async for each in client.models.list()] == [(await client.models.retrieve("bot")).id] == ["bot"]
    raw = await client.chat.completions.with_raw_response.create(
        model="bot", messages=messages, user="ann", metadata={"shop": "7"}, temperature=0, n=1, tools=[]
    )
    reply = ChatCompletion.model_validate_json(raw.text)
    assert [(m["role"], m["content"]) for m in model.requests[0]["messages"]] == [
        ("system", "Be the agent."),
        ("user", "Be a pirate.\n\nhi"),
    ]
    assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("stop", 15)
    assert raw.headers["agentlog-ignored"] == "temperature"
    record = await server.record(raw.headers["x-request-id"])
    assert reply.agentlog["receipt"] == {"runId": record.id, "seq": record.last.seq, "hash": record.last.hash.hex()}
    assert (record.accepted.payload["subject"], record.accepted.payload["labels"]) == ("ann", {"shop": "7"})


async def test_text_is_streamed_as_it_is_written(serve, model, connect):
    server, release = await serve(offering(model.agent())), model.hold()
    stream = await ask(connect(server), "hi", stream=True, stream_options={"include_usage": True})
    assert (await anext(stream)).choices[0].delta.content == "Hel"
    release.set()
    *rest, last, usage = [ChatCompletionChunk.model_validate(chunk.to_dict()) async for chunk in stream]
    assert "".join(chunk.choices[0].delta.content for chunk in rest) == "lo"
    assert (last.choices[0].finish_reason, usage.usage.total_tokens) == ("stop", 15)
    assert last.agentlog["runId"] == (await server.runs())[0].id


async def test_a_stream_never_passes_off_an_abandoned_reply_as_the_answer(serve, model, connect):
    backends = [model.agent("first", retries=0), model.agent("second")]
    server = await serve(offering({"name": "bot", "kind": "fallback", "backends": backends}))
    model.script += [["Yes", release := asyncio.Event(), CUT], "No"]
    stream = await ask(connect(server), "hi", stream=True)
    release.set()
    with pytest.raises(openai.APIError) as raised:
        [chunk async for chunk in stream]
    assert (raised.value.code, raised.value.body["agentlog"]["answer"]) == ("ANSWER_RESTARTED", "No")


async def test_what_cannot_be_honoured_is_refused_by_name(serve, model, connect):
    server = await serve(offering(model.agent()))
    client, image = connect(server), {"type": "image_url", "image_url": {"url": "data:,"}}
    for param, code, options in [
        ("tools", "UNSUPPORTED_PARAMETER", {"tools": [{"type": "function", "function": {"name": "f"}}]}),
        ("n", "UNSUPPORTED_PARAMETER", {"n": 2}),
        ("web_search_options", "UNSUPPORTED_PARAMETER", {"web_search_options": {}}),
        ("messages[0].content[0].image_url", "UNSUPPORTED_PARAMETER", {"messages": history([image])}),
        ("messages[0].role", "UNSUPPORTED_PARAMETER", {"messages": [{"role": "tool", "content": "x"}]}),
        ("messages", "INVALID_REQUEST", {"messages": history("a", "b")}),
        ("messages", "INVALID_REQUEST", {"messages": history("a" * (limits.MESSAGE_BYTES + 1))}),
        ("messages", "INVALID_REQUEST", {"messages": history(*"a" * (limits.CHAT_MESSAGES + 1))}),
        (None, "INVALID_REQUEST", {"extra_body": {"seed": json.loads("[" * 300 + "]" * 300)}}),
        ("user", "INVALID_METADATA", {"user": "u" * 257}),
        ("model", "AGENT_NOT_AVAILABLE", {"model": "other"}),
    ]:
        error = await refusal(ask(client, "hi", **options))
        assert (error.param, error.code) == (param, code)
    error = await refusal(ask(connect(server, "acme-server:wrong"), "hi"))
    assert (type(error), error.code) == (openai.AuthenticationError, "INVALID_CREDENTIALS")
    assert not await server.runs()


@pytest.mark.parametrize("stream", [False, True])
async def test_a_failure_after_a_write_says_so_and_is_not_retried(serve, model, hub, connect, stream):
    server = await serve(desk(model, hub.url, limits={"runs_per_day": 1}))
    model.script += [refund(), web.Response(status=400)]
    error = await refusal(ask(connect(server), "refund", stream=stream))
    assert (error.status_code, error.code, error.body["agentlog"]["sideEffects"]) == (500, "EXECUTION_FAILED", "made")
    assert "An action was carried out" in error.message
    assert (await refusal(ask(connect(server), "again"))).code == "QUOTA_EXCEEDED"


async def test_only_a_marked_retry_joins_and_only_if_one_run_matches(serve, model, connect, monkeypatch):
    server = await serve(offering(model.agent()))
    client, rival = connect(server), connect(server, "rival-server:rival-server-secret")
    first = await ask(client, "hi", user="ann")
    assert await ask(client, "hi", user="ann", extra_headers=RETRY) == first
    others = [
        await ask(client, "hi", user="bob", extra_headers=RETRY),
        await ask(rival, "hi", user="ann", extra_headers=RETRY),
        await ask(client, "hi", user="ann", seed=1, extra_headers=RETRY),
        *await asyncio.gather(*(ask(client, "hi", user="ann") for _ in range(4))),
    ]
    assert len({reply.id for reply in [first, *others]}) == len(model.requests) == 8
    assert (await refusal(ask(client, "hi", user="ann", extra_headers=RETRY))).code == "AMBIGUOUS_RETRY"
    together = await asyncio.gather(*(ask(client, "new", extra_headers=RETRY) for _ in range(4)))
    assert len({reply.id for reply in together}) == 1
    monkeypatch.setattr(limits, "CHAT_RETRY_SECONDS", 0)
    assert (await ask(client, "new", extra_headers=RETRY)).id != together[0].id


async def test_a_key_names_one_run_and_resumes_it_after_authorization(serve, model, shop, connect):
    server = await serve(desk(model, shop.url, hub={"auth": "oauth"}))
    client, key = connect(server), {"Idempotency-Key": "k"}
    error = await refusal(ask(client, "hi", extra_headers=key))
    assert (error.status_code, error.code) == (403, "MCP_AUTHORIZATION_REQUIRED")
    await authorize(error.body["agentlog"]["authorizationRequirements"][0]["authorizationUrl"])
    assert (await ask(client, "hi", extra_headers=key)).id == (await ask(client, "hi", extra_headers=key)).id
    assert (await refusal(ask(client, "other", extra_headers=key))).code == "IDEMPOTENCY_CONFLICT"
    assert len(await server.runs()) == 1


async def test_tool_results_are_shared_only_with_the_one_conversation_that_matches(serve, model, hub, connect):
    server = await serve(desk(model, hub.url))
    client = connect(server)

    async def begin(**options):
        model.script += [look(), "Paid."]
        await ask(client, "order?", **options)

    async def remembers(*texts, client=client, **options):
        await ask(client, *texts or ("order?", "Paid.", "more"), **options)
        sent = model.requests[-1]["messages"]
        assert "order?" in [message["content"] for message in sent]
        return any(message["role"] == "tool" for message in sent)

    await begin()
    assert not await remembers()
    await begin(user="ann")
    assert not await remembers(user="bob")
    assert not await remembers(user="ann", client=connect(server, "rival-server:rival-server-secret"))
    assert not await remembers("order?", "Not paid.", "more", user="ann")
    model.script.append(web.Response(status=400))
    await refusal(ask(client, "order?", "Paid.", "fails", user="ann"))
    assert await remembers(user="ann")
    assert not await remembers(user="ann")  # it has gone on since
    await begin(user="cy")
    await begin(user="cy")
    assert not await remembers(user="cy")


async def test_two_requests_at_once_do_not_both_continue(serve, model, connect):
    server, release = await serve(offering(model.agent())), asyncio.Event()
    client = connect(server)
    await ask(client, "a", user="ann")
    model.default = [release, "x"]
    both = asyncio.gather(*(ask(client, "a", "re: a", text, user="ann") for text in "bc"), return_exceptions=True)
    await until(lambda: model.open == 2)
    assert sorted(run.turn for run in await server.runs()) == [1, 1, 2]
    model.default = "x"
    release.set()
    await both


async def test_a_given_history_is_remembered_replayed_and_erased(serve, model, connect, tmp_path):
    server = await serve(offering(model.agent()))
    client, said = connect(server), ["one", "1", "two", "2", "three", "re: three", "four"]
    first = (await ask(client, *said[:5], user="ann")).agentlog
    second = (await ask(client, *said, user="ann")).agentlog
    assert first["conversationId"] == second["conversationId"]
    assert model.requests[-1]["messages"] == history(*said)
    assert (await rebuilt_requests(server, second["runId"]))["answer"] == model.requests[-1]
    await server.stop()
    for command in (("export", second["runId"], "-o", tmp_path / "run.jsonl"), ("replay", tmp_path / "run.jsonl")):
        assert (result := await server.command(*command))[0] == 0, result
    assert (await server.command("erase", first["runId"], "--yes"))[0] == 0
    status, trace, _ = await server.command("trace", second["runId"], "--json")
    assert (status, '"two"' in trace, "four" in trace) == (0, False, True)


async def test_erasing_a_turn_names_the_chats_that_were_sent_it_as_history(serve, model, connect):
    server = await serve(offering(model.agent()))
    client = connect(server)
    first = (await ask(client, "I am Ann Lee")).agentlog
    second = (await ask(client, "I am Ann Lee", "re: I am Ann Lee", "and?")).agentlog
    await ask(client, "I am Ann Lee")
    _, out, _ = await server.command("erase", first["runId"], "--dry-run")
    assert out.count("quotes it") == 1 and f"erase --conversation {second['conversationId']}" in out
    _, out, _ = await server.command("erase", "--conversation", first["conversationId"], "--dry-run")
    assert out.count("quotes an erased turn") == 1 and f"erase --conversation {second['conversationId']}" in out
    assert "quotes" not in (await server.command("erase", "--status", "completed", "--dry-run"))[1]


@pytest.mark.parametrize("searches", [500, 1])
async def test_it_names_them_however_many_runs_are_erased(serve, connect, monkeypatch, searches):
    monkeypatch.setattr("agentlog.audit.erasure_later_turns.SEARCHES", searches)
    server = await serve(offering({"name": "bot", "kind": "mock", "message_template": "Noted."}))
    client = connect(server)
    await ask(client, "I am Ann Lee", user="ann")
    repeating = (await ask(client, "I am Ann Lee", "Noted.", "and?")).agentlog
    await asyncio.gather(*(ask(client, f"Question number {n}", user="ann") for n in range(100)))
    plan = json.loads((await server.command("erase", "--subject", "ann", "--dry-run", "--json"))[1])
    assert (plan["runs"], [turn["run_id"] for turn in plan["later_turns"]]) == (101, [repeating["runId"]])


async def test_the_key_is_a_bearer_token_on_v2_only(serve, http):
    server = await serve(offering())
    for path, status in ((V2_PATH, 200), (V1_PATH, 401)):
        partner = Partner(http, server.url, path=path)
        message = partner.message("initialize", {"protocolVersion": "2025-11-25"})
        async with partner.post(message, {"Authorization": f"Bearer {KEY}"}) as response:
            assert response.status == status


async def test_an_answer_that_was_cut_short_is_never_a_plain_stop(serve, model, connect):
    server = await serve(offering(model.agent(), model.agent("lenient", accept_incomplete=True)))
    model.default, client = [chunk("Half"), chunk(finish="length"), DONE], connect(server)
    error = await refusal(ask(client, "hi"))
    assert (error.code, error.body["agentlog"]["partialAnswer"]) == ("ANSWER_INCOMPLETE", "Half")
    with pytest.raises(openai.APIError, match="cut short"):
        [each async for each in await ask(client, "hi", stream=True)]
    assert (await ask(client, "hi", model="lenient")).choices[0].finish_reason == "length"


async def test_a_structured_answer_is_streamed_only_once_it_fits(serve, model, connect):
    server = await serve(offering(model.agent(output_schema={"type": "object", "required": ["n"]})))
    model.script += [["{", 0.05, *says("}")], '{"n": 1}']
    chunks = [each async for each in await ask(connect(server), "hi", stream=True)]
    assert "".join(each.choices[0].delta.content or "" for each in chunks) == '{"n": 1}'
    assert chunks[-1].agentlog["output"] == {"n": 1}


async def test_a_retry_rejoins_a_run_that_waits_for_approval(serve, model, hub, connect, monkeypatch):
    monkeypatch.setattr(limits, "CHAT_RETRY_SECONDS", 0)
    server = await serve(desk(model, hub.url, tools=[{"hub": "pos", "name": "refund", "approval": "always"}]))
    model.script.append(refund())
    first = asyncio.ensure_future(ask(connect(server), "refund"))
    run = await paused_run(server)
    retry = asyncio.ensure_future(refusal(ask(connect(server), "refund", extra_headers=RETRY)))
    await until(lambda: server.service.streams.listeners[run.id] == 2)
    await server.service.operations("admin:test").cancel(run.id)
    assert (await refusal(first)).code == (await retry).code == "EXECUTION_CANCELLED"
    assert (len(await server.runs()), hub.calls) == (1, [])


async def test_a_history_that_leaves_out_a_waiting_turn_does_not_queue_behind_it(serve, model, hub, connect):
    server = await serve(desk(model, hub.url, tools=[{"hub": "pos", "name": "refund", "approval": "always"}]))
    client = connect(server)
    first = await ask(client, "a", user="ann")
    model.script.append(refund())
    waiting = asyncio.ensure_future(refusal(ask(client, "a", "re: a", "refund", user="ann")))
    run = await paused_run(server)
    edited = await ask(client, "a", "re: a", "never mind", user="ann")
    assert run.conversation == first.agentlog["conversationId"] != edited.agentlog["conversationId"]
    await server.service.operations("admin:test").cancel(run.id)
    await waiting


async def test_a_traceparent_is_not_carried_to_the_next_request_of_its_connection(serve, model, connect):
    server, traceparent = await serve(offering(model.agent())), f"00-{'4b' * 16}-{'0f' * 8}-01"
    client = connect(server)
    replies = [await ask(client, "hi", extra_headers=headers) for headers in ({"traceparent": traceparent}, {})]
    records = [await server.record(reply.agentlog["runId"]) for reply in replies]
    assert [record.accepted.payload.get("traceparent") for record in records] == [traceparent, None]
