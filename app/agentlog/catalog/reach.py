"""Which of the agents and teams that companies are assigned no partner can call, and why."""

from collections.abc import Iterator

from agentlog.catalog.config import Config
from agentlog.catalog.entries import KINDS, App, SkillVersion
from agentlog.catalog.state import CatalogState


def unreachable(state: CatalogState) -> Iterator[str]:
    """A warning for each. One that is disabled, or assigned to nobody, is taken to be meant so."""
    assigned = {name: company for company in state.companies.values() if company.enabled for name in company.agents}
    for name, company in assigned.items():
        callee = state.named.get(name)
        if callee and callee.enabled:
            offer = state.offer(App.model_construct(id="", company=company.id), callee)
            if isinstance(offer, str):
                yield f"no partner can call {name!r}: {offer}"


def state_of(config: Config) -> CatalogState:
    """The catalog that this file alone would make, for looking at: its secrets are not sealed."""
    state = CatalogState(config.coordinator)
    for kind in KINDS:
        state.entries[kind].update({entry.id: entry for entry in getattr(config, kind)})
    for skill in config.skills:
        state.published[skill.id] = SkillVersion.model_construct(id=skill.id, version=1, tools=skill.tools)
    return state
