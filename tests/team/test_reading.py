"""Making sense of what models write: plans and votes."""

import json
import time
from graphlib import TopologicalSorter

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentlog.engine.strategies.consensus import read_vote
from agentlog.engine.strategies.plan import read_plan
from agentlog.limits import PLAN_TASKS

TWO = '[{"id": "a", "description": "one"}, {"id": "b", "description": "two", "depends_on": ["a"]}]'


@pytest.mark.parametrize(
    ("text", "format", "noted"),
    [
        (f'{{"tasks": {TWO}}}', "json", False),
        (TWO, "json", False),
        (f"好的，计划如下：\n```json\n{TWO}\n```\n完毕。", "json", False),
        (f'See [1] and {{braces}}, or ["x"]. The plan: {{"tasks": {TWO}}}. Good luck!', "json", False),
        ('["one", "two"]', "json", False),
        ('{"tasks": ["one", {"description": "two"}, null]}', "json", True),
        (f'{{"tasks": {TWO[:-1]},]}}', "json", True),
        (f'{{"tasks": {TWO[:-1]}, {{"id": "c", "depends_on":\n["a"], "descr', "json", True),
        ("1. one\r\n2) two\r\n", "lines", True),
        ("```\n- one\n---\n2、two\n```", "lines", True),
    ],
)
def test_a_plan_is_found_however_it_is_dressed(text, format, noted):
    plan = read_plan(text, "prompt")
    assert ([task.description for task in plan.tasks], plan.format, bool(plan.notes)) == (["one", "two"], format, noted)


@pytest.mark.parametrize("text", ["", " \n", "[]", '{"tasks": []}', '{"tasks": [{"id": 1}]}'])
def test_without_tasks_the_prompt_is_the_task(text):
    plan = read_plan(text, "prompt")
    assert ([task.description for task in plan.tasks], plan.format, len(plan.notes)) == (["prompt"], "none", 1)


def test_a_long_plan_is_cut_and_says_so():
    plan = read_plan("\n".join(f"task {n}" for n in range(100)), "")
    assert (len(plan.tasks), "100 tasks" in plan.notes[-1]) == (PLAN_TASKS, True)


def test_a_cycle_loses_only_its_forward_edge():
    tasks = [{"id": name, "description": "x", "depends_on": [need]} for name, need in ("ac", "ba", "cb", "de", "e?")]
    assert [task.depends_on for task in read_plan(json.dumps(tasks), "").tasks] == [[], ["a"], ["b"], ["e"], []]


@pytest.mark.parametrize(
    "unit", ['[{"a":', '{"', '["x"] ', '[{"a":1},', '{"description": "\\ud800"}', '["' + "9" * 5000]
)
def test_degenerate_output_is_read_quickly(unit):
    began = time.process_time()
    plan = read_plan(unit * (4_000_000 // len(unit)), "prompt")
    assert time.process_time() - began < 2
    assert orjson.dumps(plan)


IDS = st.sampled_from(["a", "b", "c", "a-2", "t1", 1, None, [], {}])
TASK = st.fixed_dictionaries(
    {"description": st.text(max_size=3)}, optional={"id": IDS, "depends_on": st.lists(IDS, max_size=4) | IDS}
)


@given(st.lists(TASK, max_size=8).map(json.dumps) | st.text('[]{}":,ab\n'))
def test_any_plan_becomes_a_graph_that_can_be_run(text):
    tasks = read_plan(text, "prompt").tasks
    order = list(TopologicalSorter({task.id: task.depends_on for task in tasks}).static_order())
    assert tasks
    assert sorted(order) == sorted(task.id for task in tasks)


@pytest.mark.parametrize(
    ("reply", "vote"),
    [
        ("al", "al"),
        (" **Alpha**.\n", "alpha"),
        ("vote: alpha 2", "alpha 2"),
        ("al is weak.\nVOTE: `alpha`, for its clarity", "alpha"),
        ('{"vote": "al"}', "al"),
        ("投票：研究员。", "研究员"),
        ("vote: c++", "c++"),
        ("vote: alphabet", None),
        ("vote: al-x", None),
        ("not alpha", None),
        ("vote: al\nvote: alpha", None),
        ("", None),
    ],
)
def test_a_vote_is_a_whole_name(reply, vote):
    assert read_vote(reply, ["al", "alpha", "alpha 2", "研究员", "c++"]) == vote
