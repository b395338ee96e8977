"""Turning a question for an agent into journal steps."""

from functools import partial
from typing import TYPE_CHECKING

from agentlog.catalog.agents import AnyAgent, ModelAgent
from agentlog.engine.cache import ResponseCache
from agentlog.engine.fitting import Fitting
from agentlog.engine.gates import Gates
from agentlog.engine.kinds import AGENT_KINDS, Question
from agentlog.engine.run import Pieces, Run
from agentlog.engine.steps import Outcome
from agentlog.engine.structured import Correcting, TakeTurn, with_verdict
from agentlog.engine.tool_loop import Answer, ToolLoop, Transcript
from agentlog.log.references import joined
from agentlog.projections.memory import Recalled

if TYPE_CHECKING:  # a replay starts sooner without the HTTP clients
    from agentlog.engine.approvals import Approvals
    from agentlog.hubs.dispatch import Dispatcher
    from agentlog.outbound.agents import AgentClient

_NOTHING = Recalled()


class AgentSteps:
    """Only a step's `act` uses the clients, so a replay, which never acts, needs none."""

    def __init__(
        self,
        client: "AgentClient | None" = None,
        dispatcher: "Dispatcher | None" = None,
        approvals: "Approvals | None" = None,
    ) -> None:
        self._client, self._dispatcher, self.approvals = client, dispatcher, approvals
        self.cache, self._gates = ResponseCache(), Gates()

    async def ask(self, run: Run, step: str, agent: AnyAgent, message: Pieces, answering: bool) -> Outcome:
        text = joined(message)
        fitting = Fitting(run.memory, agent.id, text) if run.memory.turns else None
        take_turn: TakeTurn = partial(self._take_turn, run, agent, text, answering, fitting)
        if agent.output_schema:
            take_turn = Correcting(run, agent, take_turn)
        if run.setup.has_tools and agent.models and any(skill.tools for skill in run.setup.skills_of(agent)):
            return await ToolLoop(self._dispatcher, run, agent).ask(step, take_turn)
        return (await take_turn(step, None)).outcome

    async def _take_turn(
        self,
        run: Run,
        holder: AnyAgent,
        message: str,
        answering: bool,
        fitting: Fitting | None,
        name: str,
        transcript: Transcript | None,
    ) -> Answer:
        """A fallback falls back within one turn, so that the next backend sees what tools have already done."""

        async def take_step(agent: AnyAgent, place: str, recalled: Recalled = _NOTHING) -> Outcome:
            question = Question(
                run, place, holder, message, transcript, self._client, self._dispatcher, self.cache, recalled
            )
            step = AGENT_KINDS[agent.kind](question, agent)
            step.answering, step.has_backup = answering, agent is not holder.answerers[-1]
            step.holder = holder
            if holder.output_schema:
                step.act = with_verdict(step.act, holder.output_schema)
            if isinstance(agent, ModelAgent) and step.leaves:
                step.gate = self._gates.of(agent)
            return await run.journal.step(step)

        errors, too_long, cut = [], True, None
        for n, agent in enumerate(holder.answerers, 1):
            place = name if agent is holder else f"{name}/backend/{n}"
            if fitting and isinstance(agent, ModelAgent):
                outcome, place = await fitting.ask(place, agent, transcript, partial(take_step, agent))
            else:
                outcome = await take_step(agent, place)
            if outcome.error is None or agent is holder:
                return Answer(outcome, place, agent.id)
            errors.append(f"backend {n}: {outcome.error}")
            too_long &= outcome.too_long
            cut = outcome.cut or cut
        return Answer(Outcome(error="; ".join(errors), too_long=too_long, cut=cut), name, holder.id)
