"""What several strategies do alike."""

from collections.abc import Iterable, Mapping

from agentlog.catalog.agents import AnyAgent
from agentlog.engine.run import Run
from agentlog.engine.steps import NoAnswer, Outcome
from agentlog.log.events import Json

SAME_LANGUAGE = "Write in the language of the task."
SO_FAR = "A team is working on the task given at the end. Its work so far:"


def briefing(run: Run, work: Iterable[str], instruction: str) -> list[str]:
    """The task comes last: small models otherwise carry on the transcript, where they should answer."""
    return [SO_FAR, *work, f"{instruction} {SAME_LANGUAGE}\n\nThe task: ", run.prompt]


def you_are(agent: AnyAgent) -> str:
    return f"\n\nYou are {agent.name} ({agent.role})." if agent.role else f"\n\nYou are {agent.name}."


def quoted(run: Run, replies: Iterable[tuple[str, str]]) -> list[str]:
    """Replies as they are passed on, each under its label."""
    return [piece for label, text in replies for piece in (f"\n\n[{label}]\n", run.passed_on(text))]


def paragraphs(texts: Iterable[str]) -> list[str]:
    """The texts, with a blank line between each two."""
    return [piece for text in texts for piece in ("\n\n", text)][1:]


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
