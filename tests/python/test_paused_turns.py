"""A paused turn that has read an earlier one: deciding on it, and erasing that earlier one."""

import asyncio

import pytest

from agentlog.audit import chain
from tests.audit.support import WITH_TOKENS, cli, files_holding
from tests.console.support import Visitor
from tests.memory.support import Conversation
from tests.people.support import PEOPLE, decide, guarded_desk, reaching, refunded, refunds, waiting
from tests.support.admin import Admin

SOURCE = """
    @step
    async def pay(note):
        calls.append(note)

    async def handle(run):
        if run.message == "Pay.":
            await pay(%s)
            await run.approve("more")
            await pay("the rest")
        return "ok"
"""
WARNING = "is unfinished, and has read an erased turn: it may fail when it goes on"


async def paused_second_turn(server):
    talk = await Conversation.begin(server)
    await talk.say("I grow quinces in Malmö")
    calling = asyncio.create_task(talk.say("Pay."))
    (approval,) = await waiting(server)
    await reaching(server, approval["run_id"], "paused")
    return talk, calling, approval


async def preview(server, *scope):
    return " ".join((await cli(server, "erase", *scope, "--dry-run")).out.split())


async def test_a_decision_hashes_each_turn_once(serve, code, monkeypatch):
    server = await serve(code(SOURCE % "run.history[0].content", people=PEOPLE).config)
    talk, calling, approval = await paused_second_turn(server)
    checked, check = [], chain.check_stream
    monkeypatch.setattr(chain, "check_stream", lambda rows: checked.append(rows[0].stream) or check(rows))
    await decide(server, approval)
    await calling
    assert sorted(checked) == sorted(talk.runs)


@pytest.mark.sqlite_only
async def test_the_erasure_warns_and_the_failure_names_its_cause(serve, code):
    agent = code(SOURCE % "run.history[0].content", people=PEOPLE)
    server = await serve(agent.config, **WITH_TOKENS)
    talk, calling, approval = await paused_second_turn(server)
    conversation = talk.where["conversationId"]
    for scope in ([talk.runs[0]], ["--conversation", conversation], ["--company", "acme"], ["--text", "quinces"]):
        assert WARNING in await preview(server, *scope), scope
    page = await (await Visitor(server).sign_in()).post("/erasure", {"conversation": conversation})
    assert f"Turn 2 {WARNING}" in page.text
    (later,) = (await Admin(server).post("erasures", {"conversation": conversation}))["later_turns"]
    assert (later["run_id"], later["may_fail"]) == (approval["run_id"], True)
    await decide(server, approval)
    await calling
    failed = await reaching(server, approval["run_id"], "failed")
    assert "had read turn 1 of its conversation, since erased" in failed.ended.payload["detail"]
    assert (len(agent.module().calls), files_holding(server.location.data_dir, "quinces")) == (1, [])


async def test_code_that_has_written_nothing_fails_for_the_same_cause(serve, code):
    source = SOURCE.replace("@step", '@step(risk="read")') % "run.history[0].content if run.history else ''"
    server = await serve(code(source, people=PEOPLE).config, **WITH_TOKENS)
    talk, calling, approval = await paused_second_turn(server)
    await Admin(server).post("erasures", {"run": talk.runs[0]})
    await decide(server, approval)
    await calling
    assert "since erased" in (await reaching(server, approval["run_id"], "failed")).ended.payload["detail"]


@pytest.mark.parametrize(("note", "is_warned"), [("'some'", False), ("run.history is None", True)])
async def test_code_whose_calls_do_not_depend_on_the_turn_goes_on(serve, code, note, is_warned):
    agent = code(SOURCE % note, people=PEOPLE)
    server = await serve(agent.config, **WITH_TOKENS)
    talk, calling, approval = await paused_second_turn(server)
    assert (WARNING in await preview(server, talk.runs[0])) == is_warned
    await Admin(server).post("erasures", {"run": talk.runs[0]})
    await decide(server, approval)
    assert ((await calling)["answer"], len(agent.module().calls)) == ("ok", 2)


async def test_a_models_turn_is_warned_of_too_and_repeats_no_write(serve, model, hub):
    server = await serve(guarded_desk(model, hub), **WITH_TOKENS)
    model.script += ["Noted.", refunds(5), refunds(5000), refunds(5)]
    talk, calling, approval = await paused_second_turn(server)
    assert WARNING in await preview(server, talk.runs[0])
    await Admin(server).post("erasures", {"run": talk.runs[0]})
    await decide(server, approval)
    await calling
    failed = await reaching(server, approval["run_id"], "failed")
    assert ("since erased" in failed.ended.payload["detail"], refunded(hub)) == (True, [5])
