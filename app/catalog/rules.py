"""What must hold between entries, whether they come from a file or over HTTP."""

from collections.abc import Iterator, Mapping
from typing import Any

from app.catalog.entries import Coordinator
from app.catalog.problems import Invalid, Path, Problem, suggestion
from app.catalog.setup import make_setup

Entries = Mapping[str, Mapping[str, Any]]  # by kind and id


def by_name(*groups: Mapping[str, Any]) -> dict[str, Any]:
    """Where a name has passed from one entry to another, the enabled one has it."""
    return {e.name: e for e in sorted((e for group in groups for e in group.values()), key=lambda e: e.enabled)}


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
