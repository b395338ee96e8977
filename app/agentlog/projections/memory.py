"""What a run remembers of its conversation."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from agentlog.catalog.entries import Context
from agentlog.log.event import AnyEvent
from agentlog.log.events import Json
from agentlog.log.events.runs import RUN_ACCEPTED, RUN_ENDED, Recollection
from agentlog.log.references import remembered
from agentlog.messages import Message

# The messages of each earlier turn that completed and is not erased, in order, each with `role` and `content`.
Turns = dict[int, list[Json]]
FORKED = 0  # stands for the turns that a fork copied from its parent

_ERASED = [{"role": role, "content": "[erased]"} for role in ("user", "assistant")]


class Memory(NamedTuple):
    messages: Sequence[Message] = ()
    recorded: Recollection | None = None  # which they are, for the record


NO_MEMORY = Memory()


def turns_of(events: Iterable[AnyEvent]) -> Turns:
    """From the events of completed turns, turn by turn."""
    turns: Turns = {}
    for _, stream in groupby(events, key=lambda event: event.stream):
        by_seq = {event.seq: event for event in stream}
        messages: list[Json] = []
        for event in by_seq.values():
            if RUN_ACCEPTED.matches(event):
                turns[event.envelope["turn"]] = messages
                messages.append({"role": "user", "content": event.payload["text"]})
            elif RUN_ENDED.matches(event):
                parts = [p if isinstance(p, str) else by_seq[p].payload["text"] for p in event.payload["answer"]]
                messages.append({"role": "assistant", "content": "".join(parts)})
    return turns


def flattened(turns: Turns) -> list[Json]:
    return [message for messages in turns.values() for message in messages]


def recall(turns: Turns, context: Context) -> Memory:
    """As much of the turns as the run's `context` lets a model see. This is the rule `memory`."""
    kept = _last(flattened(turns), context.window, context.max_chars)
    if not kept:
        return NO_MEMORY
    ranges: list[list[int]] = []
    for turn in turns:
        if ranges and ranges[-1][1] == turn - 1:
            ranges[-1][1] = turn
        else:
            ranges.append([turn, turn])
    messages = [Message(said["role"], (remembered(said["content"], n),)) for n, said in enumerate(kept)]
    return Memory(messages, Recollection(turns=ranges, messages=len(kept), chars=context.max_chars))


def recollect(turns: Turns, recorded: Recollection, before: int) -> list[Json]:
    """The messages that a step says it remembered. A turn that has been erased since keeps its places."""
    numbers = sorted(
        {turn for first, last in recorded["turns"] for turn in range(max(0, first), min(last + 1, before))}
    )
    messages = [message for turn in numbers for message in turns.get(turn, _ERASED)]
    return _last(messages, recorded["messages"], recorded["chars"])


def _last(messages: list[Json], count: int | None, chars: int | None) -> list[Json]:
    kept = messages if count is None else messages[max(0, len(messages) - count) :]
    return kept if chars is None else [message | {"content": message["content"][:chars]} for message in kept]
