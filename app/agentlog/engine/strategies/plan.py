"""Reading a supervisor's plan. Whatever a model writes, the result is a graph of tasks with no cycle."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from agentlog import limits

_FALSE_STARTS = 200  # brackets that begin no JSON; each may cost a pass over the text
_OPENING = re.compile(r'\{\s*"|\[\s*[{"]')
_BULLET = re.compile(r"^(?:[-*•]\s|\d{1,3}(?:[.)]\s|[、．）]))")


@dataclass(slots=True)
class Subtask:
    id: str
    description: str
    agent: str = ""
    depends_on: list[str] = field(default_factory=list)
    capabilities: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Plan:
    format: str = "json"  # or `lines`, or `none`
    tasks: list[Subtask] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was wrong with it, and what was done about that


def read_plan(text: str, prompt: str) -> Plan:
    plan = Plan()
    if len(text) > limits.PLAN_CHARS:
        plan.notes.append(f"only the first {limits.PLAN_CHARS} characters of the plan were read")
        text = text[: limits.PLAN_CHARS]
    items = _json_items(text, plan)
    if items is None:
        plan.format = "lines"
        plan.notes.append("the plan is not JSON, so each line is a task")
        lines = (_BULLET.sub("", line.strip()).strip() for line in text.split("\n"))
        items = [line for line in lines if any(map(str.isalnum, line)) and not line.startswith("```")]
    if len(items) > limits.PLAN_TASKS:
        plan.notes.append(f"the plan has {len(items)} tasks, and only the first {limits.PLAN_TASKS} were kept")
    for n, item in enumerate(items[: limits.PLAN_TASKS], 1):
        _add_task(plan, n, item)
    if not plan.tasks:
        return Plan("none", [Subtask("t1", prompt)], ["the plan has no tasks, so the whole prompt is one task"])
    _untangle(plan)
    return plan


def _json_items(text: str, plan: Plan) -> list[Any] | None:
    """The items of the first list of tasks in the text or, where that is broken, the tasks that are whole."""
    loose = []
    for start, value in _json_values(text):
        if isinstance(value, dict):
            if isinstance(value.get("tasks"), list):
                return list(value["tasks"])
            if "description" in value:
                loose.append(value)
        elif any(isinstance(item, dict) and "description" in item for item in value) or (
            not loose and not text[text.rfind("\n", 0, start) + 1 : start].strip()
        ):
            return list(value)
    if loose:
        plan.notes.append("the plan is not one JSON list, so the tasks that are whole were used")
    return loose or None


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    decoder, position, misses = json.JSONDecoder(strict=False), 0, 0
    while misses < _FALSE_STARTS and (opening := _OPENING.search(text, position)):
        try:
            value, position = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            position, misses = opening.start() + 1, misses + 1
        else:
            yield opening.start(), value


def _add_task(plan: Plan, n: int, item: Any) -> None:
    fields = item if isinstance(item, dict) else {"description": item}
    if not (description := _text(fields.get("description"))):
        plan.notes.append(f"item {n} of the plan has no description, and was left out")
        return
    task_id = given = _text(fields.get("id")) or f"t{n}"
    while any(task.id == task_id for task in plan.tasks):
        task_id += f"-{n}"
    if task_id != given:
        plan.notes.append(f"the id {given!r} is used twice, so the later task is {task_id!r}")
    needs, capabilities = _texts(fields.get("depends_on")), _texts(fields.get("required_capabilities"))
    plan.tasks.append(Subtask(task_id, description, _text(fields.get("agent")), needs, capabilities))


def _text(value: Any) -> str:
    """JSON can spell half of a surrogate pair, which no log can hold."""
    return str(value).strip().encode(errors="replace").decode() if isinstance(value, str | int | float) else ""


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list) else value.split(",") if isinstance(value, str) else [value]
    return list(dict.fromkeys(filter(None, map(_text, values))))


def _untangle(plan: Plan) -> None:
    """Drop dependencies on no task, and from each cycle one that points forward in the plan."""
    order = {task.id: n for n, task in enumerate(plan.tasks)}
    for task in plan.tasks:
        if unknown := [name for name in task.depends_on if name not in order]:
            plan.notes.append(f"task {task.id!r} depends on unknown tasks, which were ignored: {', '.join(unknown)}")
    edges = [(task, name) for task in plan.tasks for name in task.depends_on if name in order]
    upstream = {name: {name} for name in order}  # each task, and all that it waits for
    for task in plan.tasks:
        task.depends_on = []
    for task, name in sorted(edges, key=lambda edge: order[edge[1]] >= order[edge[0].id]):
        if task.id in upstream[name]:
            plan.notes.append(f"task {task.id!r} depends on {name!r} in a cycle, so that dependency was dropped")
            continue
        task.depends_on.append(name)
        for waited_for in upstream.values():
            if task.id in waited_for:
                waited_for |= upstream[name]
