"""A step, and the ways in which one ends."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from agentlog.catalog.agents import AnyAgent
from agentlog.log.events import Json
from agentlog.log.events.runs import Intent
from agentlog.outbound.calls import Listener, Reply


@dataclass(slots=True)
class Step:
    name: str  # its place in the run; never a counter, and never text from a user or a model
    kind: str
    request: Json  # as it is recorded
    sent: Json  # the same, expanded: what its digest is taken of
    act: Callable[[Listener], Coroutine[Any, Any, Reply]]
    timeout: float | None  # for all of its attempts together; None if it waits for nothing, and so cannot be stopped
    agent: AnyAgent | None = None
    retries: int = 0
    writes: bool = False  # it may change something elsewhere, so it is never sent twice
    leaves: bool = True  # it leaves the process, so its intent must be on disk first
    answering: bool = False  # its text is the run's answer, which partners may watch

    def intent(self, attempt: int) -> Intent:
        intent: Intent = {"step": self.name, "kind": self.kind, "attempt": attempt}
        if self.agent:
            intent["agent"] = self.agent.name
        if self.writes:
            intent["writes"] = True
        return intent


@dataclass(slots=True)
class Outcome:
    text: str = ""
    data: Json | None = None
    error: str | None = None  # the step failed, and the run may go on without it
    ms: float = 0

    @property
    def shown(self) -> str | Json:
        """As it appears in a run's `rounds`."""
        return self.text if self.error is None else {"error": self.error}


class Halt(Exception):
    """The run cannot go on. Strategies let it pass, after their other branches have settled."""


class Stopped(Halt):
    """The journal holds the verdict."""


class Paused(Halt):
    def __init__(self, hub: str) -> None:
        self.hub = hub


class NoAnswer(Exception):
    """A strategy has nothing to conclude with. The message says why."""
