"""The exact request of a step. The engine sends what these functions return, and a trace shows the same.

A step records only what the rest of the log cannot tell: `agent` (its id), `message` (as `Parts`) and `memory`
(how many remembered messages come first). Addresses and keys are no part of a request.

In a tool loop, steps name each other. The first turn names the steps that gave its `tools`. A later one has no
`message`: it names the turn that it comes `after`, and the steps that gave that turn's `results`. A tool step names
the turn that it is `of`, and which `call` of that turn it is.
"""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from itertools import groupby

import orjson

from agentlog.catalog.agents import AnyAgent, CliAgent, MockAgent, ModelAgent, backends_of
from agentlog.catalog.setup import Setup
from agentlog.log.event import AnyEvent
from agentlog.log.events import Json
from agentlog.log.events.runs import RUN_ACCEPTED, RUN_ENDED, Text
from agentlog.projections.record import Attempt, Record
from agentlog.projections.tools import Talk, Turn, declarations, told, tool_request, toolbox, turn_messages


def request_digest(request: Json) -> str:
    return sha256(orjson.dumps(request)).hexdigest()[:32]


def remembered(events: Iterable[AnyEvent]) -> list[Json]:
    """The messages of a conversation so far, from the events of its completed turns, turn by turn."""
    messages = []
    for _, turn in groupby(events, key=lambda event: event.stream):
        by_seq = {event.seq: event for event in turn}
        for event in by_seq.values():
            if RUN_ACCEPTED.matches(event):
                messages += event.payload.get("memory", [])
                messages.append({"role": "user", "content": event.payload["text"]})
            elif RUN_ENDED.matches(event):
                parts = [p if isinstance(p, str) else by_seq[p].payload["text"] for p in event.payload["answer"]]
                messages.append({"role": "assistant", "content": "".join(parts)})
    return messages


def in_window(memory: Sequence[Json], setup: Setup) -> Sequence[Json]:
    """As much of the memory as the run's `context` lets a model see."""
    window, most = setup.context.window, setup.context.max_chars
    kept = memory if window is None else memory[max(0, len(memory) - window) :]
    return kept if most is None else [{**message, "content": message["content"][:most]} for message in kept]


def model_request(
    agent: ModelAgent, holder: AnyAgent, setup: Setup, memory: Sequence[Json], message: str, talk: Talk | None = None
) -> Json:
    """The body of a chat completion. `holder` is the agent itself, or the fallback that it is a backend of."""
    instructions = [agent.system_prompt or holder.system_prompt, *(s.instructions for s in setup.skills_of(holder))]
    system = "\n\n".join(filter(None, instructions))
    options = {"temperature": agent.temperature, agent.provider.max_tokens_field: agent.max_tokens}
    body = {
        "model": agent.model or agent.provider.model,
        "messages": [
            *([{"role": "system", "content": system}] if system else []),
            *memory,
            {"role": "user", "content": message},
            *(said for turn in (talk.turns if talk else ()) for said in turn_messages(turn, agent.id)),
        ],
        "tools": talk and declarations(talk.tools),
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    return {name: value for name, value in (body | options | agent.extra_body).items() if value is not None}


def plain_request(agent: AnyAgent, message: str) -> Json:
    """What an agent that is not a model is given."""
    if isinstance(agent, MockAgent):
        return {"template": agent.message_template, "message": message}
    if isinstance(agent, CliAgent):
        return {"command": [agent.command, *agent.args], "message": message}
    return {"message": message}


def exact_request(record: Record, attempt: Attempt, memory: Sequence[Json]) -> Json:
    """Rebuild what an attempt sent. `memory` is all that the conversation remembers before this run.

    The result has the recorded digest, unless an earlier turn that it quoted has been erased since.
    """
    request, kind = attempt.started.payload["request"], attempt.started.envelope["kind"]
    if kind == "tools":
        return request
    if kind == "tool":
        return tool_request(
            request, _reply(record, request["of"])["data"]["message"]["tool_calls"][request["call"] - 1]
        )
    setup = Setup(**record.accepted.payload["setup"])
    holder, agent = next((h, a) for h in setup.agents for a in backends_of(h) if a.id == request["agent"])
    turns: list[Turn] = []
    while "after" in request:
        reply, results = _reply(record, request["after"]), [_told(record, step) for step in request["results"]]
        request = record.steps[request["after"]][-1].started.payload["request"]
        turns.insert(0, Turn(request["agent"], reply["text"], reply["data"]["message"], results))
    message = record.text(request["message"])
    if not isinstance(agent, ModelAgent):
        return plain_request(agent, message)
    tools = toolbox(_reply(record, step)["data"] for step in request.get("tools", ()))
    return model_request(agent, holder, setup, in_window(memory, setup), message, Talk(tools, turns) if tools else None)


def _reply(record: Record, step: str) -> Text:
    finished = record.steps[step][-1].finished
    assert finished, "a step refers only to replies that were given"
    return finished.payload


def _told(record: Record, step: str) -> str:
    if failed := record.steps[step][-1].failed:
        return told("", None, failed.payload["detail"])
    reply = _reply(record, step)
    return told(reply["text"], reply.get("data"), None)
