"""What must hold between entries, whether they come from a file or over HTTP."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from agentlog.catalog.entries import Company, Coordinator, Skill, SkillVersion, Team
from agentlog.catalog.problems import Invalid, Path, Problem, suggestion
from agentlog.catalog.setup import make_setup

Entries = Mapping[str, Mapping[str, Any]]  # by kind and id


def by_name(*groups: Mapping[str, Any]) -> dict[str, Any]:
    """The entries by name. Where a disabled entry and an enabled one share a name, the enabled one has it."""
    entries = [entry for group in groups for entry in group.values()]
    return {entry.name: entry for entry in sorted(entries, key=lambda entry: entry.enabled)}


def contested_hubs(entries: Entries, skills: Mapping[str, Skill | SkillVersion]) -> dict[str, list[str]]:
    """The hubs that are one identity and not `shared`, yet are reached by several companies through these skills."""
    private = [hub.id for hub in entries["hubs"].values() if hub.is_one_identity and not hub.shared]
    if not private:
        return {}
    callees = {name: callee for name, callee in by_name(entries["agents"], entries["teams"]).items() if callee.enabled}
    companies_at: dict[str, set[str]] = {hub_id: set() for hub_id in private}
    for company in entries["companies"].values():
        for skill_id in _skills_reached(company, callees) & skills.keys():
            for hub_id in companies_at.keys() & {tool.hub for tool in skills[skill_id].tools}:
                companies_at[hub_id].add(company.id)
    return {hub_id: sorted(companies) for hub_id, companies in companies_at.items() if len(companies) > 1}


def _skills_reached(company: Company, callees: Mapping[str, Any]) -> set[str]:
    """The ids of the skills of all the agents that the company's calls can reach."""
    if not company.enabled:
        return set()
    reached = reached_by(company.agents, callees)
    return {skill_id for name in reached for skill_id in getattr(callees.get(name), "skills", ())}


def reached_by(names: Iterable[str], callees: Mapping[str, Any]) -> set[str]:
    """These agents and teams, the teams' members, and whatever any of them uses."""
    reached, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in reached and (callee := callees.get(name)):
            reached.add(name)
            pending += callee.agents if isinstance(callee, Team) else callee.used
    return reached


def broken_rules(entries: Entries, defaults: Coordinator) -> Iterator[Problem]:
    """Each path begins with the kind and id of the entry at fault."""
    agents, callees = by_name(entries["agents"]), by_name(entries["agents"], entries["teams"])

    def require_known(path: Path, name: str, what: str, among: Mapping[str, Any]) -> Iterator[Problem]:
        if name not in among:
            yield Problem(path, f"unknown {what} {name!r}{suggestion(name, among)}")

    for kind in ("agents", "teams"):
        for entry in entries[kind].values():
            if entry.enabled and callees[entry.name] is not entry:
                yield Problem((kind, entry.id, "name"), f"another agent or team is named {entry.name!r}")
    for skill in entries["skills"].values():
        for n, tool in enumerate(skill.tools):
            if tool.hub:
                yield from require_known(("skills", skill.id, "tools", n, "hub"), tool.hub, "hub", entries["hubs"])
    for agent in entries["agents"].values():
        for n, skill_id in enumerate(agent.skills):
            yield from require_known(("agents", agent.id, "skills", n), skill_id, "skill", entries["skills"])
        if not agent.enabled:  # it may have left its file, and what it used may have another name by now
            continue
        for n, name in enumerate(agent.used):
            yield from require_known(("agents", agent.id, "uses", n), name, "agent or team", callees)
        if agent.used and agent.name in reached_by(agent.used, callees):
            yield Problem(("agents", agent.id, "uses"), "leads back to this agent, so a call might never end")
    for team in entries["teams"].values():
        if team.id in entries["agents"]:
            yield Problem(("teams", team.id, "id"), "an agent has the same name or id")
        for n, name in enumerate(team.agents):
            yield from require_known(("teams", team.id, "agents", n), name, "agent", agents)
        if all(name in agents for name in team.agents):
            try:
                make_setup([agents[name] for name in team.agents], team, defaults)
            except Invalid as error:
                yield from error.under("teams", team.id)
    for company in entries["companies"].values():
        for n, name in enumerate(company.agents):
            yield from require_known(("companies", company.id, "agents", n), name, "agent or team", callees)
    for app in entries["apps"].values():
        yield from require_known(("apps", app.id, "company"), app.company, "company", entries["companies"])
    holders: dict[str, str] = {}
    for person in entries["people"].values():
        if person.enabled and person.token and holders.setdefault(person.token, person.name) != person.name:
            yield Problem(("people", person.id, "token"), f"{holders[person.token]!r} has the same token")
    in_force = {skill.id: skill for skill in entries["skills"].values() if skill.enabled and skill.published}
    for hub_id, companies in contested_hubs(entries, in_force).items():
        for company_id in companies[1:]:
            yield Problem(
                ("companies", company_id, "agents"),
                f"companies {companies[0]!r} and {company_id!r} would act as one identity at hub {hub_id!r}: "
                "give each a hub of its own, or set `shared: true` on it",
            )
