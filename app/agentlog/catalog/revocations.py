"""Carrying what administrators have revoked over to a backup of the same catalog, which does not know of it."""

from agentlog.catalog.draft import Draft
from agentlog.catalog.fields import Definition
from agentlog.catalog.sealing import SIGN_IN_SECRETS
from agentlog.catalog.state import CatalogState


class Revocations(Definition):
    seq: int  # of the catalog when they were listed
    disabled: list[tuple[str, str]]  # the kind and the id
    replaced: list[tuple[str, str, str]]  # the kind, the id and the keyed digest of a secret that works no more


def list_revocations(state: CatalogState) -> Revocations:
    overrides = state.overrides
    return Revocations(seq=state.seq, disabled=sorted(overrides.disabled), replaced=sorted(overrides.replaced))


def repeat_revocations(draft: Draft, later: Revocations) -> list[str]:
    """Disable the same entries, and remove the secrets that were replaced since. Returns each change in words."""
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
    return changes
