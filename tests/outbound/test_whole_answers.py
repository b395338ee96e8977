"""`COMPLETED` means a whole answer, and no tool gets a call that the model did not finish."""

import asyncio
from unittest.mock import AsyncMock

import pytest
from aiohttp import web

from agentlog import limits
from agentlog.errors import Unavailable
from agentlog.outbound import reasoning_habits
from agentlog.outbound.reasoning_habits import PLAIN_REPLIES_AFTER_REASONING
from tests.audit.support import WITH_TOKENS, cli
from tests.hubs.support import calls, desk, outcomes
from tests.support.model import DONE, chunk
from tests.support.partner import frames, result_of, stock_client, tool
from tests.support.providers import PROTOCOLS
from tests.support.servers import offering
from tests.support.streams import Says
from tests.team.support import Api

every_protocol = pytest.mark.parametrize("provider", PROTOCOLS)


@every_protocol
async def test_a_cut_answer_is_an_error_and_is_neither_cached_nor_remembered(serve, providers, provider):
    server = await serve(offering(providers.agent(provider, cache=True)))
    providers.script += [Says("Refund 1", ending="cut", usage=(7, 3, 0)), Says("Ref", ending="filtered"), Says("Whole")]
    async with stock_client(server.url) as client:
        result = await client.call_tool(tool("bot"), {"requestId": "r", "message": "hello"})
    cut, partner = result.structured_content, await server.partner()
    assert result.is_error and "answer" not in cut
    assert (cut["status"], cut["errorCode"], cut["partialAnswer"]) == ("FAILED", "ANSWER_INCOMPLETE", "Refund 1")
    assert await partner.call("bot", request_id="r") == cut
    assert (await partner.call("bot"))["partialAnswer"] == "Ref"
    assert (await partner.call("bot", conversationId=cut["conversationId"]))["answer"] == "Whole"
    assert providers.requests[0] == providers.requests[2]

    trace = (await cli(server, "trace", cut["runId"], "--json")).json
    (step,) = trace["steps"]
    assert (trace["code"], trace["partial_answer"]) == ("ANSWER_INCOMPLETE", "Refund 1")
    assert (step["status"], step["text"], step["completion_tokens"]) == ("incomplete", "Refund 1", 3)
    assert "Refund 1" in (await cli(server, "trace", cut["runId"])).out
    assert (await cli(server, "replay", cut["runId"])).status == 0


async def test_a_fallback_falls_back_and_otherwise_gives_the_last_partial_answer(serve, providers):
    backends = [providers.agent(provider, retries=0) for provider in PROTOCOLS]
    partner = await (await serve(offering({"name": "bot", "kind": "fallback", "backends": backends}))).partner()
    providers.script += [Says("One", ending="cut"), Says("Two", ending="filtered"), Says("Three")]
    assert (await partner.call("bot"))["answer"] == "Three"
    providers.script += [Says("One", ending="cut"), Says("Two", ending="cut"), web.Response(status=500)]
    assert (await partner.call("bot"))["partialAnswer"] == "Two"


async def test_an_agent_may_accept_cut_replies_and_its_results_are_flagged(serve, providers):
    server = await serve(offering(providers.agent("chat", accept_incomplete=True, cache=True)), **WITH_TOKENS)
    providers.script += [Says("Refund 1", ending="cut")] * 2 + [Says(reasoning="Hm", ending="cut"), Says("Whole")]
    partner = await server.partner()
    async with partner.start("bot") as response:
        result = await result_of(response)
    content = result["structuredContent"]
    assert (content["status"], content["answer"], content["answerIncomplete"]) == ("COMPLETED", "Refund 1", True)
    assert "cut short" in result["content"][1]["text"]
    assert "not whole" in (await cli(server, "trace", content["runId"])).out
    assert (await Api(server, "admin-token").run())["meta"]["incomplete"] is True
    assert (await partner.call("bot"))["errorCode"] == "ANSWER_INCOMPLETE"
    assert "answerIncomplete" not in await partner.call("bot")


async def test_in_a_team_only_the_answers_own_cut_ends_the_run(serve, providers):
    api = Api(
        await serve(offering(providers.agent("chat", "a"), providers.agent("chat", "b")), **WITH_TOKENS), "admin-token"
    )
    providers.script += [Says("Notes", ending="cut"), Says("Answer"), Says("Notes"), Says("Ans", ending="cut")]
    body = await api.run(strategy="sequential")
    assert body["final"] == "Answer" and "not whole" in body["rounds"][0]["response"]["error"]
    assert "Notes" not in str(providers.requests[1])
    failed = await api.attempt(strategy="sequential")
    assert (failed.status, failed.body["code"], failed.body["partial_answer"]) == (500, "ANSWER_INCOMPLETE", "Ans")


async def test_a_broadcast_with_only_cut_replies_is_incomplete(serve, model):
    api = Api(await serve(offering(model.agent("a"), model.agent("b")), **WITH_TOKENS), "admin-token")
    model.default = ["Ans", chunk(finish="length"), DONE]
    for rounds in (1, 2):
        model.script += ["Draft", "Draft"] * (rounds - 1)
        failed = await api.attempt(strategy="broadcast", rounds=rounds)
        assert (failed.body["code"], failed.body["partial_answer"]) == ("ANSWER_INCOMPLETE", "Ans")
    model.script.append("Whole")
    assert (await api.run(strategy="broadcast"))["final"] == "Whole"


async def test_a_long_partial_answer_fits_an_event(serve, model, monkeypatch):
    monkeypatch.setattr(limits, "SSE_EVENT_BYTES", 5000)
    model.script.append(["a" * 9000, chunk(finish="length"), DONE])
    async with (await (await serve(offering(model.agent()))).partner()).start("bot") as response:
        last = (await frames(response))[-1]
    content = last.json["result"]["structuredContent"]
    assert len(last.data) <= 5000 and content["answerTruncated"] and content["partialAnswer"].startswith("aaa")


@pytest.mark.parametrize(
    "nothing",
    [
        [DONE],
        [" \n", chunk(finish="stop"), DONE],
        [chunk(reasoning_content="Hm."), chunk(finish="stop"), DONE],
        ["<think>Hm.", chunk(finish="stop"), DONE],
        ["One moment.", chunk(finish="tool_calls"), DONE],
        ['<tool_call>{"name": "refund", "arguments": {}}</tool_call>', chunk(finish="stop"), DONE],
        calls(("refund", {"order": "7"})),
    ],
)
async def test_a_reply_with_no_answer_is_asked_for_again_and_then_fails(serve, model, nothing):
    server = await serve(offering(model.agent(retries=1, cache=True)))
    partner = await server.partner()
    model.script += [nothing, nothing, nothing, "Yes."]
    failed = await partner.call("bot")
    assert (failed["errorCode"], outcomes(await server.record(failed["runId"]))) == (
        "EXECUTION_FAILED",
        {"answer": ["retry", "error"]},
    )
    assert (await partner.call("bot", conversationId=failed["conversationId"]))["answer"] == "Yes."
    assert model.requests[-1]["messages"] == [{"role": "user", "content": "hello"}]


@pytest.mark.parametrize("finish", ["aborted", "content_filter", "length", None])
@pytest.mark.parametrize("arguments", ["", '{"order": "1'])
async def test_no_call_of_an_unfinished_reply_is_sent(serve, model, hub, finish, arguments):
    hub.tools["refund"]["inputSchema"] = {"type": "object"}
    model.default = calls(("refund", {"order": "7"}), ("refund", arguments), finish=finish)
    server = await serve(desk(model, hub.url, model.agent(skills=["desk"], accept_incomplete=True)))
    result = await (await server.partner()).call("bot")
    assert (result["errorCode"], hub.calls) == ("ANSWER_INCOMPLETE" if finish else "EXECUTION_FAILED", [])


async def test_a_partner_sees_no_reasoning_in_progress_and_the_record_has_it(serve, model):
    server = await serve(offering(model.agent()))
    model.script.append(["<thi", 0.12, "nk>The secret policy</th", 0.12, "ink>Ye", 0.12, "s.", DONE])
    async with (await server.partner()).start("bot", token=1) as response:
        sent = [frame.json for frame in await frames(response) if frame.data]
    assert "".join(frame["params"]["message"] for frame in sent[1:-1]) == "Yes."
    assert "secret" not in str(sent)
    (attempt,) = (await server.record(sent[-1]["result"]["structuredContent"]["runId"])).steps["answer"]
    assert attempt.finished.payload["data"]["reasoning"] == "The secret policy"


async def test_nor_of_a_model_that_starts_in_reasoning(serve, model):
    partner = await (await serve(offering(model.agent(starts_in_reasoning=True)))).partner()
    model.script += [["The secret", 0.05, " policy</th", "ink>\nYes.", DONE], [chunk("The secret", finish="length")]]
    async with partner.start("bot", token=1) as response:
        sent = [frame.json for frame in await frames(response) if frame.data]
    assert "".join(frame["params"]["message"] for frame in sent[1:-1]) == "Yes."
    assert sent[-1]["result"]["structuredContent"]["answer"] == "Yes." and "secret" not in str(sent)
    assert (await partner.call("bot"))["partialAnswer"] == ""


async def progress_of(partner):
    async with partner.start("bot", token=1) as response:
        return str([frame.json for frame in await frames(response) if frame.data])


REASONS = ["The secret", 0.05, " policy</th", "ink>\nYes.", 0.05, DONE]
CUT_SHORT = [chunk("The secret", finish="length")]


def unknown(model, name="unheard-of", **fields):
    """An agent that does not say how its model writes."""
    return offering(model.agent(model=name, starts_in_reasoning=None, **fields))


async def assert_streams(server, model):
    release = model.hold("Hel", "lo")
    async with asyncio.timeout(30), (await server.partner()).start("bot", token=1) as response:
        while b"Hel" not in await response.content.readline():
            pass
        release.set()
        await response.read()


@pytest.mark.parametrize("name", ["DeepSeek-R1-Distill-Qwen-7B", "claude-9-thinking", "unheard-of", "my-gpt-4-clone"])
async def test_nor_without_that_setting_from_its_very_first_reply(serve, model, name):
    server = await serve(unknown(model, name))
    model.script += [CUT_SHORT, REASONS, CUT_SHORT, "Plain.", REASONS]
    for shown in ("ANSWER_INCOMPLETE", "Yes.", "ANSWER_INCOMPLETE", "Plain.", "Yes."):
        sent = await progress_of(await server.partner())
        assert shown in sent and "secret" not in sent
        await server.restart()


async def test_a_model_streams_once_it_has_given_one_plain_reply_also_after_a_restart(serve, model):
    server = await serve(unknown(model))
    await (await server.partner()).call("bot")
    await server.restart()
    await assert_streams(server, model)
    await server.restart(unknown(model, extra_body={"chat_template_kwargs": {"enable_thinking": True}}))
    model.script.append(REASONS)
    assert "secret" not in await progress_of(await server.partner())


@pytest.mark.parametrize("name", ["gpt-4.1", "anthropic/claude-sonnet-5-6", "gemini-3.8-flash"])
async def test_a_model_that_only_its_maker_serves_streams_from_its_first_reply(serve, model, name):
    await assert_streams(await serve(unknown(model, name)), model)


async def test_a_model_that_has_reasoned_streams_again_after_enough_plain_replies(serve, model, caplog):
    partner = await (await serve(offering(model.agent()))).partner()
    model.script += [REASONS, *["Plain."] * (PLAIN_REPLIES_AFTER_REASONING - 1), CUT_SHORT, "Plain.", CUT_SHORT]
    results = [await partner.call("bot") for _ in range(len(model.script))]
    assert (results[-3]["partialAnswer"], results[-1]["partialAnswer"]) == ("", "The secret")
    assert "starts_in_reasoning" in caplog.text


async def test_an_agent_that_accepts_cut_replies_gets_them_until_its_model_has_reasoned(serve, model):
    partner = await (await serve(unknown(model, accept_incomplete=True))).partner()
    model.script += [[chunk("Half of it", finish="length")], REASONS, CUT_SHORT]
    assert (await partner.call("bot"))["answer"] == "Half of it"
    assert "secret" not in await progress_of(partner) + await progress_of(partner)


async def test_a_reply_is_not_lost_if_what_it_shows_cannot_be_stored(serve, model, monkeypatch):
    monkeypatch.setattr(reasoning_habits, "set_mark", AsyncMock(side_effect=Unavailable))
    assert (await (await (await serve(unknown(model))).partner()).call("bot"))["answer"] == "re: hello"
    assert len(model.requests) == 1


@pytest.mark.parametrize("between", [calls(("look", {})), '{"a": 1}'], ids=["a call alone", "json"])
async def test_a_reply_with_no_prose_does_not_end_the_holding_back(serve, model, between):
    partner = await (await serve(unknown(model, "qwq", retries=0))).partner()
    model.script += [between, ["The secret", 0.05, " policy</think>Yes.", DONE]]
    await partner.call("bot")
    sent = await progress_of(partner)
    assert "Yes." in sent and "secret" not in sent


async def test_an_empty_field_for_reasoning_does_not_make_cut_reasoning_an_answer(serve, model):
    partner = await (await serve(unknown(model, "qwq"))).partner()
    model.script.append([chunk(reasoning_content=""), chunk("The secret", finish="length")])
    assert (await partner.call("bot"))["partialAnswer"] == ""


@pytest.mark.parametrize(
    ("name", "reply", "answer"),
    [
        ("gpt-4.1", ["Hm", 0.05, "</think>Yes, it is.", DONE], "Yes, it is."),
        ("qwq", ["Write `</think>` at", 0.05, " the end.", DONE], "Write `</think>` at the end."),
    ],
)
async def test_progress_starts_over_if_it_was_wrong_about_the_reasoning(serve, model, name, reply, answer):
    partner = await (await serve(unknown(model, name))).partner()
    model.script.append(reply)
    async with partner.start("bot", token=1) as response:
        sent = [frame.json for frame in await frames(response) if frame.data]
    shown = ""
    for update in (frame["params"] for frame in sent[1:-1]):
        shown = shown[: update["_meta"]["agentlog/progress"]["offset"]] + update["message"]
    assert shown == sent[-1]["result"]["structuredContent"]["answer"] == answer


@pytest.mark.parametrize(
    "error",
    [
        {"code": 402, "message": "Add more credits"},
        {"code": "data_inspection_failed", "message": "Output data may contain inappropriate content."},
        {"code": 502, "message": "Your input was flagged"},
        {"type": "insufficient_quota"},
        {"type": "invalid_request_error", "message": "Output blocked"},
    ],
)
async def test_an_error_in_the_stream_that_will_not_pass_is_sent_once(serve, model, error):
    model.default = ["Hel", {"error": error}, DONE]
    result = await (await (await serve(offering(model.agent()))).partner()).call("bot")
    assert (result["errorCode"], len(model.requests)) == ("EXECUTION_FAILED", 1)
