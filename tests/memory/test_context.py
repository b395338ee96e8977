"""A conversation that outgrows its model's context."""

import asyncio

from tests.audit.support import WITH_TOKENS, cli
from tests.hubs.support import desk, look, outcomes, text
from tests.memory.support import Conversation, sent, with_context
from tests.support.admin import Admin
from tests.support.servers import offering
from tests.support.waiting import until
from tests.team.support import Api


async def test_the_oldest_turns_are_left_out_and_that_is_found_only_once(serve, model, tmp_path):
    config = offering(model.agent(), coordinator={"budget": {"max_calls": 1}})
    talk = await Conversation.begin(server := await serve(config, **WITH_TOKENS))
    model.default = with_context(1000)
    results = [await talk.say(f"{n:0100}") for n in range(1, 41)]
    assert {result["status"] for result in results} == {"COMPLETED"}
    assert len(model.requests) == 41
    assert [n for n, result in enumerate(results, 1) if "omittedTurns" in result] == list(range(10, 41))
    first, *_ = kept = sent(model.requests[-1])
    assert int(first) == results[-1]["omittedTurns"] + 1 and len(kept) > 10
    assert outcomes(await server.record(talk.runs[9])) == {"answer": ["error"], "answer/shorter/1": ["ok"]}
    assert f"turns up to {int(first) - 1} were left out" in (await cli(server, "trace", talk.runs[-1])).out
    await talk.check_the_record(model, tmp_path)

    for parent, at in ((talk.runs[-1], "answer"), (talk.runs[9], "answer/shorter/1")):
        before = len(model.requests)
        fork = (await Admin(server).send("POST", f"runs/{parent}/forks", {"at": at}))[1]["run_id"]
        assert (await Api(server, "admin-token").result(fork)).body["meta"]["omitted_turns"]
        assert len(model.requests) == before + 1

    await server.change("agents", (await server.record(talk.runs[0])).accepted.envelope["agent"], model="larger")
    model.default = with_context(10_000)
    assert "omittedTurns" not in await talk.say("All of it?")
    assert len(model.requests[-1]["messages"]) == 81


async def test_a_message_that_is_too_long_by_itself_has_its_code_and_costs_no_history(serve, model):
    server = await serve(offering(model.agent()), **WITH_TOKENS)
    talk, model.default = await Conversation.begin(server), with_context(1000)
    assert (await talk.say("x" * 1001))["errorCode"] == "CONTEXT_TOO_LONG"
    for _ in range(20):
        await talk.say("Short")
    before = len(model.requests)
    assert (await talk.say("x" * 1001))["errorCode"] == "CONTEXT_TOO_LONG"
    assert len(model.requests) - before <= 6 and len(model.requests[-1]["messages"]) == 1
    assert "omittedTurns" not in await talk.say("Short")
    answer = await Api(server, "admin-token").attempt("x" * 1001)
    assert (answer.status, answer.body["code"]) == (422, "CONTEXT_TOO_LONG")


async def test_a_large_result_crowds_history_out_for_its_own_turn_only(serve, model, hub, tmp_path):
    config = desk(model, hub.url, coordinator={"context": {"max_chars": 200}})
    talk = await Conversation.begin(await serve(config, **WITH_TOKENS))
    model.default = with_context(5000)
    for n in range(5):
        await talk.say(f"{n:0200}")
    replies = iter([look(), look(), "Seen."])
    model.default, hub.script = with_context(5000, lambda body: next(replies)), [text("x" * 4700)]
    assert (await talk.say("Look"))["omittedTurns"] >= 4
    assert not [name for name in (await talk.server.record(talk.runs[-1])).steps if "turn/3/shorter" in name]
    model.default = with_context(5000)
    assert "omittedTurns" not in await talk.say("And?")
    assert sent(model.requests[-1]).count([("look", '{"order":"7"}')]) == 2
    await talk.check_the_record(model, tmp_path)


async def test_each_backend_has_its_own_room(serve, model):
    backends = [{"kind": "openai", "base_url": model.url, "model": name} for name in ("small", "large")]
    talk = await Conversation.begin(await serve(offering({"name": "bot", "kind": "fallback", "backends": backends})))
    model.default = lambda body: with_context(300 if body["model"] == "small" else 2000)(body)
    results = [await talk.say("x" * 100) for _ in range(4)]
    assert results[-1]["omittedTurns"] and {body["model"] for body in model.requests} == {"small"}
    assert "omittedTurns" not in await talk.say("x" * 400)
    assert (model.requests[-1]["model"], len(model.requests[-1]["messages"])) == ("large", 9)
    assert (await talk.say("x" * 2001))["errorCode"] == "CONTEXT_TOO_LONG"


async def test_a_recovered_run_goes_on_with_the_shorter_request(serve, model):
    talk = await Conversation.begin(server := await serve(offering(model.agent())))
    model.default = with_context(300)
    for _ in range(2):
        await talk.say("x" * 100)
    model.default = with_context(300, lambda body: [asyncio.Event()])
    call = asyncio.create_task(talk.say("x" * 100, request_id="third"))
    await until(lambda: model.open)
    model.default = with_context(300)
    await server.restart()
    await asyncio.gather(call, return_exceptions=True)
    assert (await talk.say("x" * 100, request_id="third"))["omittedTurns"] == 1
    assert len(model.requests) == 5 and model.requests[-1] == model.requests[-2]
