"""Which of the agents and teams that companies are assigned no partner can call, and why."""

from collections.abc import Iterator

from agentlog.catalog.config import Config
from agentlog.catalog.entries import KINDS, SkillVersion
from agentlog.catalog.faults import Diagnosis
from agentlog.catalog.state import CatalogState


def unreachable(state: CatalogState) -> Iterator[str]:
    """A warning for each. One that is disabled, or assigned to nobody, is taken to be meant so."""
    diagnosis = Diagnosis(state)
    for name in dict.fromkeys(name for each in state.companies.values() if each.enabled for name in each.agents):
        callee = state.named.get(name)
        if callee and callee.enabled and isinstance(state.assigned_offer("", callee), str):
            cause = next(fault for fault in diagnosis.standing(callee).faults if fault.fatal)
            yield f"no partner can call {name!r}: {f'it {cause.problem}' if cause.id == callee.id else cause}"


def state_of(config: Config) -> CatalogState:
    """The catalog that this file alone would make, for looking at: its secrets are not sealed."""
    state = CatalogState(config.coordinator)
    for kind in KINDS:
        state.entries[kind].update({entry.id: entry for entry in getattr(config, kind)})
    for skill in config.skills:
        state.published[skill.id] = SkillVersion.model_construct(id=skill.id, version=1, tools=skill.tools)
    return state
