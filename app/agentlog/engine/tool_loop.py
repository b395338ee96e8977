"""The tool loop: the model takes turns, and the calls of each turn run in parallel, each as a step.

It is deterministic but for the journal. The pinned schemas come through a step too, so a replay needs no catalog.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from agentlog import limits
from agentlog.catalog.agents import AnyAgent
from agentlog.catalog.entries import SkillVersion
from agentlog.engine.run import Run, together
from agentlog.engine.steps import Outcome, Step
from agentlog.errors import Code
from agentlog.hubs.arguments import ArgumentChecker
from agentlog.hubs.target import Caller, Drifted, Target
from agentlog.log.events import Json
from agentlog.outbound.calls import CallFailed, Listener, Reply
from agentlog.projections.tools import Talk, Tool, Turn, arguments_of, told, tool_request, toolbox

if TYPE_CHECKING:
    from agentlog.hubs.dispatch import Dispatcher


@dataclass(slots=True)
class Answer:
    """An outcome, and the step and the agent or backend that it came from."""

    outcome: Outcome
    step: str
    agent: str


_pinning: WeakValueDictionary[tuple[int, str], asyncio.Lock] = WeakValueDictionary()  # by journal and step


class ToolLoop:
    def __init__(self, dispatcher: "Dispatcher | None", run: Run, agent: AnyAgent) -> None:
        self._dispatcher, self._run, self._agent = dispatcher, run, agent
        self._skills = [skill for skill in run.setup.skills_of(agent) if skill.tools]
        record = run.journal.record
        admission: Any = record.accepted.envelope
        app = admission.get("on_behalf", admission["owner"])
        self._caller = Caller(app, record.accepted.at, lambda: record.stopped is not None)

    async def ask(self, name: str, take_turn: Callable[[str, Talk], Awaitable[Answer]]) -> Outcome:
        pinned = await together(map(self._pinned, self._skills))
        if failed := next((outcome for outcome in pinned if outcome.error is not None), None):
            return failed
        references = {"tools": [f"tools/{skill.id}" for skill in self._skills]}
        talk = Talk(toolbox(outcome.data or {} for outcome in pinned), [], references)
        if len(talk.tools) > limits.AGENT_TOOLS:
            return Outcome(error=f"the agent has more than {limits.AGENT_TOOLS} tools")
        ms, chars = 0.0, 0
        for number in range(1, limits.TOOL_TURNS + 1):
            answer = await take_turn(f"{name}/turn/{number}", talk)
            reply, data = answer.outcome, answer.outcome.data or {}
            ms += reply.ms
            if not (calls := data.get("message", {}).get("tool_calls")):
                return Outcome(reply.text, reply.data, reply.error, ms)
            if len(calls) > limits.CALLS_PER_TURN:
                return Outcome(error=f"the model made more than {limits.CALLS_PER_TURN} tool calls in one turn")
            if number == limits.TOOL_TURNS:
                break
            cut = len(calls) if data.get("finish_reason") == "length" else None
            prefix, checker = f"{name}/turn/{number}/tool", ArgumentChecker()
            results = await together(
                self._call(f"{prefix}/{n}", {"of": answer.step, "call": n}, call, talk.tools, checker, n == cut)
                for n, call in enumerate(calls, 1)
            )
            ms += max(outcome.ms for _, outcome in results)
            turn = Turn(answer.agent, reply.text, data["message"], [told(o.text, o.data, o.error) for _, o in results])
            talk.turns.append(turn)
            talk.references = {"after": answer.step, "results": [step for step, _ in results]}
            if (chars := chars + len(turn.text) + sum(map(len, turn.told))) > limits.PROMPT_CHARS:
                return Outcome(error=f"the tools' results are longer than {limits.PROMPT_CHARS} characters", ms=ms)
        return Outcome(error=f"the model was still calling tools after {limits.TOOL_TURNS} turns", ms=ms)

    async def _pinned(self, skill: SkillVersion) -> Outcome:
        """One step for each skill of a run, however many agents have it and however often they are asked."""
        journal, name = self._run.journal, f"tools/{skill.id}"
        request = {"skill": skill.id, "tools": [{"hub": tool.hub, "name": tool.name} for tool in skill.tools]}
        step = self._step(name, "tools", request, request, lambda live: live.pinned_tools(self._caller, skill))
        step.agent = None
        async with _pinning.setdefault((id(journal), name), asyncio.Lock()):
            step.leaves = not (self._dispatcher and self._dispatcher.has_pins(self._caller, skill))
            return await journal.step(step)

    async def _call(
        self, name: str, request: Json, call: Json, tools: dict[str, Tool], checker: ArgumentChecker, cut: bool
    ) -> tuple[str, Outcome]:
        """Returns the outcome, and the name of the step that gave it."""
        journal, tool, arguments = self._run.journal, tools.get(call["function"]["name"]), arguments_of(call)
        if tool is None:
            return await self._refuse(name, request, call, f"there is no tool named {call['function']['name']!r:.100}")
        if arguments is None or (cut and not arguments):
            return await self._refuse(name, request, call, "the arguments are not a whole, valid JSON object")
        if problems := checker.problems(tool.shape["inputSchema"], arguments):
            return await self._refuse(name, request, call, f"the arguments do not fit the tool's schema: {problems}")
        target, which = self._target(tool, tools), {"hub": tool.hub, "name": tool.name}
        if target.writes:  # connecting and listing can be retried, and a crash in them leaves nothing in doubt
            check = self._step(f"{name}/check", "tools", which, which, lambda live: live.check(self._caller, target))
            check.leaves = not (self._dispatcher and self._dispatcher.has_listing(self._caller, target))
            if (checked := await journal.step(check)).error is not None:
                return check.name, checked
        request = request | which
        step = self._step(
            name, "tool", request, tool_request(request, call), lambda live: live.call(self._caller, target, arguments)
        )
        step.writes = target.writes
        return name, await journal.step(step)

    async def _refuse(self, name: str, request: Json, call: Json, why: str) -> tuple[str, Outcome]:
        async def act(listener: Listener) -> Reply:
            raise CallFailed(f"{why}. Nothing was sent.")

        step = Step(name, "tool", request, tool_request(request, call), act, None, self._agent, leaves=False)
        return name, await self._run.journal.step(step)

    def _target(self, tool: Tool, tools: dict[str, Tool]) -> Target:
        given = [(s, t.risk) for s in self._skills for t in s.tools if (t.hub, t.name) == (tool.hub, tool.name)]
        shapes = {other.name: other.shape for other in tools.values() if other.hub == tool.hub}
        return Target(tool.hub, tool.name, any(risk != "read" for _, risk in given), [s for s, _ in given], shapes)

    def _step(
        self,
        name: str,
        kind: str,
        request: Json,
        sent: Json,
        work: Callable[["Dispatcher"], Coroutine[Any, Any, Reply]],
    ) -> Step:
        async def act(listener: Listener) -> Reply:
            assert self._dispatcher, "only a live run acts"
            try:
                return await work(self._dispatcher)
            except Drifted as drift:
                self._run.journal.stop(Code.SKILL_DRIFTED, str(drift))
                raise

        return Step(name, kind, request, sent, act, self._run.setup.timeout, self._agent, limits.HUB_RETRIES)
