"""The exact request of a step. The engine sends what these functions return, and a trace shows the same.

A step records only what the rest of the log cannot tell: `agent` (its id), `message` (as `Parts`) and `memory`
(how many remembered messages come first). Addresses and keys are no part of a request.
"""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from itertools import groupby

import orjson

from app.catalog.agents import AnyAgent, CliAgent, MockAgent, ModelAgent, backends_of
from app.catalog.setup import Setup
from app.log.event import AnyEvent
from app.log.events import RUN_ACCEPTED, RUN_ENDED, Json
from app.projections.record import Attempt, Record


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


def model_request(agent: ModelAgent, holder: AnyAgent, setup: Setup, memory: Sequence[Json], message: str) -> Json:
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
        ],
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
    request, setup = attempt.started.payload["request"], Setup(**record.accepted.payload["setup"])
    holder, agent = next((h, a) for h in setup.agents for a in backends_of(h) if a.id == request["agent"])
    message = record.text(request["message"])
    if isinstance(agent, ModelAgent):
        return model_request(agent, holder, setup, in_window(memory, setup), message)
    return plain_request(agent, message)
