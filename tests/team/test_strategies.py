"""How each strategy behaves, with agents that work and with agents that fail."""

import asyncio
import json

import pytest

from agentlog.catalog.fields import derived_id
from tests.support.model import says
from tests.support.partner import frame_where, frames
from tests.support.servers import offering
from tests.support.waiting import until
from tests.team.support import asked, by_model, refusing, saying

FAILED = {"error": "the model answered HTTP 400: no"}


@pytest.fixture
async def abc(start, model):
    by_model(model, a="A!", b="B!", c="C!")
    return await start(model.agent("a"), model.agent("b", capabilities="sql, go"), model.agent("c", role="critic"))


async def test_auto_chooses_by_the_team_and_names_its_choice(start):
    api = await start(saying("a", "A"), saying("b", "B"), saying("supervisor", "S"))
    for agents, chosen in [(["a"], "broadcast"), (["a", "b"], "debate"), (None, "supervisor")]:
        result = await api.run(agents=agents)
        assert result["strategy"] == result["meta"]["strategy"] == chosen


async def test_a_broadcast_feeds_each_round_the_last_ones_replies(start):
    api = await start(saying("a", "a({msg})", delay=0.02), saying("b", "b({msg})"))
    result = await api.run("x", strategy="broadcast", rounds=2)
    assert result["rounds"][0] == {"round": 1, "kind": "broadcast", "responses": {"a": "a(x)", "b": "b(x)"}}
    assert result["final"] == "a(a(x)\n\nb(x))\n\nb(a(x)\n\nb(x))"


@pytest.mark.parametrize("strategy", ["broadcast", "debate", "consensus"])
async def test_a_round_is_parallel(abc, model, strategy):
    release = asyncio.Event()
    model.default = [release, *says("x")]
    run_id = await abc.start(strategy=strategy)
    await until(lambda: model.open == 3)
    release.set()
    assert (await abc.result(run_id)).status == 200


async def test_in_a_sequence_each_sees_the_prompt_and_the_replies_before_it(abc, model):
    result = await abc.run("the job", strategy="sequential", order=["b", "c", "b"])
    assert result["rounds"] == [
        {"step": n, "agent": name, "response": f"{name.upper()}!"} for n, name in enumerate("bcb", 1)
    ]
    first, last = asked(model, "b")
    assert (first, result["final"]) == ("the job", "B!")
    assert last.index("B!") < last.index("C!") < last.index("the job")
    assert "critic" in asked(model, "c")[0]


async def test_debaters_see_the_earlier_rounds_and_the_judge_sees_all(abc, model):
    result = await abc.run(strategy="debate", judge="c")
    assert [entry.get("round") for entry in result["rounds"]] == [1, 2, 3, None]
    assert result["rounds"][-1] == {"step": "judge", "agent": "c", "response": "C!"}
    assert [message.count("A!") for message in asked(model, "c")] == [0, 1, 2, 3]


async def test_the_agent_named_judge_judges(start):
    api = await start(saying("a", "A"), saying("judge", "J"))
    assert (await api.run())["final"] == "J"


async def test_context_hides_and_cuts_what_is_passed_on_for_that_run_only(abc, model):
    await abc.run("a long prompt", rounds=2, judge="b", context={"hide_own": True, "max_chars": 1})
    await abc.run(rounds=2, judge="b")
    _, narrowed, _, plain = asked(model, "a")
    assert "a long prompt" in narrowed
    assert ("[a," in narrowed, "]\nB\n" in narrowed, "B!" in narrowed) == (False, True, False)
    assert "A!" in plain


async def test_the_proposal_with_most_votes_wins_and_nonsense_is_noted(abc, model):
    def voting(proposal, vote):
        return lambda message: vote if "vote" in message else proposal

    by_model(model, a=voting("A!", "b"), b=voting("B!", "I think... **Vote:** b."), c=voting("C!", "bananas"))
    result = await abc.run(strategy="consensus")
    assert result["rounds"] == [
        {"step": "propose", "responses": {"a": "A!", "b": "B!", "c": "C!"}},
        {"step": "vote", "votes": {"a": "b", "b": "I think... **Vote:** b.", "c": "bananas"}},
        {"step": "final", "winner": "b", "votes": {"b": 2}, "response": "B!"},
    ]
    assert result["final"] == "B!"
    (note,) = (await abc.get(f"/runs/{result['meta']['run_id']}"))["notes"]
    assert note.startswith("the vote of c ")


async def test_a_tie_goes_to_the_judge(start):
    api = await start(saying("a", "vote: a"), saying("b", "vote: b"))
    result = await api.run(strategy="consensus", judge="b")
    assert result["rounds"][-1] == {"step": "final", "judge": "b", "votes": {"a": 1, "b": 1}, "response": "vote: b"}


async def test_a_relay_hands_one_draft_along_and_stops_when_it_stays_the_same(abc, model):
    result = await abc.run(strategy="relay", order=["a", "b"], rounds=5)
    steps = [{"step": 1, "agent": "a", "response": "A!"}, {"step": 2, "agent": "b", "response": "B!"}]
    assert result["rounds"] == [{"round": n, "kind": "relay", "steps": steps, "converged": n == 2} for n in (1, 2)]
    assert result["final"] == "B!"
    assert ("B!" in asked(model, "a")[1], "A!" in asked(model, "a")[1]) == (True, False)


async def test_an_empty_reply_does_not_wipe_the_draft(start):
    api = await start(saying("a", "draft"), saying("b", " "))
    assert (await api.run(strategy="relay"))["final"] == "draft"


@pytest.mark.parametrize(
    ("strategy", "final"),
    [("broadcast", "B!"), ("sequential", "B!"), ("debate", "B!"), ("consensus", "B!"), ("relay", "B!")],
)
async def test_a_run_goes_on_without_the_agents_that_fail(abc, model, strategy, final):
    by_model(model, a=refusing, b="B!", c=refusing)
    result = await abc.run(strategy=strategy)
    assert result["final"] == final
    assert json.dumps(FAILED) in json.dumps(result["rounds"][0])
    assert not any("HTTP 400" in message for message in asked(model, "b"))


@pytest.mark.parametrize("strategy", ["broadcast", "sequential", "debate", "consensus", "relay", "supervisor"])
async def test_with_no_answer_at_all_it_is_a_500_that_says_why(abc, model, strategy):
    model.default = refusing
    answer = await abc.attempt(strategy=strategy)
    assert (answer.status, answer.body["error"], answer.body["code"]) == (500, "adapter error", "EXECUTION_FAILED")
    assert FAILED["error"] in answer.body["detail"]
    assert answer.body["rounds"]


async def test_a_judge_that_was_asked_for_is_not_replaced(abc, model):
    by_model(model, a="A!", b="B!", c=refusing)
    answer = await abc.attempt(judge="c", rounds=1)
    assert (answer.status, answer.body["rounds"][-1]) == (500, {"step": "judge", "agent": "c", "response": FAILED})


def leading(*tasks):
    return lambda message: f"Here:\n```json\n{json.dumps({'tasks': tasks})}\n```" if "JSON" in message else "report"


async def test_tasks_start_as_soon_as_they_are_ready_and_see_their_dependencies(abc, model):
    release = asyncio.Event()
    plan = leading(
        {"id": "sum", "description": "add up", "depends_on": ["slow", "next"], "agent": "b"},
        {"id": "slow", "description": "dig", "agent": "c"},
        {"id": "quick", "description": "query", "required_capabilities": ["SQL"]},
        {"id": "next", "description": "check", "depends_on": ["quick"]},
    )
    by_model(model, a=plan, b=lambda message: f"did {message.splitlines()[-1]}", c=[release, *says("dug")])
    run_id = await abc.start("the job", strategy="supervisor")
    await until(lambda: len(asked(model, "b")) == 2)  # `next` has not waited for `slow`
    release.set()
    result = (await abc.result(run_id)).body
    work = result["rounds"][1]
    assert work["subtasks"] == ["add up", "dig", "query", "check"]
    assert work["assigned"] == {"b": ["add up", "query", "check"], "c": ["dig"]}
    assert work["results"] == {"b": "did add up\n\ndid query\n\ndid check", "c": "dug"}
    assert work["plan_info"] == {"format": "json", "notes": []}
    assert work["tasks"][1] | {"duration_ms": 0} == {
        "task_id": "slow",
        "status": "ok",
        "agent": "c",
        "output": "dug",
        "duration_ms": 0,
    }
    summing = asked(model, "b")[-1]
    assert [text in summing for text in ("the job", "dug", "did check", "did query")] == [True, True, True, False]
    assert "b (sql, go); c (critic)" in asked(model, "a")[0]
    assert all(text in asked(model, "a")[1] for text in ("dug", "did add up"))
    assert result["final"] == "report"


async def test_a_failed_task_skips_all_that_depend_on_it_and_no_envelope_holds_the_plans_words(abc, model):
    plan = leading(
        {"id": "zebra1", "description": "x", "agent": "b"},
        {"id": "zebra2", "description": "y", "depends_on": ["zebra1"]},
        {"id": "zebra3", "description": "z", "depends_on": ["zebra2"]},
        {"id": "zebra4", "description": "w", "agent": "c"},
    )
    by_model(model, a=plan, b=refusing, c="C!")
    result = await abc.run(strategy="supervisor")
    statuses = ["error", "skipped", "skipped", "ok"]
    assert [task["status"] for task in result["rounds"][1]["tasks"]] == statuses
    assert len(model.requests) == 4
    run_id = result["meta"]["run_id"]
    tasks = (await abc.get(f"/runs/{run_id}"))["task_list"]
    assert [task["name"] for task in tasks] == ["plan", "zebra1", "zebra2", "zebra3", "zebra4", "report"]
    assert not any("zebra" in str(event.envelope) for event in await abc.server.events(run_id))


async def test_a_cycle_and_an_unknown_worker_are_noted_and_the_work_is_done(abc, model):
    plan = leading(
        {"id": 1, "description": "x", "depends_on": [2]}, {"id": 2, "description": "y", "depends_on": 1, "agent": "z"}
    )
    by_model(model, a=plan, c="C!")
    result = await abc.run(strategy="supervisor", workers=["c"])
    assert [(task["status"], task["agent"]) for task in result["rounds"][1]["tasks"]] == [("ok", "c")] * 2
    cycle, worker = (await abc.get(f"/runs/{result['meta']['run_id']}"))["notes"]
    assert ("cycle" in cycle, "'z'" in worker) == (True, True)


async def test_a_plan_may_name_a_worker_in_any_letter_case(abc, model):
    by_model(model, a=leading({"description": "x", "agent": "C"}), c="C!")
    work = (await abc.run(strategy="supervisor"))["rounds"][1]
    assert (work["assigned"], work["plan_info"]["notes"]) == ({"c": ["x"]}, [])


async def test_lines_go_to_the_workers_in_turn(abc, model):
    by_model(model, a="1. one\n\n2. two\n- three", b="B!", c="C!")
    work = (await abc.run(strategy="supervisor"))["rounds"][1]
    assert (work["assigned"], work["plan_info"]["format"]) == ({"b": ["one", "three"], "c": ["two"]}, "lines")


@pytest.mark.parametrize("strategy", ["broadcast", "sequential", "debate", "consensus", "relay", "supervisor"])
async def test_the_log_holds_a_prompt_and_a_reply_once_however_often_they_are_passed_on(abc, model, strategy):
    by_model(model, a=leading({"description": "x"}, {"description": "y"}), b="reply-of-b " * 9, c="c")
    result = await abc.run("the-prompt " * 9, strategy=strategy, rounds=3, workers=["b"])
    stored = str([event.payload for event in await abc.server.events(result["meta"]["run_id"])])
    assert (stored.count("the-prompt"), stored.count("reply-of-b")) == (9, 9 * len(asked(model, "b")))


async def test_a_configured_team_runs_by_name_and_a_request_can_only_tighten_its_budget(start):
    panel = {"name": "panel", "agents": ["b", "c"], "strategy": "debate", "rounds": 1, "budget": {"max_calls": 3}}
    api = await start(*(saying(name, name) for name in "abc"), teams=[panel])
    result = await api.run(team="panel")
    assert (result["meta"]["agents"], len(result["rounds"])) == (["b", "c"], 2)
    assert (await api.attempt(team="panel", rounds=2, budget={"max_calls": 99})).status == 422
    await api.run()
    await api.run(agents=["b"])
    assert [len((await api.get(f"/runs?agent={name}"))["runs"]) for name in ("panel", "b", "c")] == [2, 4, 3]


async def test_a_partner_calls_a_team_like_any_agent_and_hears_only_its_answer(serve, model):
    heard = asyncio.Event()
    by_model(
        model, a=["aside", 0.15, *says("!")], b=lambda m: ["Ver", heard, *says("dict")] if "judge" in m else "aside"
    )
    panel = {"name": "panel", "agents": ["a", "b"], "rounds": 1, "judge": "b"}
    server = await serve(offering(model.agent("a"), model.agent("b"), teams=[panel]))
    async with (await server.partner()).start("panel", token=1) as response:
        first = [await frame_where(response, lambda frame: frame.data) for _ in range(2)]
        heard.set()
        *progress, last = [frame.json for frame in first + await frames(response) if frame.data]
    content = last["result"]["structuredContent"]
    assert (content["answer"], content["agent"]["id"]) == ("Verdict", derived_id("panel"))
    assert [note["params"]["message"] for note in progress] == ["accepted", "Ver", "dict"]
