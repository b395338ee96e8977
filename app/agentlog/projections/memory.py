"""What a run remembers of its conversation. This is the rule `memory`.

Version 1 gives the last `window` questions and answers of the turns that completed. Version 2 gives whole turns, each
with its tool calls, and also those that made a write and then failed. It leaves out the oldest for lack of room.
"""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

import orjson

from agentlog import limits
from agentlog.catalog.addresses import without_keys
from agentlog.catalog.agents import ModelAgent
from agentlog.catalog.prompts import render
from agentlog.catalog.setup import Setup
from agentlog.log.events import Json
from agentlog.log.events.runs import PastCall, Recollection, Turn
from agentlog.log.references import digest_of, joined, remembered
from agentlog.messages import HistoryDigest, Message, ToolCall, ToolResult
from agentlog.projections.record import Record
from agentlog.projections.turns import CALL_CHARS, Turns

_ERASED = "[erased]"
_FRAME_BYTES = 16  # what a text costs beside itself, so that many short ones count too
_ROOMS = 128  # the most that a turn hands on


class Recalled(NamedTuple):
    messages: Sequence[Message] = ()
    recorded: Recollection | None = None  # which they are, for the record
    size: int = 0
    omitted: int = 0  # the newest turn that was left out for lack of room
    history: HistoryDigest | None = None


class Wording(NamedTuple):
    """How a setup turns questions and answers into messages."""

    chars: int | None
    no_answer: str


class Abridged(Turns):
    """For a replay, which sends nothing: the last turn, those with tool calls, and the digest of the words of all."""

    digests: dict[Wording, str]


def wording_of(setup: Setup) -> Wording:
    return Wording(setup.context.max_chars, setup.prompts["no_answer"])


def digests_of_words(turns: Iterable[Turn], wording: Wording) -> Iterator[str]:
    """Up to each of the turns, as `Memory` would find it."""
    so_far, recorded = sha256(), Recollection(turns=[], messages=2, chars=wording.chars, no_answer=wording.no_answer)
    for turn in turns:
        so_far.update(_hashed(_said([turn], recorded)))
        yield so_far.hexdigest()


def _hashed(said: list[Json]) -> bytes:
    """Without brackets, so that hashing the turns one by one gives the same digest as hashing them together."""
    return orjson.dumps(said)[1:-1] + b","


def size_of(texts: Iterable[str]) -> int:
    """In bytes, which follow tokens more closely than characters do."""
    return sum(len(text.encode()) + _FRAME_BYTES for text in texts)


def room_key(agent: ModelAgent) -> str:
    """What is known of a model's context holds until one of these changes."""
    address = agent.base_url and without_keys(agent.base_url)
    return digest_of([agent.id, agent.model_name, address, agent.max_tokens])[:12]


class Memory:
    """A model's room is how many bytes of messages it is sent at most, once it has refused more."""

    def __init__(self, turns: Turns, setup: Setup) -> None:
        self._setup, self._places = setup, {number: place for place, number in enumerate(turns)}
        self._digest = turns.digests[wording_of(setup)] if isinstance(turns, Abridged) else None
        self.whole_turns = setup.rules["memory"] > 1
        kept = [turn for turn in turns.values() if turn and (self.whole_turns or turn["answer"] is not None)]
        self.rooms = kept[-1].get("rooms", {}) if kept and self.whole_turns else {}  # as the last turn left them
        window = setup.context.window
        self._most: int | None = None  # turns; the window counts messages, and only version 1 sends half of a turn
        if window is not None:
            self._most = window // 2 if self.whole_turns else (window + 1) // 2
        self.turns = kept if self._most is None else kept[max(0, len(kept) - self._most) :]
        self._recalled: dict[tuple[str | None, int], Recalled] = {}
        self._sizes: dict[str | None, list[int]] = {}
        self.learned: dict[str, int] = {}  # the rooms that this run has found
        self.omitted = 0  # the newest turn that one of its models answered without

    def is_full(self) -> bool:
        """Whether turns older than these would change nothing."""
        if len(self.turns) == self._most:
            return True
        keys = [room_key(model) for agent in self._setup.agents for model in agent.models] if self.rooms else []
        return bool(keys) and all(key in self.rooms and self.rooms[key] < self.size(None) for key in keys)

    def rooms_to_hand_on(self) -> dict[str, int]:
        older = [(key, room) for key, room in self.rooms.items() if key not in self.learned]
        return dict([*older, *sorted(self.learned.items())][-_ROOMS:])

    def size(self, caller: str | None) -> int:
        """Of all its turns, with the tool calls of the agent whose id is `caller`."""
        return sum(self._sizes_for(caller))

    def recall(self, caller: str | None, room: int | None = None) -> Recalled:
        """The newest turns that fit in `room` bytes, with the tool calls of the agent whose id is `caller`."""
        sizes = self._sizes_for(caller)
        first, size = 0, sum(sizes)
        while room is not None and size > room and first < len(sizes):
            first, size = first + 1, size - sizes[first]
        if (caller, first) not in self._recalled:
            omitted = self.turns[first - 1]["turn"] if first else 0
            self._recalled[caller, first] = self._recall(self.turns[first:], caller)._replace(
                size=size, omitted=omitted
            )
        return self._recalled[caller, first]

    def _sizes_for(self, caller: str | None) -> list[int]:
        if caller not in self._sizes:
            chars = self._setup.context.max_chars
            self._sizes[caller] = [_size_of_turn(turn, caller, chars) for turn in self.turns]
        return self._sizes[caller]

    def _recall(self, turns: list[Turn], caller: str | None) -> Recalled:
        if not turns:
            return Recalled()
        context = self._setup.context
        count = min(2 * len(turns), context.window or 2 * len(turns))
        recorded = Recollection(turns=self._ranges(turns), messages=count, chars=context.max_chars)
        if self.whole_turns and not all(map(_has_answer, turns)):
            recorded["no_answer"] = self._setup.prompts["no_answer"]
        said = _said(turns, recorded)
        words = [
            Message(each["role"], (remembered(each["content"], "memory", n, "content"),)) for n, each in enumerate(said)
        ]
        digest = self._digest or sha256(_hashed(said)).hexdigest()
        if not any(_calls_by(turn, caller) for turn in turns):
            return Recalled(words, recorded, history=HistoryDigest(len(words), digest))
        calls = recorded["calls"] = []
        chars = recorded["result_chars"] = min(CALL_CHARS, context.max_chars or CALL_CHARS)
        messages, exchanges = [], []
        for turn, question, answer in zip(turns, words[::2], words[1::2], strict=True):
            messages.append(question)
            for call in _calls_by(turn, caller):
                messages += (exchange := self._exchange(call, len(calls), chars))
                exchanges.append([turn["turn"], *map(Message.identity, exchange)])
                calls.append([turn["turn"], call["outcome"]])
            messages.append(answer)
        return Recalled(messages, recorded, history=HistoryDigest(len(messages), digest_of([digest, exchanges])))

    def _ranges(self, turns: list[Turn]) -> list[list[int]]:
        """A range runs on over the turns that nobody remembers, so failures do not make the list grow."""
        ranges: list[list[int]] = []
        for turn in turns:
            number = turn["turn"]
            if ranges and self._places[ranges[-1][1]] == self._places[number] - 1:
                ranges[-1][1] = number
            else:
                ranges.append([number, number])
        return ranges

    def _exchange(self, call: PastCall, number: int, chars: int) -> list[Message]:
        """A call and its result. Its id is made here, of nine letters and digits, which every provider takes."""
        prompts, call_id = self._setup.prompts, f"past{number:05}"
        name = remembered(call["name"], "calls", number, "name")
        arguments = remembered(call["arguments"], "calls", number, "arguments")
        if len(arguments) > CALL_CHARS:
            arguments = prompts["long_arguments"]
        result = [remembered(call["result"][:chars], "calls", number, "result")]
        if len(call["result"]) > chars:
            result = render(prompts["long_result"], {"result": result})
        if call["status"] != "ok":
            result = render(prompts["tool_error" if call["status"] == "error" else "tool_unknown"], {"error": result})
        return [
            Message("assistant", ("", ToolCall(call_id, name, arguments))),
            Message("tool", (ToolResult(call_id, joined(result)),)),
        ]


def _calls_by(turn: Turn, caller: str | None) -> list[PastCall]:
    return turn["calls"] and [call for call in turn["calls"] if call["agent"] == caller]


def _size_of_turn(turn: Turn, caller: str | None, chars: int | None) -> int:
    size = len(turn["question"][:chars].encode()) + len((turn["answer"] or "")[:chars].encode()) + 2 * _FRAME_BYTES
    for call in _calls_by(turn, caller):
        size += size_of((call["name"], call["arguments"], call["result"][:chars]))
    return size


def _has_answer(turn: Turn) -> bool:
    return bool((turn["answer"] or "").strip(" \t\r\n"))


def _said(turns: Iterable[Turn | None], recorded: Recollection) -> list[Json]:
    """The questions and answers, as the record says that they were cut. An erased turn keeps its places."""
    said, chars = [], recorded["chars"]
    for turn in turns:
        question, answer = (turn["question"], turn["answer"] or "") if turn else (_ERASED, _ERASED)
        if turn and not _has_answer(turn):
            answer = recorded.get("no_answer", answer)
        said += [{"role": "user", "content": question[:chars]}, {"role": "assistant", "content": answer[:chars]}]
    return said[max(0, len(said) - recorded["messages"]) :]


def answered(turns: Turns) -> list[Json]:
    """Every question that has an answer, and that answer: all that a run of format 1 could remember."""
    kept = [turn for turn in turns.values() if turn and turn["answer"] is not None]
    return _said(kept, Recollection(turns=[], messages=2 * len(kept), chars=None))


def holds(recorded: Recollection, number: int) -> bool:
    return any(first <= number <= last for first, last in recorded["turns"])


def erased_since_read(record: Record, turns: Turns) -> list[int]:
    """The erased turns that the run's steps have remembered."""
    erased = [number for number, turn in turns.items() if turn is None]
    recalled = [attempts[-1].started.payload.get("memory") for attempts in record.steps.values()] if erased else []
    return [number for number in erased if any(each and holds(each, number) for each in recalled)]


def recollect(turns: Turns, recorded: Recollection) -> Json:
    """The sources `memory` and `calls` of a step's references."""
    known = {(number, call["outcome"]): call for number, turn in turns.items() if turn for call in turn["calls"]}
    # A history that was given is numbered up to 0, and is erased with turn 1. Its turns keep their places too.
    oldest = max(min((first for first, _ in recorded["turns"]), default=1), -limits.CHAT_MESSAGES)
    turns = dict.fromkeys(range(oldest, 1)) | turns
    calls = []
    for number, outcome in recorded.get("calls", ()):
        if call := known.get((number, outcome)):
            calls.append({**call, "result": call["result"][: recorded["result_chars"]]})
        else:
            calls.append({"name": _ERASED, "arguments": "{}", "result": _ERASED})
    return {"memory": _said([turn for n, turn in turns.items() if holds(recorded, n)], recorded), "calls": calls}
