"""Calls: results, arguments, idempotency, quotas and conversations."""

import asyncio

import jsonschema
import pytest

from agentlog import limits
from agentlog.log.event import DAY, now
from tests.support.model import says
from tests.support.partner import frame_where, result_of, tool
from tests.support.servers import offering
from tests.support.waiting import until

JSON = {"Accept": "application/json"}


@pytest.mark.parametrize(("headers", "content_type"), [({}, "text/event-stream"), (JSON, "application/json")])
async def test_a_result_holds_the_answer_and_a_receipt_for_the_event_behind_it(serve, headers, content_type):
    server = await serve(offering({"name": "m", "message_template": "{name} got {msg} {0} {msg.x}"}))
    partner = await server.partner()
    async with partner.start("m", "{name}", "r1", headers=headers) as response:
        assert (response.content_type, response.charset) == (content_type, "utf-8")
        result = await result_of(response)
    content = result["structuredContent"]
    assert result["content"] == [{"type": "text", "text": "m got {name} {0} {msg.x}"}]
    assert content.keys() == {
        "status",
        "answer",
        "requestId",
        "conversationId",
        "runId",
        "agent",
        "authorizationRequirements",
    }
    assert (content["status"], content["requestId"], content["agent"]["name"]) == ("COMPLETED", "r1", "m")
    last = (await server.events(content["runId"]))[-1]
    assert result["_meta"]["agentlog/receipt"] == {"runId": last.stream, "seq": last.seq, "hash": last.hash.hex()}


async def test_successes_and_failures_both_fit_the_output_schema(serve, model):
    partner = await (await serve(offering(model.agent(retries=0)))).partner()
    model.script = ["fine", ["cut short"]]
    results = [
        await partner.call("bot"),
        await partner.call("bot"),
        await partner.call("bot", ""),
        await partner.call("x"),
    ]
    assert [r.get("errorCode") for r in results] == [
        None,
        "EXECUTION_FAILED",
        "INVALID_ARGUMENTS",
        "AGENT_NOT_AVAILABLE",
    ]
    assert results[1]["errorDescription"] == "The execution failed."
    for result in results:
        jsonschema.validate(result, (await partner.tools())[0]["outputSchema"])


async def test_bad_arguments_start_no_run_and_leave_the_request_id_free(serve):
    server = await serve(offering())
    partner, good = await server.partner(), {"requestId": "r", "message": "hi"}
    changes = [{"requestId": bad} for bad in (None, " ", 7, "汉" * 43)] + [
        {"conversationId": 7},
        {"conversation_id": "c"},
    ]
    changes += [{"message": bad} for bad in (None, "\n", ["hi"], "x" * 16385, "汉" * 5462)]
    for arguments in [None, [], *(good | change for change in changes)]:
        async with partner.post(
            partner.message("tools/call", {"name": tool("echo"), "arguments": arguments})
        ) as response:
            result = await result_of(response)
        assert (result["isError"], result["structuredContent"]["errorCode"]) == (True, "INVALID_ARGUMENTS")
    assert await server.runs() == []
    assert (await partner.call("echo", "x" * 16384, "r"))["status"] == "COMPLETED"
    assert (await partner.call("echo", "nul \0 inside", " " + "r" * 128))["answer"] == "echo echo: nul \0 inside"


async def test_one_request_id_is_one_run_and_one_quota_charge(serve, model):
    server = await serve(offering(model.agent(), model.agent("other"), limits={"runs_per_day": 2}))
    partner = await server.partner()
    first = await asyncio.gather(*(partner.call("bot", "café", "r1") for _ in range(20)))
    assert [*first, await partner.call("bot", " cafe\u0301\n", " r1 ")] == [first[0]] * 21
    conflicts = [
        partner.call("bot", "tea", "r1"),
        partner.call("other", "café", "r1"),
        partner.call("bot", "café", "r1", conversationId=first[0]["conversationId"]),
    ]
    assert {result["errorCode"] for result in await asyncio.gather(*conflicts)} == {"IDEMPOTENCY_CONFLICT"}
    assert len(model.requests) == 1
    assert (await partner.call("bot", "hi", "r2"))["status"] == "COMPLETED"
    assert (await partner.call("bot", "hi", "r3"))["errorCode"] == "QUOTA_EXCEEDED"
    assert await partner.call("bot", "café", "r1") == first[0]
    assert (await (await server.partner("rival-server")).call("bot", "tea", "r1"))["answer"] == "re: tea"
    assert len(model.requests) == len(await server.runs()) == 3


async def test_a_failure_is_replayed_too(serve, model):
    partner = await (await serve(offering(model.agent(retries=0)))).partner()
    model.script = [["cut short"]]
    failed = await partner.call("bot", "hi", "r1")
    assert failed["errorCode"] == "EXECUTION_FAILED"
    assert await partner.call("bot", "hi", "r1") == failed
    assert len(model.requests) == 1


async def test_a_request_id_is_free_again_after_ninety_days_and_quotas_start_afresh(serve, monkeypatch):
    server, began = await serve(offering(limits={"runs_per_day": 1})), now()
    runs = []
    for days in (0, 89.9, 90.1, 91, 180.2):
        monkeypatch.setattr("time.time_ns", lambda days=days: int(began + days * DAY) * 1000)
        runs.append((await (await server.partner()).call("echo", "hi", "r1"))["runId"])
    assert [runs.index(run) for run in runs] == [0, 0, 2, 2, 4]


async def test_concurrent_runs_are_limited_exactly_and_also_after_a_restart(serve, model):
    server = await serve(offering(model.agent(), limits={"concurrent_runs": 3}))
    partner, release = await server.partner(), asyncio.Event()
    model.default = [release, *says("done")]
    calls = [asyncio.create_task(partner.call("bot", "hi", f"r{n}")) for n in range(10)]
    await until(lambda: sum(call.done() for call in calls) == 7 and model.open == 3)
    refused = [call.result() for call in calls if call.done()]
    assert {result["errorCode"] for result in refused} == {"QUOTA_EXCEEDED"}
    await server.restart()
    await asyncio.gather(*calls, return_exceptions=True)
    assert (await partner.call("bot"))["errorCode"] == "QUOTA_EXCEEDED"
    release.set()
    await until(lambda: not server.engine.driver.tasks)
    assert (await partner.call("bot", "hi", refused[0]["requestId"]))["answer"] == "done"


async def test_a_retry_that_cannot_follow_is_told_so(serve, model):
    server = await serve(offering(model.agent()))
    partner, release = await server.partner(), model.hold()
    calls = [asyncio.create_task(partner.call("bot", "hi", "r1")) for _ in range(limits.RETRY_LISTENERS)]
    await until(lambda: server.service.streams.listeners.total() == len(calls))
    assert (await partner.call("bot", "hi", "r1"))["errorCode"] == "REQUEST_IN_PROGRESS"
    release.set()
    assert {result["answer"] for result in await asyncio.gather(*calls)} == {"Hello"}


async def test_calls_that_share_a_json_rpc_id_each_get_their_own_answer(serve, model):
    partner = await (await serve(offering(model.agent("m")))).partner()
    model.default = lambda body: [lambda: len(model.requests) == 12, *says(body["messages"][-1]["content"])]
    results = await asyncio.gather(*(partner.call("m", f"n{n}", rpc_id=1) for n in range(12)))
    assert [result["answer"] for result in results] == [f"n{n}" for n in range(12)]


async def test_a_conversation_remembers_and_belongs_to_its_app_and_agent(serve, model):
    skill = {"id": "plain", "published": True, "instructions": "Be plain."}
    server = await serve(
        offering(model.agent(system_prompt="You help.", skills=["plain"]), model.agent("other"), skills=[skill])
    )
    partner, rival = await server.partner(), await server.partner("rival-server")
    conversation = (await partner.call("bot", "one"))["conversationId"]
    await partner.call("bot", "elsewhere")
    await server.restart()
    assert (await partner.call("bot", "two", conversationId=conversation))["conversationId"] == conversation
    said = [(message["role"], message["content"]) for message in model.requests[-1]["messages"]]
    assert said == [("system", "You help.\n\nBe plain."), ("user", "one"), ("assistant", "re: one"), ("user", "two")]
    for who, agent, named in [(rival, "bot", conversation), (partner, "other", conversation), (partner, "bot", "nope")]:
        assert (await who.call(agent, conversationId=named))["errorCode"] == "CONVERSATION_NOT_FOUND"


async def test_turns_run_one_after_another_even_when_one_between_is_cancelled(serve, model):
    server = await serve(offering(model.agent()))
    partner = await server.partner()
    same = {"conversationId": (await partner.call("bot", "1"))["conversationId"], "token": 1}
    release = model.hold()
    async with partner.start("bot", "2", **same) as second, partner.start("bot", "3", rpc_id="third", **same) as third:
        await frame_where(second, lambda frame: "Hel" in (frame.data or ""))
        async with partner.start("bot", "4", **same) as fourth:
            await partner.cancel("third")
            assert (await result_of(third))["structuredContent"]["errorCode"] == "EXECUTION_CANCELLED"
            assert len(model.requests) == 2
            release.set()
            await result_of(fourth)
    assert [message["content"] for message in model.requests[-1]["messages"]] == ["1", "re: 1", "2", "Hello", "4"]


async def test_text_is_stored_once_however_long_the_conversation(serve, model):
    server = await serve(offering(model.agent()))
    partner, more = await server.partner(), {}
    model.default = "an answer that is long enough to be worth a reference"
    for turn in range(12):
        result = await partner.call("bot", f"question {turn}, which is long enough to be worth a reference", **more)
        more = {"conversationId": result["conversationId"]}
    payloads = str([event.payload for event in await server.events(result["runId"])])
    assert len(model.requests[-1]["messages"]) == 23
    assert (payloads.count("question"), payloads.count("an answer")) == (1, 1)
