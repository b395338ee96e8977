"""A step, and the ways in which one ends."""

from collections.abc import Callable, Coroutine
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agentlog.catalog.agents import AnyAgent, Price
from agentlog.engine.gates import Gate
from agentlog.log import format1
from agentlog.log.events import Json
from agentlog.log.events.runs import Intent, Reason, Recollection, Wait
from agentlog.log.references import digest_of
from agentlog.messages import ModelRequest
from agentlog.outbound.calls import CallFailed, Listener, Reply
from agentlog.projections.record import Attempt

Act = Callable[[Json, Listener], Coroutine[Any, Any, Reply]]  # it is given the step's `body()`


class ModelCall(Struct):
    """What a step has in addition when it asks a model."""

    request: ModelRequest
    encode: Callable[[ModelRequest], Json]


class Step(Struct):
    name: str  # its place in the run; never a counter, and never text from a user or a model
    kind: str
    asks: Json  # in no provider's terms
    act: Act
    timeout: float | None = None  # for all of its attempts together; None if it waits for nothing
    agent: AnyAgent | None = None
    retries: int = 0
    writes: bool = False  # it may change something elsewhere, so it is not sent again once it may have run
    retry_safe: bool = False  # unless this is set: its receiver deduplicates it by `Run.call_facts(name).key`
    leaves: bool = True  # it leaves the process, so its intent must be on disk first
    answering: bool = False  # its text is the run's answer, which partners may watch
    model: ModelCall | None = None
    gate: Gate | None = None  # where it waits for its model
    has_backup: bool = False  # another backend comes next, so a rate limit is not waited out
    tool: str | None = None  # the name of the hub's tool that it is about
    holder: AnyAgent | None = None  # the agent that was asked: `agent`, or the fallback that it is a backend of
    nests: bool = False  # its act takes further steps, named under it, so a replay runs that act too
    memory: Recollection | None = None  # the remembered messages that its request refers to
    after: str | None = None  # an earlier step whose request this one may repeat and extend
    is_extended: bool = False  # a later step may come `after` it
    billed: tuple[str, Price | None] | None = None  # the model that it is paid to, and its price
    digest: str = ""  # of what it asks; it is set here

    def __post_init__(self) -> None:
        self.digest = digest_of(self.asks)

    def body(self) -> Json:
        """What is sent, in today's encoding."""
        return self.model.encode(self.model.request) if self.model else self.asks

    def renamed(self, name: str) -> "Step":
        return replace(self, name=name)

    def is_asked_by(self, attempt: Attempt) -> bool:
        """Whether a recorded attempt asked the same thing, however that was encoded."""
        recorded = attempt.started.payload
        if self.model and self.agent and "recipe" in recorded:
            return (
                digest_of(format1.model_body(self.model.request, self.agent.id, self.agent.kind)) == recorded["digest"]
            )
        return self.digest == recorded.get("asked", recorded["digest"])

    def reason_to_repeat(self, error: CallFailed) -> Reason | None:
        """What to record of a failed attempt that another may follow. None if none may."""
        if not self.writes:
            return "retry" if error.retry else None
        if error.unknown:
            return "lost" if self.retry_safe else None
        return "retry" if error.retry and (error.unsent or self.retry_safe) else None

    def intent(self, attempt: int) -> Intent:
        intent: Intent = {"step": self.name, "kind": self.kind, "attempt": attempt}
        if self.agent:
            intent["agent"] = self.agent.name
        if self.writes:
            intent["writes"] = True
            if self.retry_safe:
                intent["retry_safe"] = True
        return intent


class Outcome(Struct):
    text: str = ""
    data: Json | None = None
    error: str | None = None  # the step failed, and the run may go on without it
    ms: float = 0
    too_long: bool = False  # it failed because the request exceeds the model's context
    cut: str | None = None  # it failed because a reply was not whole: the name of that step

    @property
    def shown(self) -> str | Json:
        """As it appears in a run's `rounds`."""
        return self.text if self.error is None else {"error": self.error}


class Halt(Exception):
    """The run cannot go on. Strategies let it pass, after their other branches have settled."""


class Stopped(Halt):
    """The journal holds the verdict."""


class Paused(Halt):
    """The run must wait. An act raises it too, to say so; its step is tried again once the run is resumed."""

    def __init__(self, wait: Wait) -> None:
        self.wait = wait


class NoAnswer(Exception):
    """A strategy has nothing to conclude with. The message says why."""
