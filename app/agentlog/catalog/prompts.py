"""The words that agentlog itself says to models, and the versions of its rules. A run pins both.

So a template can be reworded freely. Its `${placeholders}` must still be given for as long as a run may have it.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

# What shapes a request and is code, not data. To change one, raise its number, and keep the old behaviour for runs
# that pinned the old number. Safety checks are no rule: they apply to every new step, as they are today.
RULES = {
    "memory": 2,  # which earlier turns a model sees
    "tools": 1,  # how tools are named, and how a tool loop's turns follow each other
    "strategy": 1,  # which steps the run's strategy takes, and how it reads votes and plans
}

ROUNDS = {"broadcast": 1, "debate": 3, "relay": 2}  # unless the team or the request says otherwise

_LANGUAGE = "Write in the language of the task."
_TEAM = "A team is working on this task: ${task}"


def _briefing(instruction: str) -> str:
    """The task comes last: small models otherwise carry on the transcript, where they should answer."""
    opening = "A team is working on the task given at the end. Its work so far:"
    return f"{opening}${{work}}{instruction} {_LANGUAGE}\n\nThe task: ${{task}}"


_EVERY_RUN = {
    "tool_error": "Error: ${error}",
    "tool_unknown": "This call may or may not have taken effect: ${error}",
    "long_arguments": '{"omitted": "The arguments are too long to repeat here."}',
    "long_result": "${result}\n[The rest of this result is left out.]",
    "no_answer": "[This turn ended with no reply. Any action that it took still stands.]",
    "output_schema": "Give your final answer as nothing but one JSON value that fits this JSON Schema:\n${schema}",
    "unfit_answer": "That answer does not fit the JSON Schema: ${problems}. Give the corrected JSON, and nothing else.",
}
_MEMBERS = _EVERY_RUN | {"you_are": "\n\nYou are ${name}.", "you_are_with_role": "\n\nYou are ${name} (${role})."}
_REPLY = "\n\n[${name}]\n${text}"

PROMPTS: dict[str, dict[str, str]] = {
    "solo": _EVERY_RUN,
    "broadcast": _EVERY_RUN,
    "sequential": {
        **_MEMBERS,
        "reply": _REPLY,
        "continue": _briefing("${you_are} Do your part of the task, building on the work above."),
    },
    "debate": {
        **_MEMBERS,
        "argument": "\n\n[${name}, round ${round}]\n${text}",
        "argue": _briefing("${you_are} Challenge what is wrong above, keep what is right, and give your best answer."),
        "conclude": _briefing("\n\nYou are the judge. Weigh the arguments above, and give only the final answer."),
    },
    "consensus": {
        **_MEMBERS,
        "reply": _REPLY,
        "vote": "A team has proposals for this task: ${task}${work}${you_are} Which proposal is best? "
        'Reply with one line, "vote: <name>", where <name> is one of: ${names}',
        "decide": _briefing("\n\nYou are the judge. Choose or combine the proposals above, and give only the answer."),
    },
    "relay": {
        **_MEMBERS,
        "draft": "\n\n[draft]\n${text}",
        "rewrite": _briefing(
            "${you_are} Improve the draft. Reply with the whole new draft and nothing else. "
            "If it needs no change, repeat it."
        ),
    },
    "supervisor": {
        **_MEMBERS,
        "plan": _TEAM + "\n\nWorkers: ${workers}\n\nYou lead these workers. "
        "Split the task into a few subtasks that each make sense alone. "
        "A subtask sees the results of those in its depends_on, and the rest run in parallel. "
        "Describe them in the language of the task. Reply with JSON only, in this form: "
        '{"tasks": [{"id": <text>, "description": <text>, "agent": <a worker\'s name>, "depends_on": [<ids>]}]}',
        "input": "\n\n[result of ${id}]\n${text}",
        "work": _TEAM + "${work}${you_are} Do only your subtask, and reply with its result. "
        f"{_LANGUAGE}\n\nYour subtask:\n${{subtask}}",
        "result": "\n\n[${id}, by ${name}: ${subtask}]\n${text}",
        "no_result": "(This could not be done.)",
        "report": _briefing(
            "\n\nYou lead this team. From the results above, give the final answer. Say so if a part could not be done."
        ),
    },
}


@lru_cache(maxsize=256)
def _parse(template: str) -> tuple[str, list[tuple[str, str]]]:
    """The text before the first placeholder, and each placeholder's name with the text after it."""
    opening, *rest = re.split(r"\$\{(\w+)}", template)
    return opening, list(zip(rest[::2], rest[1::2], strict=True))


def render(template: str, values: dict[str, str | Sequence[str]]) -> list[str]:
    """The text, in pieces. A value that is given as a list keeps its own pieces, so the log can refer to them."""
    pieces: list[str] = []
    text, placeholders = _parse(template)
    for name, after in placeholders:
        value = values[name]
        if isinstance(value, str):
            text = f"{text}{value}{after}"
        else:
            pieces += (text, *value) if text else value
            text = after
    return [*pieces, text] if text else pieces
