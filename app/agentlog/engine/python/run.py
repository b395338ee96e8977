"""`agentlog.Run`: what a python agent's function is given."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import orjson
from msgspec.structs import replace
from pydantic_core import to_json

from agentlog import limits
from agentlog.engine.python.arguments import stable_json
from agentlog.engine.python.failures import StepFailed
from agentlog.engine.python.workflow import Workflow, enclosing_step
from agentlog.engine.run import sleep_step
from agentlog.engine.steps import NoAnswer, Outcome, Step
from agentlog.engine.strategies import STRATEGIES
from agentlog.engine.tool_loop import ToolLoop
from agentlog.log.event import iso, now
from agentlog.log.events import Json
from agentlog.outbound.calls import CallFailed, Listener, Reply
from agentlog.projections.memory import Memory

SHORT_SLEEP_SECONDS = 5.0  # a longer one pauses the run, which then starts again from its record


class EarlierMessage(NamedTuple):
    role: str  # `user` or `assistant`
    content: str


@dataclass(frozen=True)
class Approval:
    approved: bool
    reason: str
    by: str | None  # the person who decided

    def __bool__(self) -> bool:
        return self.approved


class Run:
    def __init__(self, workflow: Workflow, message: str, tools: ToolLoop) -> None:
        self._workflow, self._tools = workflow, tools
        record = workflow.journal.record
        self.message = message
        ids = record.ids_for_code
        self.id: str = ids["run"]
        self.conversation_id: str = ids["conversation"]
        self.request_id: str | None = ids["request"]
        self.subject: str | None = record.accepted.payload.get("subject")
        self.app_id: str | None = record.origin.app
        self.company_id: str | None = record.origin.company

    @property
    def history(self) -> list[EarlierMessage]:
        """The conversation so far, oldest first, without the traffic of tools."""
        # A plain `str`, which the code can pickle or pass to a library that checks its type.
        return [EarlierMessage(message.role, str(message.text)) for message in self._workflow.history()]

    @property
    def instructions(self) -> str:
        """The agent's `system_prompt`, and the instructions of its skills."""
        agent = self._workflow.agent
        skills = self._workflow.run.setup.skills_of(agent)
        return "\n\n".join(filter(None, [agent.system_prompt, *(skill.instructions for skill in skills)]))

    def say(self, text: str) -> None:
        """Stream the next part of the answer to the caller. If the function returns nothing, this is the answer."""
        if enclosing := enclosing_step.get():
            raise RuntimeError(
                f"run.say cannot be called inside step {enclosing.name}: a step that has finished is not called again "
                "after a pause or a crash, so the answer would then lack these words"
            )
        self._workflow.say(text)

    async def ask(self, name: str, message: str) -> str:
        """The answer of an agent or team that this agent `uses`. Raises `StepFailed`."""
        run = self._workflow.run
        if name not in self._workflow.agent.uses or name not in run.uses:
            raise LookupError(f"agent {self._workflow.agent.name!r} does not have {name!r} in its `uses`")

        async def ask(step: str) -> Outcome:
            setup = run.uses[name]
            inner = replace(
                run,
                setup=setup,
                prompt=message,
                memory=Memory({}, setup),
                prefix=f"{step}/",
                rounds=[],
                notes=[],
                failures=[],
                cut=None,
            )
            try:
                answer = await STRATEGIES[setup.strategy](inner)
            except NoAnswer as error:
                return Outcome(error=str(error))
            # If the last reply was cut, a strategy settles for an earlier one, which is not the team's answer.
            return Outcome(error=inner.cut.error) if inner.cut else Outcome("".join(answer))

        return await self._nested("ask", {"name": name, "message": message}, ask)

    async def tool(self, name: str, arguments: Json | None = None, /, **more: Any) -> str:
        """The result of one of its skills' tools. Raises `StepFailed`."""
        if not (self.app_id or self._workflow.run.setup.has_tools):
            raise StepFailed(f"tool {name!r} was not called: only a run of an app has tools, so give `app` or --app")
        given = orjson.dumps((arguments or {}) | more).decode()
        asks = {"name": name, "arguments": orjson.loads(given)}
        return await self._nested("tool", asks, lambda step: self._tools.call_directly(f"{step}/call", name, given))

    async def approve(self, what: str, details: Json | None = None, *, seconds: float = 0) -> Approval:
        """Wait until a person has decided. The result is true if they approved, and false otherwise."""

        async def ask(step: str) -> Outcome:
            workflow = self._workflow
            outcome = await workflow.run.approve(f"{step}/approval", asks, agent=workflow.agent, seconds=seconds)
            decided = outcome.data or {}
            answer = [outcome.error is None, outcome.text or outcome.error or "", decided.get("actor")]
            return Outcome(orjson.dumps(answer).decode())

        asked = {"what": what, "details": details or {}}
        asks = stable_json(to_json(asked), asked)
        return Approval(*orjson.loads(await self._nested("approve", asks, ask)))

    async def sleep(self, seconds: float | timedelta) -> None:
        """Wait at least this long, across restarts."""
        seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        if not 0 <= seconds <= limits.SLEEP_DAYS * 86400:
            raise ValueError(f"a sleep lasts from 0 seconds to {limits.SLEEP_DAYS} days")
        workflow = self._workflow  # once one branch has paused, a short sleep in another must not hold the run up
        await self._take(
            "sleep", sleep_step(workflow.journal, "", seconds, 0 if workflow.halts else SHORT_SLEEP_SECONDS)
        )

    async def now(self) -> datetime:
        """The time in UTC, as it was when the run first came here."""

        async def act(body: Json, listener: Listener) -> Reply:
            return Reply(iso(now()))

        return datetime.fromisoformat((await self._take("now", Step("", "clock", {}, act, leaves=False))).text)

    async def _nested(self, label: str, asks: Json, work: Callable[[str], Coroutine[Any, Any, Outcome]]) -> str:
        """A step that is made of others, which are named under it."""

        async def act(body: Json, listener: Listener) -> Reply:
            outcome = await work(step.name)
            if outcome.error is not None:
                raise CallFailed(outcome.error)
            return Reply(outcome.text)

        step = Step("", "group", asks, act, leaves=False, nests=True)
        outcome = await self._take(label, step)
        if outcome.error is not None:
            raise StepFailed(outcome.error)
        return outcome.text

    async def _take(self, label: str, step: Step) -> Outcome:
        if enclosing := enclosing_step.get():
            raise RuntimeError(f"run.{label} is a step of its own, so it cannot be called inside step {enclosing.name}")
        # These steps may end without waiting for anything. Code that loops over them would then hold up every other
        # run, and its own timeout too.
        await asyncio.sleep(0)
        return await self._workflow.take(label, step)
