"""What a recorded run can answer: its tool calls and approvals by what they asked, and its models' replies."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import orjson

from agentlog.audit.fork import is_settled
from agentlog.audit.source import Source
from agentlog.catalog.pins import Shape
from agentlog.engine.steps import Step
from agentlog.log.events import Json
from agentlog.projections.record import Attempt, Record
from agentlog.projections.requests import exact_request

_AGENT_CALLS = ("http", "cli")
_CALLS = ("tool", "function", "request", *_AGENT_CALLS)


@dataclass(frozen=True, slots=True)
class Call:
    """A request to anything but a model. Two are equal whatever the order of their arguments."""

    kind: str
    name: str  # of the tool, the function or the agent; for HTTP, the method and the address
    asks: bytes

    @classmethod
    def of(cls, kind: str, agent: str, asks: Json) -> "Call":
        if kind in _AGENT_CALLS:
            name = agent
        elif kind == "function":
            name = asks["function"].rpartition(":")[2]
        elif kind == "request":
            name = f"{asks['method']} {asks['url']}"
        else:
            name = asks.get("name", kind)
        return cls(kind, name, orjson.dumps(asks, option=orjson.OPT_SORT_KEYS))

    @classmethod
    def made_by(cls, step: Step, kind: str | None = None) -> "Call":
        return cls.of(kind or step.kind, step.agent.name if step.agent else "", step.asks)

    def __str__(self) -> str:
        asks = orjson.loads(self.asks)
        given = next((asks[key] for key in ("arguments", "json", "text", "message") if key in asks), asks)
        return f"{asks.get('function', self.name)} {orjson.dumps(given).decode()}"


def is_call(kind: str, tool: str | None, writes: bool) -> bool:
    """A call that was refused names no tool, and was never sent. A model that runs tools itself is a write."""
    return writes or (kind in _CALLS and (kind != "tool" or tool is not None))


def calls_in(source: Source) -> Iterator[tuple[Call, Attempt]]:
    """The calls that have an outcome, and the approvals that were decided, in the order in which they began."""
    for *_, last in source.record.steps.values():
        intent = last.started.envelope
        was_sent = is_call(intent["kind"], last.started.payload.get("tool"), "writes" in intent)
        if last.decided or (was_sent and is_settled(last)):
            asks = exact_request(source.record, last, source.memory)
            yield Call.of(intent["kind"], intent.get("agent", ""), asks), last


class Recorded:
    """Each outcome is given once. Of several that fit, a step gets the one of its own name, or else the first.

    `paid` are earlier tries at the same case, of which only the models' replies count.
    """

    def __init__(self, source: Source | None, paid: Iterable[Record] = ()) -> None:
        self._calls: defaultdict[Call, list[Attempt]] = defaultdict(list)
        self._replies: defaultdict[str | None, list[Attempt]] = defaultdict(list)  # by agent
        self.shapes: dict[tuple[str, str], Shape] = {}  # by hub and tool
        self.written: set[str] = set()  # the name of each call that was a write
        for call, attempt in calls_in(source) if source else ():
            self._calls[call].append(attempt)
            if "writes" in attempt.started.envelope:
                self.written.add(call.name)
        for *_, last in source.record.steps.values() if source else ():
            if last.started.envelope["kind"] == "tools" and last.finished:
                listed = last.finished.payload.get("data", {}).get("tools", ())
                self.shapes |= {(tool["hub"], tool["name"]): tool["shape"] for tool in listed}
            elif is_settled(last):
                self._replies[last.started.envelope.get("agent")].append(last)
        for record in paid:
            for *_, last in record.steps.values():
                if last.finished and "source" not in last.started.envelope:
                    self._replies[last.started.envelope.get("agent")].append(last)

    def has(self, call: Call) -> bool:
        return bool(self._calls.get(call))

    def take_call(self, step: Step) -> Attempt | None:
        unused = self._calls[Call.made_by(step)]
        return _take(step, unused, unused)

    def take_reply(self, step: Step) -> Attempt | None:
        unused = self._replies[step.agent.name if step.agent else None]
        # An echo and a python agent, for one, are asked in the same words. A model's request names the model.
        same_kind = (each for each in unused if step.model or each.started.envelope["kind"] == step.kind)
        return _take(step, [each for each in same_kind if step.is_asked_by(each)], unused)


def _take(step: Step, fitting: list[Attempt], unused: list[Attempt]) -> Attempt | None:
    if not fitting:
        return None
    chosen = next((each for each in fitting if each.started.envelope["step"] == step.name), fitting[0])
    unused.remove(chosen)
    return chosen
