"""A recorded run's definitions, as a config file would have them. What the file does not define stays as recorded."""

from agentlog.catalog.agents import AnyAgent
from agentlog.catalog.config import Config
from agentlog.catalog.entries import SkillVersion, Team
from agentlog.catalog.renaming import with_names
from agentlog.catalog.setup import SOLO, Display, Setup, make_setup
from agentlog.errors import UserError
from agentlog.projections.record import Record


def concerns(config: Config, record: Record) -> bool:
    """Whether the file defines any agent, team or skill of the run."""
    callees, skills = (*config.agents, *config.teams), {skill.id for skill in config.skills}
    names, ids = {each.name for each in callees}, {each.id for each in callees}
    return any(
        any(
            each["name"] in names or each["id"] in ids
            for each in (*setup["agents"], *filter(None, [setup.get("display")]))
        )
        or any(skill["id"] in skills for skill in setup["skills"])
        for setup in record.setups
    )


def redefined(config: Config, record: Record, setup: Setup) -> Setup:
    """Raises `UserError` if the run could not start under this config."""

    def setup_of(name: str) -> Setup:
        if name in setup.uses:
            return _redefined(config, record, setup.uses[name])
        # The changed code uses one that the run did not. A placeholder is enough, since the file defines all of it.
        callee = next(each for each in (*config.agents, *config.teams) if each.name == name)
        members = [agent for agent in config.agents if agent.name == name] or config.agents[:1]
        display = Display(id=callee.id, name=name)
        return _redefined(config, record, make_setup(members, None, config.coordinator, display=display))

    return _redefined(config, record, setup).with_uses(setup_of)


def _team_of(config: Config, display: Display) -> Team | None:
    by_name, by_id = {team.name: team for team in config.teams}, {team.id: team for team in config.teams}
    return by_name.get(display.name) or by_id.get(display.id)


def _with_names_of(config: Config, setup: Setup) -> Setup:
    """An agent that has been renamed, in the file or over HTTP, is found by its id, and gets the file's name."""
    in_file = {agent.name for agent in config.agents}
    unmatched = {agent.id: agent.name for agent in config.agents if agent.name not in setup.by_name}
    names = {old.name: unmatched[old.id] for old in setup.agents if old.name not in in_file and old.id in unmatched}
    if not names:
        return setup
    options = with_names("teams", {"judge": setup.judge, "order": setup.order, "workers": setup.workers}, names)
    agents = [agent.model_copy(update={"name": names.get(agent.name, agent.name)}) for agent in setup.agents]
    return setup.changed(agents=agents, **options)


def _redefined(config: Config, record: Record, setup: Setup) -> Setup:
    setup = _with_names_of(config, setup)
    agents: dict[str, AnyAgent] = setup.by_name | {agent.name: agent for agent in config.agents}
    team = setup.display and _team_of(config, setup.display)
    members = [agents[name] for name in (team.agents if team else setup.by_name)]
    for callee in (*members, *([team] if team else [])):
        if not callee.enabled:
            raise UserError(f"{callee.name!r} is disabled")

    skills = {skill.id: skill for skill in setup.skills}
    with_tools = record.origin.app is not None or any(skill.tools for skill in setup.skills)
    for skill in config.skills:
        recorded = skills.pop(skill.id, None)
        if skill.enabled and skill.published:
            skills[skill.id] = SkillVersion(
                id=skill.id,
                version=recorded.version if recorded else 1,
                instructions=skill.instructions,
                tools=skill.tools if with_tools else [],
            )
    used = [skills[i] for i in dict.fromkeys(i for agent in members for i in agent.skills) if i in skills]
    if team:
        remade = make_setup(members, team, config.coordinator, used, setup.display, setup.notes)
        if remade.strategy != setup.strategy:
            return remade
        pinned = {"prompts": setup.prompts, "rules": setup.rules}  # no config file has these
        return remade.changed(**pinned)
    setup, defaults = setup.changed(agents=members, skills=used), config.coordinator
    if setup.strategy != SOLO:
        return setup  # its options came with the request
    context = defaults.context if "context" in defaults.model_fields_set else setup.context
    return setup.changed(context=context, budget=setup.budget.tightened(defaults.budget))
