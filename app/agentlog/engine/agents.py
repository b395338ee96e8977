"""Turning a question for an agent into journal steps."""

from functools import partial
from typing import TYPE_CHECKING

from agentlog.catalog.agents import AnyAgent
from agentlog.engine.cache import ResponseCache
from agentlog.engine.kinds import AGENT_KINDS, Question
from agentlog.engine.run import Pieces, Run
from agentlog.engine.steps import Outcome
from agentlog.engine.tool_loop import Answer, ToolLoop, Transcript
from agentlog.log.references import joined

if TYPE_CHECKING:  # a replay starts sooner without the HTTP clients
    from agentlog.hubs.dispatch import Dispatcher
    from agentlog.outbound.agents import AgentClient


class AgentSteps:
    """Only a step's `act` uses the clients, so a replay, which never acts, needs none."""

    def __init__(self, client: "AgentClient | None" = None, dispatcher: "Dispatcher | None" = None) -> None:
        self._client, self._dispatcher = client, dispatcher
        self.cache = ResponseCache()

    async def ask(self, run: Run, step: str, agent: AnyAgent, message: Pieces, answering: bool) -> Outcome:
        take_turn = partial(self._take_turn, run, agent, joined(message), answering)
        if run.setup.hubs and agent.models and any(skill.tools for skill in run.setup.skills_of(agent)):
            return await ToolLoop(self._dispatcher, run, agent).ask(step, take_turn)
        return (await take_turn(step, None)).outcome

    async def _take_turn(
        self, run: Run, holder: AnyAgent, message: str, answering: bool, name: str, transcript: Transcript | None
    ) -> Answer:
        """A fallback falls back within one turn, so that the next backend sees what tools have already done."""
        errors = []
        for n, agent in enumerate(holder.answerers, 1):
            place = name if agent is holder else f"{name}/backend/{n}"
            question = Question(run, place, holder, message, transcript, self._client, self.cache)
            step = AGENT_KINDS[agent.kind](question, agent)
            step.answering = answering
            outcome = await run.journal.step(step)
            if outcome.error is None or agent is holder:
                return Answer(outcome, place, agent.id)
            errors.append(f"backend {n}: {outcome.error}")
        return Answer(Outcome(error="; ".join(errors)), name, holder.id)
