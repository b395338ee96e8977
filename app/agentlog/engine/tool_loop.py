"""The tool loop: the model takes turns, and the calls of each turn run in parallel, each as a step.

It is deterministic but for the journal. The pinned schemas come through a step, so a replay needs no catalog. A call
that is refused is a step too, so a replay needs no validator, and a call that has not been made yet meets today's.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from agentlog import limits
from agentlog.catalog.agents import AnyAgent
from agentlog.catalog.entries import SkillVersion
from agentlog.catalog.pins import Shape
from agentlog.engine.run import Run, together
from agentlog.engine.steps import Outcome, Step
from agentlog.errors import Code
from agentlog.hubs.arguments import ArgumentChecker
from agentlog.hubs.target import Caller, Drifted, Target
from agentlog.log.events import Json
from agentlog.log.references import joined, parsed
from agentlog.messages import Message, ToolCall, ToolResult, ToolSpec, ends_an_answer, tool_name
from agentlog.outbound.calls import CallFailed, Listener, Reply

if TYPE_CHECKING:
    from agentlog.hubs.dispatch import Dispatcher


class Tool(Struct, frozen=True):
    hub: str
    name: str
    shape: Shape


class Transcript(Struct):
    """What a tool loop adds to a model's request."""

    tools: list[ToolSpec]
    turns: list[Message] = []
    last_step: str | None = None  # the one that gave the latest reply


class Answer(Struct):
    """An outcome, and the step and the agent or backend that it came from."""

    outcome: Outcome
    step: str
    agent: str


def toolbox(pinned: Iterable[Json]) -> dict[str, Tool]:
    """The tools that `tools` steps gave, by the name that the model calls. That is a tool's own where it can be."""
    tools: dict[tuple[str, str], Tool] = {}
    for data in pinned:
        for tool in data["tools"]:
            tools.setdefault((tool["hub"], tool["name"]), Tool(**tool))
    uses = Counter(name for _, name in tools)

    def alias(hub: str, name: str) -> str:
        if uses[name] == 1 and tool_name(name) == name:
            return name
        return f"{tool_name(f'{hub}_{name}')[:55]}_{sha256(f'{hub}/{name}'.encode()).hexdigest()[:8]}"

    return {alias(*key): tool for key, tool in tools.items()}


class ToolLoop:
    def __init__(self, dispatcher: "Dispatcher | None", run: Run, agent: AnyAgent) -> None:
        self._dispatcher, self._run, self._journal, self._agent = dispatcher, run, run.journal, agent
        self._skills = [skill for skill in run.setup.skills_of(agent) if skill.tools]
        self._tools: dict[str, Tool] = {}
        record = run.journal.record
        # A tool may have changed while a person was deciding, so no listing from before that is trusted.
        since = record.marks[-1].at if record.approvals and record.marks else record.accepted.at
        self._caller = Caller(record.origin.app or record.origin.owner, since, lambda: bool(record.stopped))

    async def ask(self, name: str, take_turn: Callable[[str, Transcript], Awaitable[Answer]]) -> Outcome:
        if failed := await self._load_tools():
            return failed
        if len(self._tools) > limits.AGENT_TOOLS:
            return Outcome(error=f"the agent has more than {limits.AGENT_TOOLS} tools")
        transcript = Transcript(
            [
                ToolSpec(alias, tool.shape["description"], tool.shape["inputSchema"])
                for alias, tool in self._tools.items()
            ]
        )
        ms, chars = 0.0, 0
        for number in range(1, limits.TOOL_TURNS + 1):
            answer = await take_turn(f"{name}/turn/{number}", transcript)
            outcome = answer.outcome
            reply = Message.of_reply(outcome.text, outcome.data, answer.agent)
            ms += outcome.ms
            if not (calls := reply.calls):
                return replace(outcome, ms=ms)
            if len(calls) > limits.CALLS_PER_TURN:
                return Outcome(error=f"the model made more than {limits.CALLS_PER_TURN} tool calls in one turn")
            if number == limits.TOOL_TURNS:
                break
            is_cut = not ends_an_answer((outcome.data or {}).get("finish_reason"))  # format 1 took it as a success
            checker = ArgumentChecker()
            outcomes = await together(
                self._call(f"{name}/turn/{number}/tool/{n}", call, checker, is_cut=is_cut)
                for n, call in enumerate(calls, 1)
            )
            results = [ToolResult(call.id, self._result_text(o)) for call, o in zip(calls, outcomes, strict=True)]
            transcript.turns += [reply, Message("tool", tuple(results))]
            transcript.last_step = answer.step
            ms += max(each.ms for each in outcomes)
            chars += len(reply.text) + sum(len(result.text) for result in results)
            if chars > limits.PROMPT_CHARS:
                return Outcome(error=f"the tools' results are longer than {limits.PROMPT_CHARS} characters", ms=ms)
        return Outcome(error=f"the model was still calling tools after {limits.TOOL_TURNS} turns", ms=ms)

    async def call_directly(self, name: str, tool: str, arguments: str) -> Outcome:
        """One call, for a python agent. It meets every check that a model's call would."""
        if failed := await self._load_tools():
            return failed
        outcome = await self._call(name, ToolCall("", tool, arguments), ArgumentChecker(), is_cut=False)
        return Outcome(error=outcome.text) if (outcome.data or {}).get("isError") else outcome

    async def _load_tools(self) -> Outcome | None:
        """Returns the failure, if there is one."""
        pinned = await together(map(self._pinned, self._skills))
        failed = next((outcome for outcome in pinned if outcome.error is not None), None)
        self._tools = {} if failed else toolbox(outcome.data or {} for outcome in pinned)
        return failed

    def _result_text(self, outcome: Outcome) -> str:
        if outcome.error is None and not (outcome.data or {}).get("isError"):
            return outcome.text
        return joined(self._run.render("tool_error", error=[outcome.error or outcome.text]))

    async def _pinned(self, skill: SkillVersion) -> Outcome:
        """One step for each skill of a run, however many agents have it and however often they are asked."""
        name, caller = f"tools/{skill.id}", self._caller
        asks = {"skill": skill.id, "tools": [{"hub": tool.hub, "name": tool.name} for tool in skill.tools]}
        step = self._hub_step(name, "tools", asks, lambda hubs: hubs.pinned_tools(caller, skill))
        step.agent = None
        async with self._run.locks.setdefault(name, asyncio.Lock()):
            step.leaves = not (self._dispatcher and self._dispatcher.has_pins(caller, skill))
            return await self._journal.step(step)

    async def _call(self, name: str, call: ToolCall, checker: ArgumentChecker, *, is_cut: bool) -> Outcome:
        journal, tool, arguments = self._journal, self._tools.get(call.name), call.parsed()
        if tool is None:
            return await journal.step(self._refusal(name, call, f"there is no tool named {call.name!r:.100}"))
        not_whole = "the arguments are not a whole, valid JSON object"
        if arguments is None:
            return await journal.step(self._refusal(name, call, not_whole))

        check, step = self._steps(name, tool, parsed(arguments, call.arguments))
        was_put_to_a_person = f"{name}/approval" in journal.record.steps
        if was_put_to_a_person and (why := await self._ask_approval(step)):
            return await journal.step(self._refusal(name, call, why))
        checked = check and journal.recorded(check)
        if checked and checked.error is not None:
            return checked
        if name in journal.record.steps and (
            outcome := journal.recorded(step) or journal.recorded(self._refusal(name, call))
        ):
            return outcome

        if journal.acts:
            if is_cut and not arguments:
                return await journal.step(self._refusal(name, call, not_whole))
            if problems := checker.problems(tool.shape["inputSchema"], arguments):
                why = f"the arguments do not fit the tool's schema: {problems}"
                return await journal.step(self._refusal(name, call, why))
        if not was_put_to_a_person and self._needs_approval(step, checker) and (why := await self._ask_approval(step)):
            return await journal.step(self._refusal(name, call, why))
        if check and (checked := await journal.step(check)).error is not None:
            return checked
        return await journal.step(step)

    def _needs_approval(self, step: Step, checker: ArgumentChecker) -> bool:
        """Only a call that is about to be sent for the first time is judged, and by today's skills too."""
        journal, approvals = self._journal, self._run.asker.approvals
        if not (approvals and journal.would_take(step)):
            return False
        if any(attempt.sent_a_write for attempt in journal.record.steps.get(step.name, ())):
            return False
        return approvals.is_needed(self._agent, self._skills, step.asks, checker)

    async def _ask_approval(self, step: Step) -> str | None:
        """Why the call is refused, in words for the model, or None once it is approved."""
        outcome = await self._run.approve(f"{step.name}/approval", step.asks, agent=self._agent, tool=step.tool)
        if outcome.error is None or outcome.data is None:
            return outcome.error
        if outcome.data["decision"] == "expired":
            return "it needs a person's approval, and nobody gave it in time"
        return f"a person rejected this call: {outcome.text or 'no reason was given'}"

    def _steps(self, name: str, tool: Tool, arguments: Json) -> tuple[Step | None, Step]:
        """The step that calls the tool and, for a write, one before it that connects and lists.

        That one can be retried, and a crash in it leaves nothing in doubt.
        """
        caller, target, which = self._caller, self._target(tool), {"hub": tool.hub, "name": tool.name}
        asks, facts = which | {"arguments": arguments}, self._run.call_facts(name)

        def call(hubs: "Dispatcher") -> Coroutine[Any, Any, Reply]:
            if tool.hub:
                return hubs.call(caller, target, arguments, facts)
            from agentlog.engine.python.functions import call_as_tool

            # Not `step` itself: that cycle would keep the run in memory.
            return call_as_tool(hubs.function_of(target), arguments, self._journal, name, self._agent, target.writes)

        step = self._hub_step(name, "tool", asks, call)
        step.writes, step.retry_safe, step.tool = target.writes, target.retry_safe, tool.name
        if not (target.writes and tool.hub):
            return None, step
        check = self._hub_step(f"{name}/check", "tools", which, lambda hubs: hubs.check(caller, target))
        check.leaves, check.tool = not (self._dispatcher and self._dispatcher.has_listing(caller, target)), tool.name
        return check, step

    def _refusal(self, name: str, call: ToolCall, why: str = "") -> Step:
        async def act(body: Json, listener: Listener) -> Reply:
            raise CallFailed(f"{why}. Nothing was sent.")

        return Step(
            name, "tool", {"name": call.name, "arguments": call.arguments}, act, None, self._agent, leaves=False
        )

    def _target(self, tool: Tool) -> Target:
        given = [(s, t) for s in self._skills for t in s.tools if (t.hub, t.name) == (tool.hub, tool.name)]
        shapes = {other.name: other.shape for other in self._tools.values() if other.hub == tool.hub}
        writes = [entry for _, entry in given if entry.risk != "read"]
        return Target(
            tool.hub,
            tool.name,
            writes=bool(writes),
            retry_safe=bool(writes) and all(entry.retry_safe for entry in writes),
            agent=None if self._journal.record.origin.kind == "fork" else self._agent.id,
            skills=[skill for skill, _ in given],
            shapes=shapes,
        )

    def _hub_step(
        self, name: str, kind: str, asks: Json, work: Callable[["Dispatcher"], Coroutine[Any, Any, Reply]]
    ) -> Step:
        async def act(body: Json, listener: Listener) -> Reply:
            assert self._dispatcher, "only a live run acts"
            try:
                return await work(self._dispatcher)
            except Drifted as drift:
                self._journal.stop(Code.SKILL_DRIFTED, str(drift))
                raise

        return Step(name, kind, asks, act, self._run.setup.timeout, self._agent, limits.HUB_RETRIES)
