"""A setup: all the definitions that one run is pinned to."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pydantic import Field

from agentlog import limits
from agentlog.catalog.agents import Agent, AnyAgent, ModelAgent, backends_of
from agentlog.catalog.entries import Budget, Context, Coordinator, Options, SkillVersion
from agentlog.catalog.fields import Definition
from agentlog.catalog.problems import Invalid, Problem

SOLO = "solo"  # the strategy of an agent that is called by itself
NEED_TWO = ("debate", "consensus", "relay")


class Display(Definition):
    """What a partner may know of an agent or team."""

    id: str
    name: str
    description: str = ""
    icon_url: str | None = None


class Setup(Definition):
    strategy: str  # never `auto`: the choice is made before the run is accepted
    agents: list[Agent]
    skills: list[SkillVersion] = []
    display: Display | None = None
    timeout: float
    rounds: int | None = None
    judge: str | None = None
    order: list[str] | None = None
    workers: list[str] | None = None
    budget: Budget = Field(default_factory=Budget)
    context: Context = Field(default_factory=Context)
    cache: bool | None = None

    @cached_property
    def recorded(self) -> dict[str, Any]:
        """As it goes on the record. Since defaults are left out, changing one changes the format."""
        return self.model_dump(mode="json", exclude_defaults=True)

    @cached_property
    def by_name(self) -> dict[str, AnyAgent]:
        return {agent.name: agent for agent in self.agents}

    @cached_property
    def hubs(self) -> list[str]:
        """The ids of the hubs that its skills use."""
        return list(dict.fromkeys(tool.hub for skill in self.skills for tool in skill.tools))

    @property
    def remembers(self) -> int | None:
        """How many earlier messages its agents can see, or None for all. Only models see any."""
        has_model = any(isinstance(backend, ModelAgent) for agent in self.agents for backend in backends_of(agent))
        return self.context.window if has_model else 0

    def skills_of(self, agent: AnyAgent) -> list[SkillVersion]:
        return [skill for skill_id in agent.skills for skill in self.skills if skill.id == skill_id]


def choose_strategy(agents: Sequence[AnyAgent]) -> str:
    if len(agents) == 1:
        return "broadcast"
    return "supervisor" if any(agent.name == "supervisor" for agent in agents) else "debate"


def make_setup(
    agents: Sequence[AnyAgent],
    options: Options | None,
    defaults: Coordinator,
    skills: Sequence[SkillVersion] = (),
    display: Display | None = None,
) -> Setup:
    """Settle how these agents will work or, with no options, how the one agent answers alone.

    Raises `Invalid` for anything that would otherwise fail after a model had been paid.
    """
    strategy: str = SOLO if options is None else options.strategy or defaults.strategy
    options = options or Options()
    asked = options.context.model_dump(exclude_unset=True) if options.context else {}
    setup = Setup(
        strategy=choose_strategy(agents) if strategy == "auto" else strategy,
        agents=list(agents),
        skills=list(skills),
        display=display,
        timeout=options.timeout or defaults.timeout_seconds,
        rounds=options.rounds or defaults.rounds,
        judge=options.judge or None,
        order=options.order or None,
        workers=options.workers or None,
        budget=defaults.budget.tightened(options.budget),
        context=defaults.context.model_copy(update=asked),
        cache=defaults.cache if options.cache is None else options.cache,
    )
    if problems := _problems(setup):
        raise Invalid(problems)
    return setup


def _problems(setup: Setup) -> list[Problem]:
    count, problems = len(setup.agents), []
    if not count:
        return [Problem(("agents",), "there are no agents to run")]
    if count > limits.TEAM_AGENTS:
        problems.append(Problem(("agents",), f"{count} agents are too many: list at most {limits.TEAM_AGENTS}"))
    if len(setup.by_name) < count:
        problems.append(Problem(("agents",), "an agent is listed twice"))
    taking_part = len(setup.order) if setup.strategy == "relay" and setup.order else count
    if setup.strategy in NEED_TWO and taking_part < 2:
        problems.append(Problem(("strategy",), f"{setup.strategy} needs at least 2 agents"))
    named = {"judge": [setup.judge] if setup.judge else [], "order": setup.order or [], "workers": setup.workers or []}
    for option, names in named.items():
        if unknown := [name for name in names if name not in setup.by_name]:
            message = f"unknown agent {unknown[0][:128]!r}; those that take part are {', '.join(setup.by_name)}"
            problems.append(Problem((option,), message))
    if setup.budget.max_cost is not None:
        problems += [
            Problem(("budget", "max_cost"), f"agent {agent.name!r} has no price, so its cost cannot be limited")
            for agent in setup.agents
            if not all(isinstance(backend, ModelAgent) and backend.price for backend in backends_of(agent))
        ]
    return problems
