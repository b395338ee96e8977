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
AS_ADMIN = ("--token", "admin-token")


async def paused_last_turn(server, *before):
    talk = await Conversation.begin(server)
    for message in (*before, "I grow quinces in Malmö"):
        await talk.say(message)
    calling = asyncio.create_task(talk.say("Pay."))
    (approval,) = await waiting(server)
    await reaching(server, approval["run_id"], "paused")
    return talk, calling, approval


async def preview(server, *scope):
    return " ".join((await cli(server, "erase", *scope, "--dry-run")).out.split())


async def test_a_decision_hashes_each_turn_once(serve, code, monkeypatch):
    server = await serve(code(SOURCE % "run.history[0].content", people=PEOPLE).config)
    talk, calling, approval = await paused_last_turn(server)
    checked, check = [], chain.check_stream
    monkeypatch.setattr(chain, "check_stream", lambda rows: checked.append(rows[0].stream) or check(rows))
    await decide(server, approval)
    await calling
    assert sorted(checked) == sorted(talk.runs)


@pytest.mark.sqlite_only
async def test_no_erasure_takes_a_turn_until_the_one_that_remembers_it_has_ended(serve, code):
    agent = code(SOURCE % "run.history[0].content", people=PEOPLE)
    server = await serve(agent.config, **WITH_TOKENS)
    talk, calling, approval = await paused_last_turn(server)
    first, conversation = talk.runs[0], talk.where["conversationId"]
    refused = await cli(server, "erase", first, "--yes", *AS_ADMIN)
    assert (refused.status, approval["run_id"] in refused.err) == (2, True)
    for scope in (["--conversation", conversation], ["--company", "acme"], ["--text", "quinces"]):
        ran = await cli(server, "erase", *scope, "--yes", "--json", *AS_ADMIN)
        assert (ran.status, ran.json["runs"], first in ran.json["unfinished"]) == (1, 0, True), scope
    assert f"Run {first[:12]} is left as it is" in await preview(server, "--text", "quinces")
    page = await (await Visitor(server).sign_in()).post("/erasure", {"conversation": conversation})
    assert "Nothing to erase" in page.text and "a turn that remembers it" in page.text
    await decide(server, approval)
    assert ((await calling)["answer"], len(agent.module().calls)) == ("ok", 2)
    assert (await Admin(server).post("erasures", {"conversation": conversation}))["runs"] == 2
    assert files_holding(server.location.data_dir, "quinces") == []


@pytest.mark.parametrize(("window", "kept"), [(None, [1, 2, 3]), (2, [2, 3]), (0, [3])])
async def test_retention_waits_with_only_the_turns_that_a_paused_one_remembers(serve, model, hub, window, kept):
    server = await serve(guarded_desk(model, hub, coordinator={"context": {"window": window}}), **WITH_TOKENS)
    model.script += ["Hello.", "Noted.", refunds(5), refunds(5000), "Paid."]
    _, calling, approval = await paused_last_turn(server, "Hello.")

    async def turns_after_retention():
        await server.runtime.eraser.enforce_retention(0)
        return sorted(run.turn for run in await server.runs() if not run.erased)

    assert await turns_after_retention() == kept
    await decide(server, approval)
    assert ((await calling)["answer"], refunded(hub)) == ("Paid.", [5, 5000])
    assert await turns_after_retention() == []


async def test_a_run_that_has_lost_a_turn_all_the_same_repeats_no_write_and_names_the_cause(serve, model, hub):
    """An earlier release may have erased it."""
    server = await serve(guarded_desk(model, hub), **WITH_TOKENS)
    model.script += ["Noted.", refunds(5), refunds(5000), refunds(5)]
    talk, calling, approval = await paused_last_turn(server)
    await server.runtime.eraser.repeat(talk.runs[:1], "test")
    await decide(server, approval)
    await calling
    failed = await reaching(server, approval["run_id"], "failed")
    assert "had read turn 1 of its conversation, since erased" in failed.ended.payload["detail"]
    assert refunded(hub) == [5]
