"""Carrying what administrators have revoked over to a backup of the same catalog, which does not know of it."""

from collections.abc import Iterator
from typing import get_args

from agentlog.catalog.draft import Draft
from agentlog.catalog.entries import RoleName
from agentlog.catalog.fields import Definition
from agentlog.catalog.sealing import SIGN_IN_SECRETS
from agentlog.catalog.state import CatalogState


class Revocations(Definition):
    seq: int  # of the catalog when they were listed
    disabled: list[tuple[str, str]]  # the kind and the id
    replaced: list[tuple[str, str, str]]  # the kind, the id and the keyed digest of a secret that works no more
    assigned: dict[str, list[str]]  # by company: the ids of the agents and teams that it may still call
    skills: dict[str, list[str]]  # by agent: those that it still has
    roles: dict[str, RoleName]  # by person
    grants: list[tuple[str, str, int]]  # the app, the hub and the grant's generation


def list_revocations(state: CatalogState) -> Revocations:
    return Revocations(
        seq=state.seq,
        disabled=sorted(state.overrides.disabled),
        replaced=sorted(state.overrides.replaced),
        assigned={
            company.id: [state.named[name].id for name in company.agents if name in state.named]
            for company in state.companies.values()
        },
        skills={agent.id: list(agent.skills) for agent in state.agents.values()},
        roles={person_id: person.role for person_id, person in state.people.items()},
        grants=[(app, hub, grant.generation) for (app, hub), grant in state.grants.all.items()],
    )


def ended_grants(state: CatalogState, later: Revocations) -> list[tuple[str, str]]:
    """The app and the hub of each grant that has been revoked or replaced since."""
    return [(app, hub) for app, hub, generation in later.grants if generation > state.grants.get(app, hub).generation]


def repeat_revocations(draft: Draft, later: Revocations) -> list[str]:
    """Take away what has been taken away since, and give nothing. Returns each change in words."""
    if later.seq <= draft.state.seq:
        return []
    known, changes = draft.state.overrides, []
    for kind, entry_id in sorted(set(later.disabled) - known.disabled):
        if entry_id in draft.fields.get(kind, {}):
            draft.update(kind, entry_id, {"enabled": False})
            changes.append(f"{kind}/{draft.fields[kind][entry_id].get('name') or entry_id} is disabled again")
    for kind, entry_id, _ in sorted(set(later.replaced) - known.replaced):
        if (name := SIGN_IN_SECRETS.get(kind, "")) in draft.fields.get(kind, {}).get(entry_id, {}):
            draft.update(kind, entry_id, {name: None})
            changes.append(f"{kind}/{entry_id} has no {name} until you reset it")
    return [*changes, *_narrow_rights(draft, later)]


def _narrow_rights(draft: Draft, later: Revocations) -> Iterator[str]:
    state = draft.state
    for company in state.companies.values():
        kept = later.assigned.get(company.id, ())
        if lost := [name for name in company.agents if name in state.named and state.named[name].id not in kept]:
            draft.update("companies", company.id, {"agents": [name for name in company.agents if name not in lost]})
            yield f"companies/{company.id} may not call {', '.join(lost)}"
    for agent in state.agents.values():
        if lost := [skill for skill in agent.skills if skill not in later.skills.get(agent.id, ())]:
            draft.update("agents", agent.id, {"skills": [skill for skill in agent.skills if skill not in lost]})
            yield f"agents/{agent.name} has lost the skills {', '.join(lost)}"
    for person_id, person in state.people.items():
        role = min(person.role, later.roles.get(person_id, person.role), key=get_args(RoleName).index)
        if role != person.role:
            draft.update("people", person_id, {"role": role})
            yield f"people/{person_id} has the role {role}"
