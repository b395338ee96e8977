"""What must hold between entries, whether they come from a file or over HTTP."""

from collections.abc import Iterator, Mapping
from typing import Any

from agentlog.catalog.entries import Coordinator, Skill, SkillVersion, Team
from agentlog.catalog.problems import Invalid, Path, Problem, suggestion
from agentlog.catalog.setup import make_setup

Entries = Mapping[str, Mapping[str, Any]]  # by kind and id


def by_name(*groups: Mapping[str, Any]) -> dict[str, Any]:
    """Where a name has passed from one entry to another, the enabled one has it."""
    return {e.name: e for e in sorted((e for group in groups for e in group.values()), key=lambda e: e.enabled)}


def contested_hubs(entries: Entries, skills: Mapping[str, Skill | SkillVersion]) -> dict[str, list[str]]:
    """The `bearer` hubs that are not `shared`, and yet are reached by several companies through these skills."""
    users: dict[str, set[str]] = {h.id: set() for h in entries["hubs"].values() if h.auth == "bearer" and not h.shared}
    if not users:
        return {}
    callees = {name: c for name, c in by_name(entries["agents"], entries["teams"]).items() if c.enabled}
    for company in entries["companies"].values():
        assigned = [callees[name] for name in company.agents if name in callees] if company.enabled else []
        members = [callees.get(name) for c in assigned for name in (c.agents if isinstance(c, Team) else [c.name])]
        for skill_id in {skill_id for member in members for skill_id in getattr(member, "skills", ())} & skills.keys():
            for hub_id in users.keys() & {tool.hub for tool in skills[skill_id].tools}:
                users[hub_id].add(company.id)
    return {hub_id: sorted(companies) for hub_id, companies in users.items() if len(companies) > 1}


def broken_rules(entries: Entries, defaults: Coordinator) -> Iterator[Problem]:
    """Each path begins with the kind and id of the entry at fault."""
    agents, callees = by_name(entries["agents"]), by_name(entries["agents"], entries["teams"])

    def known(path: Path, name: str, what: str, among: Mapping[str, Any]) -> Iterator[Problem]:
        if name not in among:
            yield Problem(path, f"unknown {what} {name!r}{suggestion(name, among)}")

    for kind in ("agents", "teams"):
        for entry in entries[kind].values():
            if entry.enabled and callees[entry.name] is not entry:
                yield Problem((kind, entry.id, "name"), f"another agent or team is named {entry.name!r}")
    for skill in entries["skills"].values():
        for n, tool in enumerate(skill.tools):
            yield from known(("skills", skill.id, "tools", n, "hub"), tool.hub, "hub", entries["hubs"])
    for agent in entries["agents"].values():
        for n, skill_id in enumerate(agent.skills):
            yield from known(("agents", agent.id, "skills", n), skill_id, "skill", entries["skills"])
    for team in entries["teams"].values():
        if team.id in entries["agents"]:
            yield Problem(("teams", team.id, "id"), "an agent has the same name or id")
        for n, name in enumerate(team.agents):
            yield from known(("teams", team.id, "agents", n), name, "agent", agents)
        if all(name in agents for name in team.agents):
            try:
                make_setup([agents[name] for name in team.agents], team, defaults)
            except Invalid as error:
                yield from error.under("teams", team.id)
    for company in entries["companies"].values():
        for n, name in enumerate(company.agents):
            yield from known(("companies", company.id, "agents", n), name, "agent or team", callees)
    for app in entries["apps"].values():
        yield from known(("apps", app.id, "company"), app.company, "company", entries["companies"])
    in_force = {skill.id: skill for skill in entries["skills"].values() if skill.enabled and skill.published}
    for hub_id, companies in contested_hubs(entries, in_force).items():
        for company_id in companies[1:]:
            yield Problem(
                ("companies", company_id, "agents"),
                f"companies {companies[0]!r} and {company_id!r} would act as one identity at hub {hub_id!r}: "
                "give each a hub of its own, or set `shared: true` on it",
            )
