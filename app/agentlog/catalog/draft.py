"""Changes to the catalog that are being prepared. They are recorded together or not at all."""

from collections.abc import Iterator
from typing import Any

from agentlog.catalog.agents import BaseAgent
from agentlog.catalog.backends import with_stored_keys, without_read_only_fields, without_stored_address
from agentlog.catalog.credentials import credential_problems
from agentlog.catalog.entries import KINDS, SkillVersion
from agentlog.catalog.fields import Definition, derived_id, restored
from agentlog.catalog.problems import Invalid, Path, Problem, suggestion, validate
from agentlog.catalog.renaming import NAMED_KINDS, REFERENCES, callees, new_names, with_backends_renamed, with_names
from agentlog.catalog.rules import broken_rules
from agentlog.catalog.sealing import ADDRESSES, SECRETS, Sealer, file_only_problems, without_stale_secrets, written
from agentlog.catalog.state import CatalogState, patched
from agentlog.log.event import EventType
from agentlog.log.events import Json
from agentlog.log.events.catalog import ENTRY_ARCHIVED, ENTRY_CHANGED, ENTRY_UNARCHIVED, SKILL_PUBLISHED

REMOVED = "left"  # on the record, marks an entry that a config file once had and no longer has
_COMMAND_FIELDS = ("command", "args", "cwd", "encoding", "env")  # all that decides what a `cli` agent or a hub runs
_UPDATED_BY_FIELD = ("limits", "budget", "context", "price")


class Taken(Invalid):
    """The id or name belongs to an entry that may not be replaced."""


def _unknown_keys(definition: Definition, given: Json, path: Path = ()) -> Iterator[Problem]:
    """Validation never sees a key that is given as None, so it cannot say that one is misspelt."""
    known = dict(definition)
    for name, value in given.items():
        if name not in known:
            yield Problem((*path, name), f"unknown key{suggestion(name, known)}")
        elif isinstance(value, dict) and isinstance(known[name], Definition):
            yield from _unknown_keys(known[name], value, (*path, name))


def _without_stored_function(skill: Json, tool: Any) -> Any:
    """A given tool, without its `function` if the skill has that very tool already: keeping it names no new code."""
    stored = [(each.get("function"), each["name"]) for each in skill.get("tools", ())]
    if isinstance(tool, dict) and (tool.get("function"), tool.get("name")) in stored:
        return tool | {"function": None}
    return tool


class Draft:
    def __init__(self, state: CatalogState, sealer: Sealer, actor: str) -> None:
        self.state, self.sealer, self.actor = state, sealer, actor
        self.defaults = state.defaults  # a reload may bring others, which are this node's own and not recorded
        self.fields = {kind: dict(entries) for kind, entries in state.fields.items()}
        self.entries = {kind: dict(entries) for kind, entries in state.entries.items()}
        self.events: list[tuple[EventType[Any, Any], Any, Any]] = []
        self.changed: list[tuple[str, str]] = []  # the kind and id of each changed entry

    # For callers over HTTP. Each raises `Invalid`, with paths inside the entry. `strict` converts no types.

    def create(self, kind: str, given: Any, *, replace: bool = False, strict: bool = False) -> str:
        """Add an entry, and return its id."""
        entry = self.parse(kind, given, strict=strict)
        if not replace:
            if kind in NAMED_KINDS:
                self._require_free_name(entry.name, entry.id)
                if not given.get("id") and (free := self._free_id(entry.id)) != entry.id:
                    entry = self.parse(kind, given | {"id": free}, strict=strict)
            if (kind, entry.id) in self.state.archived:
                raise Taken([Problem(("id",), "is already in use, by an archived entry")])
            if entry.id in self.fields[kind]:
                raise Taken([Problem(("id",), "is already in use")])
        self.put(kind, self.sealer.seal(written(entry), entry.id, from_file=False, kind=kind))
        if kind == "skills" and entry.published:
            self.publish(entry.id)
        return str(entry.id)

    def update(self, kind: str, entry_id: str, given: Json, *, strict: bool = False) -> None:
        """Change the given fields. None puts a field back to its default."""
        old = self.fields[kind][entry_id]
        backends = given.get("backends")
        if isinstance(backends, list):
            given = given | {"backends": [without_read_only_fields(old, backend) for backend in backends]}
        new = self._validate_update(kind, old, given, strict=strict)
        addresses = {name: new[name] for name in ADDRESSES if name in new and new[name] != old.get(name)}
        addresses |= {"auth": new["auth"]} if "auth" in new else {}  # which decides what is masked
        new |= self.sealer.seal(addresses, entry_id, from_file=False)  # first, so that the same key is no change
        unsealed = {name: new[name] for name in (*SECRETS, "backends") if name in given and name in new}
        new = without_stale_secrets(old, new, given) | self.sealer.seal(unsealed, entry_id, from_file=False, kind=kind)
        if backends:
            new["backends"] = list(with_stored_keys(old, backends, new["backends"]))
        if kind in NAMED_KINDS and new["name"] != old["name"]:
            self._rename(kind, old, new)
        else:
            self.put(kind, new)
        only_its_file_disabled_it = (
            old.get("enabled") is False and (kind, entry_id) not in self.state.overrides.disabled
        )
        if given.get("enabled") is False and only_its_file_disabled_it:  # recorded, so that no file enables it again
            envelope = {"actor": self.actor, "kind": kind, "id": entry_id}
            self.add(ENTRY_CHANGED, envelope, {"fields": {"enabled": False}})
        if kind == "skills" and new.get("published") and not old.get("published"):
            self.publish(entry_id)

    def archive(self, kind: str, entry_id: str) -> None:
        """Disable the entry, and leave it out of lists."""
        if (kind, entry_id) not in self.state.archived:
            envelope = {"actor": self.actor, "kind": kind, "id": entry_id}
            self.add(ENTRY_ARCHIVED, envelope | {"was_enabled": self.entries[kind][entry_id].enabled}, {})
            self.update(kind, entry_id, {"enabled": False})

    def unarchive(self, kind: str, entry_id: str) -> None:
        """It is enabled again if it was before, unless it has since lost the config file that it relies on."""
        if (was_enabled := self.state.archived.get((kind, entry_id))) is not None:
            self.add(ENTRY_UNARCHIVED, {"actor": self.actor, "kind": kind, "id": entry_id}, {})
            if was_enabled and not self._has_lost_its_file(kind, self.fields[kind][entry_id]):
                self.update(kind, entry_id, {"enabled": True})

    def _require_free_name(self, name: str, entry_id: str | None = None) -> None:
        """An entry that is only disabled gives its name up to a new one with an id of its own."""
        if not (namesake := self.state.named.get(name)):
            return
        if any((kind, namesake.id) in self.state.archived for kind in NAMED_KINDS):
            raise Taken([Problem(("name",), "is already in use, by an archived entry")])
        if namesake.enabled or entry_id in (None, namesake.id):
            raise Taken([Problem(("name",), "is already in use")])

    def _free_id(self, entry_id: str) -> str:
        """The id that a name gives stays with its entry when that is renamed."""
        while any(entry_id in self.fields[kind] for kind in NAMED_KINDS):
            entry_id = derived_id(entry_id)
        return entry_id

    def _rename(self, kind: str, old: Json, new: Json) -> None:
        self._require_free_name(new["name"])
        for agent in self.entries["agents"].values():
            if old["name"] in agent.used and self.files_defining("agents", agent.id):
                raise Invalid([Problem(("name",), f"cannot change while the code of {agent.name!r} uses it")])
        self.put(kind, with_backends_renamed(new, old["name"]))
        self.follow_new_names(new_names(callees(self.state.fields), callees(self.fields)))

    def replace_secret(self, app_id: str, secret: str, overlap_until: int | None) -> None:
        """With `overlap_until`, the app's old secret works until then, and its sessions live on."""
        had_one = "secret" in self.fields["apps"][app_id]
        self.update("apps", app_id, {"secret": secret})
        if overlap_until and had_one:
            _, envelope, _ = self.events[-1]
            envelope["overlap_until"] = overlap_until

    def _validate_update(self, kind: str, old: Json, given: Json, *, strict: bool) -> Json:
        """The fields after the update. The secrets among the given ones are not sealed yet."""
        if kind == "agents" and str(given.get("kind", old["kind"])).lower() != old["kind"]:
            old = {name: value for name, value in old.items() if name in BaseAgent.model_fields}  # what all kinds have
        if problems := list(dict.fromkeys(self._forbidden_changes(kind, old, given))):
            raise Invalid(problems)
        changes = dict(given)
        for name in _UPDATED_BY_FIELD:
            if isinstance(given.get(name), dict):
                changes[name] = patched(old.get(name, {}), given[name])
        entry = validate(KINDS[kind], patched(old, changes), strict=strict)
        if problems := list(_unknown_keys(entry, given)):
            raise Invalid(problems)
        return written(entry)

    def _forbidden_changes(self, kind: str, old: Json, given: Json) -> Iterator[Problem]:
        changes = {name: value for name, value in given.items() if value != old.get(name)}
        fixed = ("id", "name") if kind == "people" else ("id",)  # a person's name is their id
        yield from (Problem((name,), "cannot change") for name in fixed if name in changes)
        checked_even_if_unchanged = {name: given[name] for name in ("trusted", "backends") if name in given}
        if isinstance(changes.get("tools"), list):
            changes["tools"] = [_without_stored_function(old, tool) for tool in changes["tools"]]
        yield from file_only_problems(changes | checked_even_if_unchanged)
        if isinstance(changes.get("backends"), list):
            changes["backends"] = [without_stored_address(old, backend) for backend in changes["backends"]]
        yield from credential_problems(kind, {name: value for name, value in changes.items() if "_env" not in name})
        if "command" in old:
            for name in _COMMAND_FIELDS:
                if name in changes:
                    yield Problem((name,), "can be set only in the config file")
        enabling = old.get("enabled") is False and given.get("enabled", False) is not False
        if enabling and self._has_lost_its_file(kind, old):
            yield Problem(("enabled",), "it relies on the config file, which no longer has it")

    def _has_lost_its_file(self, kind: str, fields: Json) -> bool:
        return any(file_only_problems(fields)) and not self.files_defining(kind, fields["id"])

    @staticmethod
    def parse(kind: str, given: Any, *, strict: bool = False) -> Any:
        problems = list(file_only_problems(given)) if isinstance(given, dict) else []
        if problems := problems or list(credential_problems(kind, given)):
            raise Invalid(problems)
        return validate(KINDS[kind], given, strict=strict)

    # For every actor, config files included

    def files_defining(self, kind: str, entry_id: str) -> set[str]:
        """The actors whose config files had this entry when they were last applied."""
        bases = {actor: entries.get(kind, {}).get(entry_id) for actor, entries in self.state.applied.items()}
        return {actor for actor, base in bases.items() if base and not base.get(REMOVED)}

    def put(self, kind: str, fields: Json) -> None:
        """Make an entry be exactly these sealed fields."""
        entry_id = fields["id"]
        old = self.fields[kind].get(entry_id, {})
        if kind == "apps" and old and old["company"] != fields["company"]:
            raise Invalid([Problem(("company",), "an app's company never changes: make a new app")])
        changes = {name: fields.get(name) for name in old | fields if old.get(name) != fields.get(name)}
        if changes:
            self.entries[kind][entry_id] = validate(KINDS[kind], fields)
            self.fields[kind][entry_id] = fields
            self.changed.append((kind, entry_id))
            self.add(ENTRY_CHANGED, {"actor": self.actor, "kind": kind, "id": entry_id}, {"fields": changes})

    def follow_new_names(self, names: dict[str, str]) -> None:
        """Make teams and companies refer to agents and teams by their new names, which are given by the old."""
        for kind in REFERENCES if names else ():
            for fields in list(self.fields[kind].values()):
                self.put(kind, with_names(kind, fields, names))

    def publish(self, skill_id: str) -> int:
        """Make the skill's draft its next version, and return that version's number."""
        self.put("skills", self.fields["skills"][skill_id] | {"published": True})
        return self._add_version(self.fields["skills"][skill_id])

    def accept_drift(self, skill_id: str) -> None:
        """Publish the latest version again, so that its tools are pinned afresh. The draft stays a draft."""
        if not self.state.pins.drift.get(skill_id):
            raise Invalid([Problem((), "none of its tools has drifted")])
        self._add_version(written(self.state.published[skill_id]))

    def _add_version(self, skill: Json) -> int:
        latest = self.state.published.get(skill["id"])
        version = latest.version + 1 if latest else 1
        content = {name: value for name, value in skill.items() if name in ("id", "instructions", "tools")}
        envelope = {"actor": self.actor, "kind": "skills", "id": skill["id"]}
        self.add(SKILL_PUBLISHED, envelope, {"fields": content | {"version": version}})
        return version

    def skills_published(self) -> list[SkillVersion]:
        return [restored(SkillVersion, added["fields"]) for type, _, added in self.events if type is SKILL_PUBLISHED]

    def add(self, type: EventType[Any, Any], envelope: Any, payload: Any) -> None:
        self.events.append((type, envelope, payload))

    def check(self) -> None:
        """Refuse changes that break a rule. One that was broken already is no reason to refuse another change."""
        is_new = self.changed or self.defaults != self.state.defaults
        broken = list(broken_rules(self.entries, self.defaults)) if is_new else []
        if not broken:
            return
        broken_before = set(broken_rules(self.state.entries, self.state.defaults))
        problems = [self._relative(problem) for problem in broken if problem not in broken_before]
        if problems:
            raise Invalid(problems)

    def _relative(self, problem: Problem) -> Problem:
        """When the entry at fault is the only one changed, the path starts inside it, as the caller's fields do."""
        if set(self.changed) == {problem.path[:2]}:
            return Problem(problem.path[2:], problem.message)
        return problem
