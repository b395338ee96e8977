"""What events of format 1 leave to the code that wrote them: its defaults, its prompts and its encoding.

This module is frozen. It repeats things that today's code also has, so that those are free to change.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import Any

from agentlog.log.event import DAY, AnyEvent
from agentlog.log.events import Json
from agentlog.messages import Message, ModelRequest, ToolResult, ToolSpec

_SETUP: Json = {
    **dict.fromkeys(("display", "judge", "order", "workers", "cache")),
    "rules": {"memory": 1, "tools": 1, "strategy": 1},
}
_ROUNDS = {"broadcast": 1, "debate": 3, "relay": 2}
_BUDGET = dict.fromkeys(("max_calls", "max_tokens", "max_cost", "max_seconds"))
_CONTEXT = {"window": None, "max_chars": None, "hide_own": False}
_DISPLAY = {"description": "", "icon_url": None}
_AGENT: Json = {
    **dict.fromkeys(("icon_url", "role", "system_prompt")),
    "description": "",
    "enabled": True,
    "capabilities": [],
    "skills": [],
    "general": False,
}
_MODEL: Json = {
    **dict.fromkeys(("base_url", "api_key", "api_key_env", "temperature", "max_tokens", "timeout", "price")),
    "retries": 2,
    "cache": False,
    "extra_body": {},
    "trusted": False,
}
_KINDS: dict[str, Json] = {
    "mock": {"message_template": "{msg}", "delay": 0},
    "openai": _MODEL | {"model": "gpt-4o-mini"},
    "deepseek": _MODEL | {"model": "deepseek-flash"},
    "http": {"timeout": None, "retry_safe": False, "trusted": False},
    "cli": {"args": [], "cwd": None, "encoding": "utf-8", "timeout": None, "retry_safe": False},
}
_MAX_TOKENS_FIELDS = {"openai": "max_completion_tokens", "deepseek": "max_tokens"}

_BRIEFING = (
    "A team is working on the task given at the end. Its work so far:${work}%s "
    "Write in the language of the task.\n\nThe task: ${task}"
)
_PROMPTS = {
    "tool_error": "Error: ${error}",
    "you_are": "\n\nYou are ${name}.",
    "you_are_with_role": "\n\nYou are ${name} (${role}).",
    "reply": "\n\n[${name}]\n${text}",
    "continue": _BRIEFING % "${you_are} Do your part of the task, building on the work above.",
    "argument": "\n\n[${name}, round ${round}]\n${text}",
    "argue": _BRIEFING % "${you_are} Challenge what is wrong above, keep what is right, and give your best answer.",
    "conclude": _BRIEFING % "\n\nYou are the judge. Weigh the arguments above, and give only the final answer.",
    "vote": "A team has proposals for this task: ${task}${work}${you_are} Which proposal is best? "
    'Reply with one line, "vote: <name>", where <name> is one of: ${names}',
    "decide": _BRIEFING % "\n\nYou are the judge. Choose or combine the proposals above, and give only the answer.",
    "draft": "\n\n[draft]\n${text}",
    "rewrite": _BRIEFING
    % (
        "${you_are} Improve the draft. Reply with the whole new draft and nothing else. "
        "If it needs no change, repeat it."
    ),
    "plan": "A team is working on this task: ${task}\n\nWorkers: ${workers}"
    "\n\nYou lead these workers. Split the task into a few subtasks that each make sense alone. "
    "A subtask sees the results of those in its depends_on, and the rest run in parallel. "
    "Describe them in the language of the task. Reply with JSON only, in this form: "
    '{"tasks": [{"id": <text>, "description": <text>, "agent": <a worker\'s name>, "depends_on": [<ids>]}]}',
    "input": "\n\n[result of ${id}]\n${text}",
    "work": "A team is working on this task: ${task}${work}${you_are} Do only your subtask, and reply with its result. "
    "Write in the language of the task.\n\nYour subtask:\n${subtask}",
    "result": "\n\n[${id}, by ${name}: ${subtask}]\n${text}",
    "no_result": "(This could not be done.)",
    "report": _BRIEFING
    % "\n\nYou lead this team. From the results above, give the final answer. Say so if a part could not be done.",
}


# Upcasters


def upcast_accepted(event: AnyEvent) -> None:
    """Its kind was told by its keys, and its setup left out all that had the default value."""
    facts = event.envelope
    facts["origin"] = "partner" if "company" in facts else "fork" if "parent" in facts else "operator"
    if event.content:
        given = event.content["setup"]
        event.content["setup"] = (_SETUP | given) | {
            "agents": [_agent(agent) for agent in given["agents"]],
            "skills": [_skill(skill) for skill in given.get("skills", ())],
            "display": given.get("display") and _DISPLAY | given["display"],
            "rounds": given.get("rounds") or _ROUNDS.get(given["strategy"]),
            "budget": _BUDGET | given.get("budget", {}),
            "context": _CONTEXT | given.get("context", {}),
            "prompts": _PROMPTS,
        }


def _agent(given: Json) -> Json:
    defaults = _AGENT | _KINDS.get(given["kind"], {})
    agent = defaults | given
    if "model" in agent:
        agent["model"] = agent["model"] or defaults["model"]
    if "backends" in agent:
        agent["backends"] = [_agent(backend) for backend in agent["backends"]]
    return agent


def _skill(given: Json) -> Json:
    return {"instructions": "", **given, "tools": [{"risk": "write"} | tool for tool in given.get("tools", ())]}


def upcast_paused(event: AnyEvent) -> None:
    event.envelope |= {"wait": "authorization", "until": event.at + 7 * DAY}


def upcast_started(event: AnyEvent) -> None:
    """It has a recipe in place of its request, and only the digest of what was sent."""
    if payload := event.content:
        recipe = payload["recipe"] = payload.pop("request")
        if "agent" in recipe:
            payload["agent"] = recipe["agent"]
        if "name" in recipe:
            payload["tool"] = recipe["name"]
        if recipe.get("memory"):
            payload["memory"] = {"turns": [], "messages": recipe["memory"], "chars": None}


# Requests


def model_body(request: ModelRequest, agent_id: str, kind: str) -> Json:
    """The request as format 1 sent it. A step of that format is matched by the digest of this."""
    messages = [{"role": "system", "content": request.system}] if request.system else []
    for message in request.messages:
        messages += _encoded(message, message.author == agent_id)
    tools = [
        {
            "type": "function",
            "function": {"name": t.name, "description": t.description, "parameters": {"properties": {}} | t.schema},
        }
        for t in request.tools
    ]
    body: Json = {"model": request.model, "messages": messages, "tools": tools or None, "stream": True}
    body |= {"stream_options": {"include_usage": True}, "temperature": request.temperature}
    body |= {_MAX_TOKENS_FIELDS[kind]: request.max_tokens, **request.extra}
    return {name: value for name, value in body.items() if value is not None}


def _encoded(message: Message, is_own: bool) -> list[Json]:
    if message.role == "tool":
        return [{"role": "tool", "tool_call_id": result.call_id, "content": result.text} for result in message.results]
    if not message.calls:
        return [{"role": message.role, "content": message.text}]
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": _tool_name(call.name), "arguments": "{}" if call.parsed() is None else call.arguments},
            **(call.own if is_own else {}),
        }
        for call in message.calls
    ]
    own = message.own if is_own and message.own else {}
    return [{"role": "assistant", "content": message.text or None, **own, "tool_calls": calls}]


def _tool_name(text: str) -> str:
    return re.sub(r"^(?![A-Za-z_])|[^\w-]", "_", text, flags=re.ASCII)[:64]


class Recipes:
    """Rebuilds the requests of one run.

    A recipe has `agent` (its id) and `message` (as parts). In a tool loop, the first turn names the steps that gave
    its `tools`. A later one names the turn that it comes `after`, and the steps that gave that turn's `results`.
    A tool step names the turn that it is `of`, and which `call` of that turn it is.

    `last` gives the payloads of the start and of the outcome of a step's last attempt, by the step's name. `text`
    joins parts. `memory` is all that the conversation remembers.
    """

    def __init__(
        self, setup: Json, last: Callable[[str], tuple[Any, Any]], text: Callable[[Any], str], memory: Sequence[Json]
    ) -> None:
        self._setup, self._last, self._text, self._memory = setup, last, text, memory

    def request(self, kind: str, recipe: Json) -> Json:
        if kind == "tools":
            return recipe
        if kind == "tool":
            call = self._reply(recipe["of"]).calls[recipe["call"] - 1]
            if "hub" in recipe:
                return {"hub": recipe["hub"], "name": recipe["name"], "arguments": call.parsed()}
            return {"name": call.name, "arguments": call.arguments}
        holder, agent = next(
            (holder, agent)
            for holder in self._setup["agents"]
            for agent in holder.get("backends", [holder])
            if agent["id"] == recipe["agent"]
        )
        if agent["kind"] in _MAX_TOKENS_FIELDS:
            return model_body(self._model_request(holder, agent, recipe), agent["id"], agent["kind"])
        message = self._text(recipe["message"])
        if agent["kind"] == "mock":
            return {"template": agent["message_template"], "message": message}
        if agent["kind"] == "cli":
            return {"command": [agent["command"], *agent["args"]], "message": message}
        return {"message": message}

    def _model_request(self, holder: Json, agent: Json, recipe: Json) -> ModelRequest:
        turns: list[Message] = []
        while "after" in recipe:
            if len(turns) > 100:
                raise ValueError("its turns go round in a circle")
            reply = self._reply(recipe["after"])
            results = zip(reply.calls, recipe["results"], strict=True)
            turns[:0] = reply, Message("tool", tuple(ToolResult(call.id, self._result(step)) for call, step in results))
            recipe = self._last(recipe["after"])[0]["recipe"]
        window, chars = self._setup["context"]["window"], self._setup["context"]["max_chars"]
        memory = self._memory if window is None else self._memory[max(0, len(self._memory) - window) :]
        messages = [Message(said["role"], (said["content"][:chars],)) for said in memory]
        messages += [Message("user", (self._text(recipe["message"]),)), *turns]
        skills = [skill for wanted in holder["skills"] for skill in self._setup["skills"] if skill["id"] == wanted]
        instructions = [agent["system_prompt"] or holder["system_prompt"], *(s["instructions"] for s in skills)]
        system, tools = "\n\n".join(filter(None, instructions)), self._tools(recipe.get("tools", ()))
        options = agent["temperature"], agent["max_tokens"], agent["extra_body"]
        return ModelRequest(agent["model"], system, messages, tools, *options)

    def _reply(self, step: str) -> Message:
        started, finished = self._last(step)
        return Message.of_reply(finished["text"], finished.get("data"), started["agent"])

    def _result(self, step: str) -> str:
        outcome: Mapping[str, Any] = self._last(step)[1]
        if "detail" in outcome:
            return f"Error: {outcome['detail']}"
        return f"Error: {outcome['text']}" if outcome.get("data", {}).get("isError") else str(outcome["text"])

    def _tools(self, steps: Sequence[str]) -> list[ToolSpec]:
        shapes: dict[tuple[str, str], Json] = {}
        for step in steps:
            for tool in self._last(step)[1]["data"]["tools"]:
                shapes.setdefault((tool["hub"], tool["name"]), tool["shape"])
        uses, tools = Counter(name for _, name in shapes), []
        for (hub, name), shape in shapes.items():
            if uses[name] > 1 or _tool_name(name) != name:
                name = f"{_tool_name(f'{hub}_{name}')[:55]}_{sha256(f'{hub}/{name}'.encode()).hexdigest()[:8]}"
            tools.append(ToolSpec(name, shape["description"], shape["inputSchema"]))
        return tools
