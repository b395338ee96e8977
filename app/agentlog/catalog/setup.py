"""A setup: all that shapes one run's requests. The run is pinned to it, with every default resolved."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from pydantic import Field

from agentlog import limits
from agentlog.catalog.agents import Agent, AnyAgent, unpinned
from agentlog.catalog.entries import Budget, Context, Coordinator, Options, SkillVersion
from agentlog.catalog.fields import Definition, restored
from agentlog.catalog.problems import Invalid, Problem
from agentlog.catalog.prompts import PROMPTS, ROUNDS, RULES
from agentlog.errors import UserError
from agentlog.log.definitions import definition_digest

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
    notes: list[str] = []  # what its result and its trace say about how it was set up
    prompts: dict[str, str]
    rules: dict[str, int]
    uses: dict[str, "Setup"] = {}  # each agent or team that its python agents can reach, by name; none has any itself

    @classmethod
    def restore(cls, recorded: dict[str, Any]) -> "Setup":
        """Raises `UserError` if it was pinned to a rule that this code does not have."""
        for name, version in recorded["rules"].items():
            if version > RULES.get(name, 0):
                raise UserError(f"the run follows version {version} of the rule {name[:40]!r}: upgrade agentlog")
        agents = [unpinned(agent) for agent in recorded["agents"]]
        setup: Setup = restored(cls, recorded | {"agents": agents, "uses": None})
        return setup.changed(uses={name: cls.restore(used) for name, used in recorded.get("uses", {}).items()})

    @cached_property
    def recorded(self) -> dict[str, Any]:
        recorded = self.model_dump(mode="json", exclude={"agents", "uses"})
        recorded["agents"] = [agent.pinned() for agent in self.agents]
        return recorded | {"uses": {name: used.recorded for name, used in self.uses.items()}} if self.uses else recorded

    @cached_property
    def outline(self) -> dict[str, Any]:
        """As `recorded`, with its digest in place of each definition."""
        digests = {name: list(map(definition_digest, self.recorded[name])) for name in ("agents", "skills")}
        outline = self.recorded | digests | {"prompts": definition_digest(self.prompts)}
        return outline | {"uses": {name: used.outline for name, used in self.uses.items()}} if self.uses else outline

    @cached_property
    def digest(self) -> str:
        return definition_digest(self.outline)

    @cached_property
    def by_name(self) -> dict[str, AnyAgent]:
        return {agent.name: agent for agent in self.agents}

    @property
    def leader(self) -> AnyAgent:
        """Of the strategy `supervisor`."""
        return self.by_name.get("supervisor") or self.agents[0]

    @cached_property
    def hubs(self) -> list[str]:
        """The ids of the hubs that its skills use."""
        return list(dict.fromkeys(hub for each in self.parts for skill in each.skills for hub in skill.hubs))

    @cached_property
    def has_tools(self) -> bool:
        return any(skill.tools for skill in self.skills)

    @cached_property
    def remembers(self) -> int | None:
        """How many earlier messages its agents can see, or None for all."""
        return self.context.window if any(agent.remembers for agent in self.agents) else 0

    @property
    def parts(self) -> list["Setup"]:
        return [self, *self.uses.values()]

    def changed(self, **fields: Any) -> "Setup":
        """Unlike `model_copy`, this leaves behind what the setup has cached."""
        return Setup.model_construct(**{name: getattr(self, name) for name in Setup.model_fields} | fields)

    def with_each_part(self, change: Callable[["Setup"], "Setup"]) -> "Setup":
        return change(self).changed(uses={name: change(used) for name, used in self.uses.items()})

    def with_uses(self, setup_of: Callable[[str], "Setup"]) -> "Setup":
        """With the setup of everything that its agents can reach, by whatever way."""
        uses: dict[str, Setup] = {}
        pending = [name for agent in self.agents for name in agent.used]
        while pending:
            if (name := pending.pop(0)) not in uses:
                uses[name] = setup_of(name)
                pending += [further for agent in uses[name].agents for further in agent.used]
        return self.changed(uses=uses) if uses or self.uses else self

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
    notes: Sequence[str] = (),
) -> Setup:
    """Settle how these agents will work or, with no options, how the one agent answers alone.

    Raises `Invalid` for anything that would otherwise fail after a model had been paid.
    """
    strategy: str = SOLO if options is None else options.strategy or defaults.strategy
    strategy = choose_strategy(agents) if strategy == "auto" else strategy
    options = options or Options()
    asked = options.context.model_dump(exclude_unset=True) if options.context else {}
    setup = Setup(
        strategy=strategy,
        agents=list(agents),
        skills=list(skills),
        display=display,
        notes=list(notes),
        timeout=options.timeout or defaults.timeout_seconds,
        rounds=options.rounds or defaults.rounds or ROUNDS.get(strategy),
        judge=options.judge or None,
        order=options.order or None,
        workers=options.workers or None,
        budget=defaults.budget.tightened(options.budget),
        context=defaults.context.model_copy(update=asked),
        cache=defaults.cache if options.cache is None else options.cache,
        prompts=PROMPTS[strategy],
        rules=RULES,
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
            if not all(getattr(each, "price", None) for each in agent.answerers)
        ]
    return problems
