"""What several strategies do alike."""

from collections.abc import Iterable, Mapping

from agentlog.catalog.agents import AnyAgent
from agentlog.engine.run import Run
from agentlog.engine.steps import NoAnswer, Outcome
from agentlog.log.events import Json


def you_are(run: Run, agent: AnyAgent) -> str:
    return "".join(run.render("you_are_with_role" if agent.role else "you_are", name=agent.name, role=agent.role or ""))


def quoted(run: Run, replies: Iterable[tuple[str, str]]) -> list[str]:
    """Replies as they are passed on, each under its agent's name."""
    return [piece for name, text in replies for piece in run.render("reply", name=name, text=[run.passed_on(text)])]


def in_order(run: Run) -> list[AnyAgent]:
    return [run.setup.by_name[name] for name in run.setup.order] if run.setup.order else run.setup.agents


def judge_of(run: Run, answered: Mapping[str, str]) -> AnyAgent:
    """As asked, else the agent named `judge`, else the first that has just answered."""
    agents = run.setup.by_name
    return agents.get(run.setup.judge or "judge") or agents[next(iter(answered))]


def nobody_answered(shown: Iterable[tuple[str, Json]]) -> NoAnswer:
    return NoAnswer("no agent answered: " + "; ".join(f"{name}: {failure['error']}" for name, failure in shown))


def conclusion(agent: AnyAgent, reply: Outcome) -> list[str]:
    """The answer of a run that ends with this reply."""
    if reply.error is not None:
        raise NoAnswer(f"{agent.name} could not conclude: {reply.error}")
    return [reply.text]
