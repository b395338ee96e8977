"""What a turn leaves for the later turns of its conversation: its question, its answer and its tool calls.

A run's end lists the calls that can be remembered, with their sizes. So a later turn chooses among them first, and
then reads only the events that it will send.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Literal

from agentlog.log.event import AnyEvent, Erased, Event
from agentlog.log.events import Json
from agentlog.log.events.runs import STEP_FINISHED, Admission, CallPlace, Ending, PastCall, Result, RunInput, Turn
from agentlog.messages import Message, ToolCall
from agentlog.projections.record import Record

# These are part of version 2 of the rule `memory`. To change one, raise the rule's number.
CALL_CHARS = 4000  # of one call's arguments, and of its result
ALLOWED_CHARS = 16_000
ALLOWED_CALLS = 32

Turns = dict[int, Turn | None]  # by number, oldest first; None if it has been erased


class Allowance:
    """How many tool calls are remembered. Each agent has one for reads and one for writes, so reads evict no write."""

    def __init__(self) -> None:
        self._chars: Counter[tuple[str, bool]] = Counter()
        self._calls: Counter[tuple[str, bool]] = Counter()

    def admits(self, place: CallPlace) -> bool:
        """Ask for the newest call first. After one is refused, so is every older one of its kind."""
        kind = place["agent"], place["writes"]
        self._chars[kind] += place["chars"]
        self._calls[kind] += 1
        return self._chars[kind] <= ALLOWED_CHARS and self._calls[kind] <= ALLOWED_CALLS


def call_places(record: Record) -> list[CallPlace]:
    """The tool calls of a run that later turns can remember, oldest first."""
    if len(record.steps) < 2 or not any(each[0].started.envelope["kind"] == "tool" for each in record.steps.values()):
        return []
    allowance = Allowance()
    return [place for place in reversed(list(_places(record))) if allowance.admits(place)][::-1]


def _places(record: Record) -> Iterator[CallPlace]:
    """A call's step is `{turn}/tool/{n}`, and the reply that made it is the step `{turn}` or one below that."""
    ids = {agent["name"]: agent["id"] for agent in record.accepted.payload["setup"]["agents"]}
    replies: list[tuple[str, int, list[ToolCall]]] = []  # newest first
    found = []
    for name, attempts in record.steps.items():
        started, outcome = attempts[-1].started, attempts[-1].outcome
        if not outcome or outcome.envelope.get("reason") not in (None, "error", "timeout", "unknown", "lost"):
            continue
        if started.envelope["kind"] != "tool":
            if calls := _calls_of(outcome):
                replies.insert(0, (f"{name}/", outcome.seq, calls))
        elif "tool" in started.payload and started.envelope["agent"] in ids:  # a call that was refused names no tool
            found.append((started, outcome))
    for started, outcome in sorted(found, key=lambda pair: pair[0].seq):
        turn, _, number = started.envelope["step"].rpartition("/tool/")
        reply = next((reply for reply in replies if reply[0].startswith(f"{turn}/")), None)
        if reply and number.isdecimal() and (index := int(number) - 1) < len(reply[2]):
            texts = reply[2][index].arguments, _result_of(outcome)
            yield CallPlace(
                agent=ids[started.envelope["agent"]],
                reply=reply[1],
                index=index,
                outcome=outcome.seq,
                chars=sum(min(len(text), CALL_CHARS) for text in texts),
                writes="writes" in started.envelope,
            )


def _calls_of(reply: AnyEvent) -> list[ToolCall]:
    return Message.of_reply("", reply.payload.get("data")).calls


def _result_of(outcome: AnyEvent) -> str:
    return str(outcome.payload["text" if STEP_FINISHED.matches(outcome) else "detail"])


def is_remembered(ending: Ending) -> bool:
    return ending["status"] == "completed" or "wrote" in ending


class EarlierTurn:
    """A turn that has been chosen, and still needs the events at `seqs`."""

    def __init__(
        self, accepted: Event[Admission, RunInput], ended: Event[Ending, Result], places: list[CallPlace]
    ) -> None:
        self.accepted, self._ended, self._places = accepted, ended, places
        self.number = accepted.envelope["turn"]
        self._answer = ended.content.get("answer") if ended.content else None
        self.seqs = {part for part in self._answer or () if isinstance(part, int) and part != accepted.seq}
        self.seqs.update(seq for place in places for seq in (place["reply"], place["outcome"]))

    def read(self, events: Mapping[int, AnyEvent]) -> Turn | None:
        """None if it has been erased, which can happen between any two reads."""
        texts = {**events, self.accepted.seq: self.accepted}
        try:
            turn = Turn(turn=self.number, question=self.accepted.payload["text"], answer=None, calls=[])
            if "answer" in self._ended.payload:
                parts = self._answer or ()
                turn["answer"] = "".join([p if isinstance(p, str) else texts[p].payload["text"] for p in parts])
            turn["calls"] = [_past_call(p, events[p["reply"]], events[p["outcome"]]) for p in self._places]
        except Erased:
            return None
        if "rooms" in self._ended.envelope:
            turn["rooms"] = self._ended.envelope["rooms"]
        return turn


def _past_call(place: CallPlace, reply: AnyEvent, outcome: AnyEvent) -> PastCall:
    """One character more than can be sent is kept of each text, which shows that there was more."""
    call = _calls_of(reply)[place["index"]]
    status: Literal["ok", "error", "unknown"] = "ok"
    if outcome.envelope.get("reason") in ("unknown", "lost"):
        status = "unknown"
    elif "reason" in outcome.envelope or outcome.payload.get("data", {}).get("isError"):
        status = "error"
    return PastCall(
        agent=place["agent"],
        outcome=place["outcome"],
        name=call.name,
        arguments=call.arguments[: CALL_CHARS + 1],
        result=_result_of(outcome)[: CALL_CHARS + 1],
        status=status,
    )


class TurnChooser:
    """Decides what one run may read of each earlier turn: tool calls only of its own owner and agents."""

    def __init__(self, record: Record) -> None:
        setup = record.accepted.payload["setup"]
        self._owner, self._allowance = record.origin.owner, Allowance()
        self._answers_only = setup["rules"]["memory"] == 1
        self._agents = {agent.get("id") for agent in setup["agents"]}

    def choose(self, accepted: Event[Admission, RunInput], ended: Event[Ending, Result]) -> EarlierTurn | None:
        """Give it the newest turn first. None if the turn is not remembered."""
        if not is_remembered(ended.envelope):
            return None
        places = []
        if ended.content is not None and accepted.envelope["owner"] == self._owner and not self._answers_only:
            ours = [place for place in ended.envelope.get("calls", ()) if place["agent"] in self._agents]
            places = [place for place in reversed(ours) if self._allowance.admits(place)][::-1]
        return EarlierTurn(accepted, ended, places)


def copied_turns(given: RunInput | None) -> Turns:
    """What a fork copied from its parent, or the history that a chat completion began a conversation with.

    A fork of format 1 has a question and an answer for each turn, end to end.
    """
    if given is None or not ("turns" in given or "memory" in given):
        return {}
    said: list[Json] = given.get("memory", [])
    turns = given.get("turns") or [
        Turn(turn=n, question=question["content"], answer=answer["content"], calls=[])
        for n, (question, answer) in enumerate(zip(said[::2], said[1::2], strict=False), 1)
    ]
    return {turn["turn"]: turn for turn in turns}
