"""Counting the calls to models that a step's own code makes. They belong to that step, so only their usage is kept."""

import asyncio
from collections.abc import Callable
from time import monotonic

from msgspec import Struct

from agentlog.catalog.agents import AnyAgent, Price, PythonAgent
from agentlog.engine.journal import Journal
from agentlog.engine.python.failures import StepFailed
from agentlog.engine.steps import Step, Stopped
from agentlog.log.events import Json
from agentlog.log.events.runs import METERED, Usage
from agentlog.outbound.calls import Listener, Reply


class Meter(Struct):
    """For one attempt at a step. Its code may run on an event loop of its own, in a thread."""

    journal: Journal
    step_name: str
    agent: AnyAgent | None
    loop: asyncio.AbstractEventLoop
    _calls: int = 0
    _open: dict[str, tuple[Step, float, Callable[[], Usage | None]]] = {}
    _is_closed: bool = False

    async def begin(self, model: str, used: Callable[[], Usage | None]) -> Callable[[], object]:
        """Returns what to call at the reply's end. Raises `StepFailed` if the run may call no more models."""
        name = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._admit(model, used), self.loop))
        return lambda: self.loop.call_soon_threadsafe(self._charge, name)

    def close(self) -> None:
        """At the step's end. A reply that it has not read to the end counts as far as it came."""
        self._is_closed = True
        for name in list(self._open):
            self._charge(name)

    async def _admit(self, model: str, used: Callable[[], Usage | None]) -> str:
        self._calls += 1
        while (name := f"{self.step_name}/model/{self._calls}") in self.journal.record.steps:  # an earlier attempt's
            self._calls += 1
        step = metered_step(name, self.agent, model)
        try:
            if not self._is_closed:
                await self.journal.admit(step)
        except Stopped:
            raise StepFailed(f"model {model!r} was not called, because the run has been stopped") from None
        if self._is_closed:
            raise StepFailed(f"model {model!r} was not called, because the step that called it has ended")
        self._open[step.name] = step, monotonic(), used
        return step.name

    def _charge(self, name: str) -> None:
        if name in self._open:
            step, began, used = self._open.pop(name)
            self.journal.charge(step, used(), began)


def metered_step(name: str, agent: AnyAgent | None, model: str) -> Step:
    return Step(name, METERED, {"model": model}, _nothing, agent=agent, billed=(model, _price_of(agent, model)))


def _price_of(agent: AnyAgent | None, model: str) -> Price | None:
    """A function may also be the tool of a model agent, whose price is that of its own model only."""
    if isinstance(agent, PythonAgent):
        return agent.price
    return next((each.price for each in agent.models if each.model_name == model), None) if agent else None


async def _nothing(body: Json, listener: Listener) -> Reply:
    raise AssertionError("the step's own code sends the request")
