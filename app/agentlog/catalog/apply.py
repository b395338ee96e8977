"""The config file as one more actor: only what changed in it since it was last applied becomes events.

So what was disabled, unassigned or reset over HTTP stays so across a restart.
"""

from typing import Any

from agentlog.catalog.config import Config
from agentlog.catalog.draft import Draft
from agentlog.catalog.entries import KINDS
from agentlog.catalog.problems import Invalid
from agentlog.catalog.sealing import ADDRESSES, CREDENTIALS, moved, written
from agentlog.catalog.state import patched
from agentlog.log.events import Json
from agentlog.log.events.catalog import CONFIG_APPLIED

_SETS = ("agents", "skills", "capabilities", "tools")  # merged member by member; other lists are one value


def apply_config(draft: Draft, config: Config) -> None:
    applied = draft.state.applied.get(draft.actor, {})
    changed: dict[str, dict[str, Json]] = {}
    for kind in KINDS:
        said = applied.get(kind, {})
        says = {e.id: draft.sealer.seal(written(e), e.id, from_file=True) for e in getattr(config, kind)}
        for entry_id in said.keys() - says.keys():
            if not said[entry_id].get("left"):
                changed.setdefault(kind, {})[entry_id] = said[entry_id] | {"left": True}
                if not _in_another_file(draft, kind, entry_id):
                    draft.put(kind, draft.fields[kind][entry_id] | {"enabled": False})
        for entry_id, fields in says.items():
            if fields != said.get(entry_id):
                changed.setdefault(kind, {})[entry_id] = fields
                try:
                    _apply_entry(draft, kind, said.get(entry_id), fields)
                except Invalid as error:
                    raise Invalid(error.under(kind, fields.get("name") or entry_id)) from None
    if changed:
        draft.add(CONFIG_APPLIED, {"actor": draft.actor}, {"entries": changed})


def _in_another_file(draft: Draft, kind: str, entry_id: str) -> bool:
    others = (said.get(kind, {}) for actor, said in draft.state.applied.items() if actor != draft.actor)
    return any(entry_id in said and not said[entry_id].get("left") for said in others)


def _apply_entry(draft: Draft, kind: str, said: Json | None, says: Json) -> None:
    current = draft.fields[kind].get(says["id"], {})
    if said is None or not said.get("kind") == says.get("kind") == current.get("kind"):  # the file defines it afresh
        kept = ("secret",) if said is None else ("enabled",) if not said.get("left") else ()
        merged = {name: current[name] for name in kept if name in current} | says
    else:
        if said.get("left"):
            said = patched(said, {"left": None, "enabled": False})
        merged = _merge(current, said, says)
        _keep_credentials_home(merged, current, says)
    draft.put(kind, merged)
    content_changed = any((said or {}).get(name) != says.get(name) for name in ("instructions", "tools", "published"))
    if kind == "skills" and merged.get("published") and content_changed:
        draft.publish(says["id"])


def _merge(current: Json, said: Json, says: Json) -> Json:
    """`current`, with whatever differs between what the file said and what it says."""
    changes: dict[str, Any] = {}
    for name in said | says:
        was, new, now = said.get(name), says.get(name), current.get(name)
        if was == new:
            continue
        if name in _SETS:
            was, new, now = was or [], new or [], now or []
            members = [m for m in new if m in now or m not in was] + [m for m in now if m not in was and m not in new]
            changes[name] = members or None
        elif name in ("limits", "budget", "context"):
            changes[name] = _merge(now or {}, was or {}, new or {}) or None
        else:
            changes[name] = new
    return patched(current, changes)


def _keep_credentials_home(merged: Json, current: Json, says: Json) -> None:
    """The file's keys go only to the file's addresses, and nobody's key follows an address that moves."""
    merged.pop("trusted", None)
    if "trusted" in says and all(merged.get(name) == says.get(name) for name in ADDRESSES):
        merged["trusted"] = True
    for secret, address in CREDENTIALS.items():
        for name in (secret, f"{secret}_env"):
            if merged.get(address) != says.get(address):
                source = current if address not in moved(current, merged) else {}
            else:
                source = says if address in moved(current, merged) else merged
            if name in source:
                merged[name] = source[name]
            else:
                merged.pop(name, None)
