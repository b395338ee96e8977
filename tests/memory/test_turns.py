"""Which earlier turns a model sees, and with which tool calls."""

import asyncio

import orjson
import pytest

from agentlog.audit.replay import replay_stored
from agentlog.catalog.prompts import PROMPTS, RULES
from agentlog.projections.turns import ALLOWED_CHARS, CALL_CHARS
from tests.audit import independent
from tests.audit.support import WITH_TOKENS, cli, export
from tests.hubs.support import DROP, calls, desk, look, rebuilt_requests, refund, text
from tests.memory.support import Conversation, refusal, sent, stored
from tests.support.admin import Admin
from tests.support.servers import offering
from tests.support.waiting import until
from tests.team.support import Api

NO_ANSWER = PROMPTS["solo"]["no_answer"]
REFUND, LOOK = [("refund", '{"order":"7"}')], [("look", '{"order":"7"}')]


def broken(body):
    return refusal("invalid_request_error", "No.")


@pytest.mark.parametrize(("window", "turns"), [(0, 0), (1, 0), (3, 1), (4, 2)])
async def test_history_begins_with_a_user_and_parts_no_call_from_its_result(serve, model, hub, window, turns):
    talk = await Conversation.begin(await serve(desk(model, hub.url, coordinator={"context": {"window": window}})))
    for _ in range(4):
        model.script = [look(), "Paid."]
        await talk.say("Is it?")
    assert sent(model.requests[-2]) == ["Is it?", LOOK, "look 7: done", "Paid."] * turns + ["Is it?"]


async def test_a_turn_remembers_calls_and_results_and_holds_no_copy_of_them(serve, model, hub, tmp_path):
    talk = await Conversation.begin(await serve(desk(model, hub.url), **WITH_TOKENS))
    hub.script = [text("voucher V-1"), text("no luck", isError=True)]
    model.script = [refund("k-9"), calls(("look", {"order": "q-8"}), ("invented", {}), reasoning_content="hm"), "Done."]
    await talk.say("Refund")
    first_id = model.requests[1]["messages"][1]["tool_calls"][0]["id"]
    model.script = [look(), "V-1."]
    await talk.say("Which voucher?")
    body = model.requests[3]
    refunded, looked = [("refund", '{"order":"k-9"}')], [("look", '{"order":"q-8"}')]
    assert sent(body) == ["Refund", refunded, "voucher V-1", looked, "Error: no luck", "Done.", "Which voucher?"]
    ids = [call["id"] for message in body["messages"] for call in message.get("tool_calls", ())]
    assert ids == [message["tool_call_id"] for message in body["messages"] if message["role"] == "tool"]
    assert len(set(ids)) == 2 and b'"hm"' not in orjson.dumps(body)
    streams = await stored(talk.server)
    for words in ("k-9", "q-8", "voucher V-1", "no luck", f'"{first_id}"'):
        assert [stream for stream, data in streams.items() if words.encode() in data] == talk.runs[:1], words
    await talk.check_the_record(model, tmp_path)


async def test_remembered_calls_are_bounded_and_reads_evict_no_write(serve, model, hub, tmp_path):
    talk = await Conversation.begin(await serve(desk(model, hub.url), **WITH_TOKENS))
    model.script = [refund("7" * CALL_CHARS), "Done."]
    hub.script = [text("voucher V-1")]
    await talk.say("Refund")
    for n in range(6):
        model.script, hub.script = [look(), "Seen."], [text(str(n) * 50_000)]
        await talk.say("Look")
    messages = model.requests[-2]["messages"]
    voucher, *results = [message["content"] for message in messages if message["role"] == "tool"]
    assert voucher == "voucher V-1" and "too long" in messages[1]["tool_calls"][0]["function"]["arguments"]
    assert results == [f"{str(n) * CALL_CHARS}\n[The rest of this result is left out.]" for n in (2, 3, 4)]
    assert sum(map(len, results)) < ALLOWED_CHARS
    await talk.check_the_record(model, tmp_path)


async def test_calls_are_remembered_only_for_the_same_agent_and_the_same_app(serve, model, hub, tmp_path):
    agents = [model.agent(name, skills=["desk"]) for name in "ab"]
    config = desk(model, hub.url, *agents, teams=[{"name": "pair", "agents": ["a", "b"], "strategy": "sequential"}])
    talk = await Conversation.begin(server := await serve(config, **WITH_TOKENS), "pair")
    model.script = [look(), "Paid.", "Agreed."]
    await talk.say("Is it?")
    await talk.say("Sure?")
    a, b = model.requests[-2:]
    assert (sent(a)[:-1], sent(b)[:-1]) == (["Is it?", LOOK, "look 7: done", "Agreed."], ["Is it?", "Agreed."])
    rival = await server.partner("rival-server")
    assert (await rival.call("pair", **talk.where))["errorCode"] == "CONVERSATION_NOT_FOUND"
    await talk.check_the_record(model, tmp_path)


@pytest.mark.parametrize("ending", ["EXECUTION_FAILED", "EXECUTION_CANCELLED", "OUTCOME_UNKNOWN"])
async def test_a_turn_that_wrote_and_has_no_answer_is_remembered_with_its_write(serve, model, hub, tmp_path, ending):
    talk = await Conversation.begin(await serve(desk(model, hub.url), **WITH_TOKENS))
    model.script = [look(), broken]
    await talk.say("This one only read")
    model.script = [refund(), [asyncio.Event()] if ending == "EXECUTION_CANCELLED" else broken]
    hub.script = [DROP] * (ending == "OUTCOME_UNKNOWN")
    call = asyncio.create_task(talk.say("Refund", rpc_id="slow"))
    if ending == "EXECUTION_CANCELLED":
        await until(lambda: not model.script)
        await talk.partner.cancel("slow")
    assert (await call)["errorCode"] == ending
    model.script = []
    await talk.say("Did it work?")
    question, called, result, answer, _ = sent(model.requests[-1])
    assert (question, called, answer) == ("Refund", REFUND, NO_ANSWER)
    assert result.startswith("This call may or may not" if ending == "OUTCOME_UNKNOWN" else "refund 7: done")
    await talk.check_the_record(model, tmp_path)


async def test_the_record_does_not_grow_with_the_turns_before_whatever_became_of_them(serve, model, hub):
    talk = await Conversation.begin(await serve(desk(model, hub.url)))
    for _ in range(16):
        for script in ([broken], [refund("7" * 1000), broken], [look("7" * 1000), "Seen."]):
            model.script = script
            await talk.say("Go")
    streams = await stored(talk.server)
    assert len(streams[talk.runs[-1]]) < len(streams[talk.runs[29]]) + 60  # numbers gain digits
    assert sent(model.requests[-1]).count(NO_ANSWER) == 16


async def test_a_turn_reads_only_the_results_that_it_sends(serve, model, hub, monkeypatch):
    server = await serve(desk(model, hub.url))
    talk, query, read = await Conversation.begin(server), server.runtime.store.query, []

    async def counting(sql, *params):
        rows = await query(sql, *params)
        read.extend(len(value) for row in rows for value in row if isinstance(value, bytes))
        return rows

    for _ in range(20):
        model.script, hub.script = [look(), "Seen."], [text("x" * 100_000)]
        await talk.say("Look")
    monkeypatch.setattr(server.runtime.store, "query", counting)
    await talk.say("And?")
    assert sum(size > 100_000 for size in read) == sent(model.requests[-1]).count(LOOK) == 3


async def test_erasure_knows_that_a_failed_write_was_remembered_and_forked(serve, model, hub, tmp_path):
    server = await serve(desk(model, hub.url), **WITH_TOKENS)
    talk = await Conversation.begin(server)
    model.script, hub.script = [refund("quince"), broken], [text("Voucher for the kumquats.")]
    await talk.say("Refund")
    model.script = ["Voucher for the kumquats."]
    await talk.say("Which?")
    await talk.say("Thanks")
    fork = (await Admin(server).send("POST", f"runs/{talk.runs[2]}/forks", {"at": "answer/turn/1"}))[1]["run_id"]
    await Api(server, "admin-token").result(fork)
    assert model.requests[-1] == model.requests[-2]
    assert independent.requests((await export(server, fork, tmp_path)).read_bytes())[-1][1] == orjson.dumps(
        model.requests[-1]
    )
    plan = (await cli(server, "erase", talk.runs[0], "--yes", "--json", "--token", "admin-token")).json
    assert plan["forks"] == [fork]
    assert [(t["turn"], t["quotes"], t["replayable"]) for t in plan["later_turns"]] == [
        (2, True, False),
        (3, False, False),
    ]
    assert not any(b"quince" in data for data in (await stored(server)).values())
    shown = await cli(server, "trace", talk.runs[2], "--step", "answer/turn/1", "--json")
    assert "[erased]" in shown.out and "Which?" in shown.out
    async with server.location.open(write=False) as store:
        assert (await replay_stored(store, talk.runs[2])).verdict == "erased"
    await talk.say("Again")
    assert sent(model.requests[-1])[0] == "Which?"
    await rebuilt_requests(server, talk.runs[3])


async def test_a_blank_answer_is_never_sent_back(serve, model):
    server = await serve(offering(model.agent(), {"name": "mute", "message_template": " "}), **WITH_TOKENS)
    api = Api(server, "admin-token")
    await api.run("Well?", session_id="s", strategy="sequential", order=["mute"])
    await api.run("Hello?", session_id="s", strategy="sequential", order=["bot"])
    assert sent(model.requests[-1])[:2] == ["Well?", NO_ANSWER]


async def test_a_run_that_pinned_version_1_keeps_its_memory(serve, model, hub, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier_code:
        earlier_code.setitem(RULES, "memory", 1)
        server = await serve(desk(model, hub.url, coordinator={"context": {"window": 3}}), **WITH_TOKENS)
        talk = await Conversation.begin(server)
        for n, script in enumerate([["a"], [refund(), broken], [look(), "c"], ["d"]]):
            model.script = script
            await talk.say(str(n))
    assert sent(model.requests[-1]) == ["a", "2", "c", "3"]
    await talk.check_the_record(model, tmp_path)
