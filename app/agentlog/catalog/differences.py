"""What applying a config file would change, and where the catalog would still differ from the file."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from agentlog.catalog.config import Config
from agentlog.catalog.draft import Draft
from agentlog.catalog.entries import KINDS
from agentlog.catalog.environment import variable_value
from agentlog.catalog.fields import variables_of
from agentlog.catalog.sealing import concealed, written
from agentlog.log.events import Json

SHOWN_CHARS = 80


class Difference(NamedTuple):
    kind: str
    name: str
    key: str | None = None  # None for a whole entry
    catalog: Any = None  # None stands for the default
    file: Any = None
    set_over_http: bool = False  # the catalog's value did not come from the file

    @property
    def place(self) -> str:
        return ".".join(filter(None, (self.kind, self.name, self.key)))


@dataclass
class Differences:
    changes: list[Difference] = field(default_factory=list)  # `file` is the value afterwards
    overrides: list[Difference] = field(default_factory=list)  # these stay

    def change_lines(self) -> Iterator[str]:
        for each in self.changes:
            note = " (replaces a value set over HTTP)" if each.set_over_http else ""
            yield f"{each.place}: " + (f"{_shown(each.catalog)} -> {_shown(each.file)}{note}" if each.key else "new")

    def override_lines(self) -> Iterator[str]:
        for each in self.overrides:
            kept = f"stays {_shown(each.catalog)}, though the file has {_shown(each.file)}"
            yield f"{each.place}: {kept if each.key else 'stays, though the file does not have it'}"


def find_differences(draft: Draft, config: Config) -> Differences:
    """`draft` has the file applied to it, and is not recorded yet."""
    state, found = draft.state, Differences()
    if state.retention_days != config.server.retention_days:
        found.changes.append(
            Difference("server", "", "retention_days", state.retention_days, config.server.retention_days)
        )
    for kind in KINDS:
        in_file, bases = {e.id: e for e in getattr(config, kind)}, state.applied.get(draft.actor, {}).get(kind, {})
        for entry_id, after in draft.fields[kind].items():
            name, before = after.get("name") or entry_id, state.fields[kind].get(entry_id)
            entry, wanted, unknown = in_file.get(entry_id), after, False
            if entry:
                wanted = draft.sealer.seal(written(entry), entry_id, from_file=True, kind=kind)
                variables = (
                    variable for part in getattr(entry, "answerers", [entry]) for variable in variables_of(part)
                )
                unknown = not all(variable_value(variable) for variable in variables)
            elif after.get("enabled", True) and not draft.files_defining(kind, entry_id):
                found.overrides.append(Difference(kind, name, set_over_http=True))
            if before is None:
                found.changes.append(Difference(kind, name))
                continue
            for key, old, new in _differing(before, after, skip_secrets=unknown):
                edited = bool(entry) and before.get(key) != bases.get(entry_id, {}).get(key) and key != "enabled"
                found.changes.append(Difference(kind, name, key, old, new, edited))
            for key, kept, lost in _differing(after, wanted, skip_secrets=unknown):
                found.overrides.append(Difference(kind, name, key, kept, lost, True))
    return found


def _differing(one: Json, other: Json, *, skip_secrets: bool) -> Iterator[tuple[str, Any, Any]]:
    """Each key with both values, as they may be shown. A secret cannot be compared where its variable is not set."""
    shown = [_without_secrets(one), _without_secrets(other)]
    for key in one | other:
        if key == "trusted" or one.get(key) == other.get(key):
            continue
        if shown[0].get(key) != shown[1].get(key):
            default = True if key == "enabled" else None
            yield key, shown[0].get(key, default), shown[1].get(key, default)
        elif not skip_secrets:
            yield key, "a secret" if key in one else None, "another secret" if key in other else None


def _without_secrets(fields: Json) -> Json:
    shown = {key: value for key, value in concealed(fields).items() if key != "stored_secrets"}
    if "backends" in shown:
        shown["backends"] = [_without_secrets(backend) for backend in fields["backends"]]
    return shown


def _shown(value: object) -> str:
    text = "the default" if value is None else orjson.dumps(value).decode()
    return text if len(text) <= SHOWN_CHARS else f"{text[:SHOWN_CHARS]}…"
