"""The journal of a case: recorded outcomes wherever they fit, live models elsewhere, and never a live write."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

from agentlog.audit.fork import ReusingJournal
from agentlog.catalog.config import Config
from agentlog.catalog.entries import Budget
from agentlog.catalog.functions import loaded_function, tool_shape
from agentlog.engine.budget import priced
from agentlog.engine.live import Permission
from agentlog.engine.python.metering import metered_step
from agentlog.engine.steps import Outcome, Step, Stopped
from agentlog.errors import Code, UserError
from agentlog.evaluation.recorded import Call, Recorded, is_call
from agentlog.log.appender import Appender
from agentlog.log.events import Nothing
from agentlog.log.events.decisions import APPROVAL_DECIDED, APPROVAL_REQUESTED
from agentlog.log.events.runs import Text, Usage
from agentlog.projections.record import Attempt, Record
from agentlog.projections.requests import exact_request

# What a new write is told, by its kind, so that the case goes on and shows what else it would do.
_UNSENT = {"function": "null", "request": "{}", "model": "{}"}


@dataclass
class Policy:
    """What all cases together may do, and what they have spent."""

    config: Config
    live_reads: bool = False
    max_cost: float | None = None
    cost: float = 0
    model_calls: int = 0


class CaseJournal(ReusingJournal):
    is_offline = True  # so a python agent's code cannot leave the process outside a step

    def __init__(
        self,
        record: Record,
        appender: Appender,
        budget: Budget,
        forbidden: Permission,
        baseline: Record,
        recorded: Recorded,
        policy: Policy,
    ) -> None:
        super().__init__(record, appender, budget, forbidden)
        self._baseline, self._recorded, self._policy = baseline, recorded, policy
        self._metered = baseline.metered_calls()

    @property
    def precedent(self) -> Record:
        return self._baseline

    def would_take(self, step: Step) -> bool:
        """Nobody is asked to approve a call, but one that a person decided on meets that decision again."""
        return self._recorded.has(Call.made_by(step, "approval"))

    async def unrecorded(self, step: Step) -> Outcome:
        if self.record.stopped:
            raise Stopped
        if step.nests:
            return await super().unrecorded(step)
        if step.kind == "approval":
            self._repeat_decision(step)
        elif step.kind == "sleep" or (step.kind == "tools" and step.tool):  # the latter is the check before a write
            self.give(step, Text(text=""))
        elif step.kind == "tools":
            if not self._list_tools(step):
                return await self._read(step, f"the hub's description of a new tool of skill {step.asks['skill']!r}")
        elif not is_call(step.kind, step.tool, step.writes):
            if not (attempt := self._recorded.take_reply(step)):
                return await self._ask(step)
            self._reuse(step, attempt)
        elif attempt := self._recorded.take_call(step):
            self._reuse(step, attempt)
        elif step.writes:
            self.give(step, Text(text=_UNSENT.get(step.kind, "OK")))
        elif (call := Call.made_by(step)).name in self._recorded.written:
            self._give_up(f"it needs {call}, which is a read now, but was a write in the recorded run")
        else:
            return await self._read(step, f"a new read, {call}")
        return await self.step(step)

    def _reuse(self, step: Step, attempt: Attempt) -> None:
        """It counts as it would have live, so that the case's totals and budget are those of a real run."""
        inner = self._metered.get(attempt.started.envelope["step"], [])
        for n, call in enumerate(inner, 1):
            model = exact_request(self._baseline, call, {})["model"]
            self._reuse(metered_step(f"{step.name}/model/{n}", step.agent, model), call)
        if limit := self.spending.claim(step.name, step.kind):
            self.stop(Code.BUDGET_EXCEEDED, limit)
            raise Stopped
        usage = attempt.outcome.envelope.get("usage") if attempt.outcome else None
        usage = priced(usage, step.billed[1]) if usage and step.billed else usage
        self.copy(step, attempt, usage)
        if attempt.failed and "too_long" in attempt.failed.envelope:
            self.spending.release(step.name)
        self.spending.settle(step.name, usage)
        if limit := self.spending.overrun():
            self.stop(Code.BUDGET_EXCEEDED, limit)

    def _repeat_decision(self, step: Step) -> None:
        attempt = self._recorded.take_call(step)
        if not (attempt and attempt.requested and attempt.decided):
            self._give_up(f"it asks for a new approval, {Call.made_by(step)}")
        self.record_intent(step, step.body(), "parent")
        terms, decision = attempt.requested.envelope.copy(), attempt.decided.envelope.copy()
        terms["step"] = decision["step"] = step.name
        terms["request"] = decision["request"] = self.record.last.seq
        self.append(APPROVAL_REQUESTED, terms, Nothing())
        self.append(APPROVAL_DECIDED, decision, attempt.decided.payload)

    def _list_tools(self, step: Step) -> bool:
        """A hub's tools are described as they were, and functions as they are now. False if one is not known."""
        shapes = dict(self._recorded.shapes)
        for skill in self._policy.config.skills:
            for tool in skill.tools if skill.id == step.asks["skill"] else ():
                with suppress(UserError):
                    if tool.function:
                        shapes["", tool.name] = tool_shape(loaded_function(tool.function, "tool"))
        tools = [tool | {"shape": shapes.get((tool["hub"], tool["name"]))} for tool in step.asks["tools"]]
        if is_known := all(tool["shape"] for tool in tools):
            self.give(step, Text(text="", data={"tools": tools}))
        return is_known

    async def _ask(self, step: Step) -> Outcome:
        if not step.billed or step.kind == "cache":
            return await super().unrecorded(step)
        self._check_cost(step)
        try:
            return await super().unrecorded(step)
        finally:
            self._count_cost(step)

    async def admit(self, step: Step) -> None:
        self._check_cost(step)
        await super().admit(step)

    def charge(self, step: Step, usage: Usage | None, began: float) -> None:
        super().charge(step, usage, began)
        self._count_cost(step)

    def _check_cost(self, step: Step) -> None:
        policy = self._policy
        if step.billed and policy.max_cost is not None:
            if policy.cost >= policy.max_cost:
                self._give_up(f"--max-cost of {policy.max_cost:g} has been spent")
            if step.billed[1] is None:
                self._give_up(f"model {step.billed[0]!r} has no price, so --max-cost cannot limit it")

    def _count_cost(self, step: Step) -> None:
        for attempt in self.record.steps.get(step.name, ()):
            usage = attempt.outcome.envelope.get("usage") if attempt.outcome else None
            self._policy.model_calls += 1
            self._policy.cost += usage.get("cost", 0) if usage else 0

    async def _read(self, step: Step, what: str) -> Outcome:
        if not self._policy.live_reads:
            self._give_up(f"it needs {what}: allow that with --live-reads")
        defined = {"", *(hub.id for hub in self._policy.config.hubs)}
        if step.kind == "tool" and step.asks["hub"] not in defined:
            self._give_up(f"it needs {what}, and the config does not define hub {step.asks['hub']!r}")
        try:
            outcome = await super().unrecorded(step)
        except Stopped:
            if not self.record.stopped or self.record.stopped.envelope["code"] != Code.SKILL_DRIFTED:
                raise
            self._give_up(self.record.stopped.payload["detail"])
        if outcome.error is not None and step.kind != "function":  # what a function raises is its answer
            self._give_up(f"it needs {what}, which failed: {outcome.error}")
        return outcome

    def _give_up(self, why: str) -> NoReturn:
        self.refusal = self.refusal or why
        self.stop(Code.EXECUTION_FAILED, why)
        raise Stopped
