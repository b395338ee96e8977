"""Turning a question for an agent into journal steps."""

from functools import partial
from typing import TYPE_CHECKING

from agentlog.catalog.agents import (
    AnyAgent,
    CliAgent,
    EchoAgent,
    FallbackAgent,
    HttpAgent,
    MockAgent,
    ModelAgent,
    backends_of,
)
from agentlog.engine.cache import ResponseCache
from agentlog.engine.run import Pieces, Run
from agentlog.engine.steps import Outcome, Step
from agentlog.engine.tool_loop import Answer, ToolLoop
from agentlog.log.events import Json
from agentlog.outbound.calls import Listener, Reply
from agentlog.projections.requests import model_request, plain_request, request_digest
from agentlog.projections.tools import Talk

if TYPE_CHECKING:  # a replay starts sooner without the HTTP clients
    from agentlog.hubs.dispatch import Dispatcher
    from agentlog.outbound.agents import AgentClient


class AgentSteps:
    """Only a step's `act` uses the clients, so a replay, which never acts, needs none: it uses `AgentSteps()`."""

    def __init__(self, client: "AgentClient | None" = None, dispatcher: "Dispatcher | None" = None) -> None:
        self._client, self._dispatcher = client, dispatcher
        self.cache = ResponseCache()

    async def ask(self, run: Run, step: str, agent: AnyAgent, message: Pieces, answering: bool) -> Outcome:
        take_turn = partial(self._take_turn, run, agent, message, answering)
        if run.setup.hubs and _uses_tools(run, agent):
            return await ToolLoop(self._dispatcher, run, agent).ask(step, take_turn)
        return (await take_turn(step, None)).outcome

    async def _take_turn(
        self, run: Run, agent: AnyAgent, message: Pieces, answering: bool, step: str, talk: Talk | None
    ) -> Answer:
        """A fallback falls back within one turn, so that the next backend sees what tools have already done."""
        if not isinstance(agent, FallbackAgent):
            return Answer(await self._ask(run, step, agent, agent, message, answering, talk), step, agent.id)
        errors = []
        for n, backend in enumerate(agent.backends, 1):
            outcome = await self._ask(run, f"{step}/backend/{n}", backend, agent, message, answering, talk)
            if outcome.error is None:
                return Answer(outcome, f"{step}/backend/{n}", backend.id)
            errors.append(f"backend {n}: {outcome.error}")
        return Answer(Outcome(error="; ".join(errors)), step, agent.id)

    async def _ask(
        self,
        run: Run,
        name: str,
        agent: AnyAgent,
        holder: AnyAgent,
        message: Pieces,
        answering: bool,
        talk: Talk | None,
    ) -> Outcome:
        request: Json = {"agent": agent.id, **(talk.references if talk else {})}
        if "after" not in request:
            request["message"] = run.journal.parts(message)
        if isinstance(agent, ModelAgent):
            request["memory"] = len(run.memory)
            sent = model_request(agent, holder, run.setup, run.memory, "".join(message), talk)
        else:
            sent = plain_request(agent, "".join(message))
        act = partial(self._call, agent, holder, sent)
        step = Step(name, agent.kind, request, sent, act, run.setup.timeout, agent, answering=answering)
        if isinstance(agent, MockAgent | EchoAgent):
            step.leaves = False
            if not (isinstance(agent, MockAgent) and agent.delay):
                step.timeout = None
        elif isinstance(agent, ModelAgent | HttpAgent | CliAgent):
            step.timeout = min(run.setup.timeout, agent.timeout or run.setup.timeout)
            if isinstance(agent, ModelAgent):
                step.retries = agent.retries
                if not talk and (agent.cache if run.setup.cache is None else run.setup.cache):
                    return await self._through_cache(run, step, agent)
            else:
                step.writes = not agent.retry_safe
        return await run.journal.step(step)

    async def _call(self, agent: AnyAgent, holder: AnyAgent, sent: Json, listener: Listener) -> Reply:
        assert self._client
        return await self._client.call(agent, holder, sent, listener)

    async def _through_cache(self, run: Run, step: Step, agent: ModelAgent) -> Outcome:
        admission, call = run.journal.record.accepted.envelope, step.act
        session = admission["conversation"] if "session" in admission else ""
        key = admission["owner"], session, agent.id, agent.base_url or agent.kind, request_digest(step.sent)
        hit = self.cache.get(key)

        async def act(listener: Listener) -> Reply:
            reply = hit or await call(listener)
            self.cache.put(key, reply.text)
            return reply

        step.act = act
        if hit:
            step.kind, step.leaves, step.timeout = "cache", False, None
        return await run.journal.step(step)


def _uses_tools(run: Run, agent: AnyAgent) -> bool:
    has_model = any(isinstance(backend, ModelAgent) for backend in backends_of(agent))
    return has_model and any(skill.tools for skill in run.setup.skills_of(agent))
