"""Applying a config file to the catalog, as a three-way merge.

The three sides of an entry are:

- `base`: what the file had when it was last applied;
- `incoming`: what the file has now;
- `current`: what the catalog has now, with any changes made over HTTP.

Only what differs between `base` and `incoming` is changed in `current`. So what was disabled, unassigned or reset over
HTTP stays so across a restart. What was disabled or reset stays so whatever files come and go: see `overrides.py`.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from agentlog.catalog.config import Config
from agentlog.catalog.draft import REMOVED, Draft
from agentlog.catalog.entries import KINDS
from agentlog.catalog.problems import Invalid, Problem
from agentlog.catalog.renaming import NAMED_KINDS, callees, mistaken_identities, new_names, stale_uses, with_names
from agentlog.catalog.sealing import ADDRESSES, SIGN_IN_SECRETS, credential_addresses, moved_addresses, written
from agentlog.catalog.state import patched
from agentlog.log.events import Json
from agentlog.log.events.catalog import CONFIG_APPLIED, RETENTION_CHANGED

_MERGED_BY_MEMBER = ("agents", "skills", "capabilities", "tools")  # any other list is one value
_MERGED_BY_FIELD = ("limits", "budget", "context")
_SKILL_CONTENT = ("instructions", "tools", "published")  # a change of one of these publishes a new version


class _Names(NamedTuple):
    """The catalog's names for agents and teams, by those that each side has for them, where they differ."""

    base: dict[str, str]
    incoming: dict[str, str]


def apply_config(draft: Draft, config: Config) -> None:
    """The draft's actor names the file, and each file has its own base."""
    bases = draft.state.applied.get(draft.actor, {})
    in_file = {
        kind: {e.id: draft.sealer.seal(written(e), e.id, from_file=True, kind=kind) for e in getattr(config, kind)}
        for kind in KINDS
    }
    for kind in NAMED_KINDS:
        _refuse(mistaken_identities(kind, bases.get(kind, {}), in_file[kind], draft.fields[kind]))
    new_bases = {}
    for kind in KINDS:
        before = dict(draft.fields[kind])
        names = _Names(*(new_names(callees(side), callees(draft.fields)) for side in (bases, in_file)))
        if changed := _apply_kind(draft, kind, bases.get(kind, {}), in_file[kind], names):
            new_bases[kind] = changed
        if kind in NAMED_KINDS:
            draft.follow_new_names(new_names(before, draft.fields[kind]))
    changed_agents = [fields for fields in new_bases.get("agents", {}).values() if not fields.get(REMOVED)]
    _refuse(stale_uses(changed_agents, new_names(callees(in_file), callees(draft.fields))))
    if new_bases:
        draft.add(CONFIG_APPLIED, {"actor": draft.actor}, {"entries": new_bases})


def apply_retention(draft: Draft, days: float | None) -> None:
    """The period is on the record, so that it outlasts a start without the file."""
    if days != draft.state.retention_days:
        draft.add(RETENTION_CHANGED, {"actor": draft.actor, "days": days}, {})


def _refuse(problems: Iterable[Problem]) -> None:
    if found := list(problems):
        raise Invalid(found)


def _apply_kind(
    draft: Draft, kind: str, bases: dict[str, Json], incoming: dict[str, Json], names: _Names
) -> dict[str, Json]:
    """Apply all entries of one kind, given by id. Returns the new base of each that changed in the file."""
    new_bases = {}
    for entry_id in bases.keys() - incoming.keys():
        if not bases[entry_id].get(REMOVED):
            new_bases[entry_id] = bases[entry_id] | {REMOVED: True}
            if not draft.files_defining(kind, entry_id) - {draft.actor}:
                draft.put(kind, draft.fields[kind][entry_id] | {"enabled": False})
    for entry_id, fields in incoming.items():
        if fields != bases.get(entry_id):
            new_bases[entry_id] = fields
            try:
                base = with_names(kind, bases[entry_id], names.base) if entry_id in bases else None
                _apply_entry(draft, kind, base, with_names(kind, fields, names.incoming))
            except Invalid as error:
                raise Invalid(error.under(kind, fields.get("name") or entry_id)) from None
    return new_bases


def _apply_entry(draft: Draft, kind: str, base: Json | None, incoming: Json) -> None:
    current, overrides = draft.fields[kind].get(incoming["id"], {}), draft.state.overrides
    incoming = overrides.without_replaced_secret(kind, incoming)
    base = base and overrides.without_replaced_secret(kind, base)
    if base is None:  # new to the file; an app or a person keeps a secret that was given over HTTP
        merged = _only(current, SIGN_IN_SECRETS.get(kind, "")) | incoming
    elif not base.get("kind") == incoming.get("kind") == current.get("kind"):  # agents of two kinds cannot be merged
        merged = incoming if base.get(REMOVED) else _only(current, "enabled") | incoming
    else:
        if base.get(REMOVED):  # its removal disabled it, so its return counts as a change of `enabled`
            base = patched(base, {REMOVED: None, "enabled": False})
        # That an address is now sealed is no change in the file, so it must not undo a change made over HTTP.
        # A field that nobody changed stays unsealed in `base`, so that the merge takes the file's sealed value.
        sealed = draft.sealer.with_sealed_addresses(base)
        base = {name: value if value == current.get(name) else sealed[name] for name, value in base.items()}
        merged = _merge(base, incoming, current)
        _bind_credentials_to_addresses(merged, incoming, current)
    if (kind, incoming["id"]) in overrides.disabled:
        merged = merged | {"enabled": False}
    draft.put(kind, merged)
    content_changed = any((base or {}).get(name) != incoming.get(name) for name in _SKILL_CONTENT)
    if kind == "skills" and merged.get("published") and content_changed:
        draft.publish(incoming["id"])


def _only(fields: Json, name: str) -> Json:
    return {name: fields[name]} if name in fields else {}


def _merge(base: Json, incoming: Json, current: Json) -> Json:
    """`current`, changed wherever `incoming` differs from `base`."""
    changes: Json = {}
    for name in base | incoming:
        if base.get(name) == incoming.get(name):
            continue
        sides = base.get(name), incoming.get(name), current.get(name)
        if name in _MERGED_BY_MEMBER:
            changes[name] = _merge_members(*(side or [] for side in sides)) or None
        elif name in _MERGED_BY_FIELD:
            changes[name] = _merge(*(side or {} for side in sides)) or None
        else:
            changes[name] = incoming.get(name)
    return patched(current, changes)


def _merge_members(base: list[Any], incoming: list[Any], current: list[Any]) -> list[Any]:
    """The file's members, without those removed over HTTP, and then those added over HTTP."""
    removed = [member for member in base if member not in current]
    added = [member for member in current if member not in base and member not in incoming]
    return [member for member in incoming if member not in removed] + added


def _bind_credentials_to_addresses(merged: Json, incoming: Json, current: Json) -> None:
    """Correct `merged`, in which a credential from one side may have met an address from the other.

    The file's credentials and its trust apply only to the file's addresses, and no credential follows an address to
    another origin.
    """
    merged.pop("trusted", None)
    if "trusted" in incoming and all(merged.get(name) == incoming.get(name) for name in ADDRESSES):
        merged["trusted"] = True
    moved = moved_addresses(current, merged)
    for credential, address in credential_addresses(merged).items():
        if merged.get(address) == incoming.get(address):
            source = incoming if address in moved else merged
        else:  # the address was set over HTTP
            source = {} if address in moved else current
        for name in (credential, f"{credential}_env"):
            if name in source:
                merged[name] = source[name]
            else:
                merged.pop(name, None)
