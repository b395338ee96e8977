"""Changes to the catalog that are being prepared. They are recorded together or not at all."""

from collections.abc import Iterator
from typing import Any

from agentlog.catalog.agents import BaseAgent
from agentlog.catalog.entries import KINDS
from agentlog.catalog.fields import Definition
from agentlog.catalog.problems import Invalid, Path, Problem, suggestion, validate
from agentlog.catalog.rules import broken_rules
from agentlog.catalog.sealing import SECRETS, Sealer, file_only, without_stale_secrets, written
from agentlog.catalog.state import CatalogState, patched
from agentlog.log.event import EventType
from agentlog.log.events import Json
from agentlog.log.events.catalog import ENTRY_CHANGED, SKILL_PUBLISHED

_COMMAND = ("command", "args", "cwd", "encoding")  # all that decides what a `cli` agent runs
_GROUPS = ("limits", "budget", "context", "price")  # changed field by field
_NAMED = ("agents", "teams")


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


def _matched(old: Json, backend: Any) -> tuple[Json, Any]:
    """The stored backend that a given one names by its id, and the given one without what it only repeats."""
    if not isinstance(backend, dict):
        return {}, backend
    was: Json = next((each for each in old.get("backends", ()) if each["id"] == backend.get("id")), {})
    same_variable = backend.get("api_key_env") == was.get("api_key_env")
    repeated = ("stored_secrets", "api_key_env") if same_variable else ("stored_secrets",)
    return was, {name: value for name, value in backend.items() if name not in repeated}


def _with_their_keys(old: Json, backends: list[Json], sealed: list[Json]) -> Iterator[Json]:
    """Each keeps its key and its trust as an agent would. One that counts on a key that it cannot keep is refused."""
    for n, (backend, new) in enumerate(zip(backends, sealed, strict=True)):
        was, given = _matched(old, backend)
        held = {name: was[name] for name in ("api_key", "api_key_env", "trusted") if name in was and name not in given}
        new = without_stale_secrets(was, new | held, given) | new
        if backend.get("stored_secrets") and "api_key" not in new | given:
            raise Invalid([Problem(("backends", n, "api_key"), "cannot follow this change: give it again, or null")])
        yield new


class Draft:
    def __init__(self, state: CatalogState, sealer: Sealer, actor: str) -> None:
        self.state, self.sealer, self.actor = state, sealer, actor
        self.fields = {kind: dict(entries) for kind, entries in state.fields.items()}
        self.entries = {kind: dict(entries) for kind, entries in state.entries.items()}
        self.events: list[tuple[EventType[Any, Any], Any, Any]] = []
        self.changed: list[tuple[str, str]] = []

    # For callers over HTTP. Each raises `Invalid`, with paths inside the entry. `strict` converts no types.

    def create(self, kind: str, given: Any, *, replace: bool = False, strict: bool = False) -> str:
        """Add an entry, and return its id."""
        entry = self.parse(kind, given, strict=strict)
        if not replace:
            if (
                kind in _NAMED
                and (other := self.state.named.get(entry.name))
                and (other.enabled or other.id == entry.id)
            ):
                raise Taken([Problem(("name",), "is already in use")])
            if entry.id in self.fields[kind]:
                raise Taken([Problem(("id",), "is already in use")])
        self.put(kind, self.sealer.seal(written(entry), entry.id, from_file=False))
        if kind == "skills" and entry.published:
            self.publish(entry.id)
        return str(entry.id)

    def update(self, kind: str, entry_id: str, given: Json, *, strict: bool = False) -> None:
        """Change the given fields. None puts a field back to its default."""
        old = kept = self.fields[kind][entry_id]
        if kind == "agents" and str(given.get("kind", old["kind"])).lower() != old["kind"]:
            kept = {name: value for name, value in old.items() if name in BaseAgent.model_fields}
        if isinstance(backends := given.get("backends"), list):
            given = given | {"backends": [_matched(old, backend)[1] for backend in backends]}
        if problems := list(self._forbidden(kind, kept, given)):
            raise Invalid(problems)
        groups = {n: patched(kept.get(n, {}), v) for n, v in given.items() if n in _GROUPS and isinstance(v, dict)}
        entry = validate(KINDS[kind], patched(kept, given | groups), strict=strict)
        if problems := list(_unknown_keys(entry, given)):
            raise Invalid(problems)
        new = written(entry)
        fresh = {name: new[name] for name in (*SECRETS, "backends") if name in given and name in new}
        new = without_stale_secrets(old, new, given) | self.sealer.seal(fresh, entry_id, from_file=False)
        if backends:
            new["backends"] = list(_with_their_keys(old, backends, new["backends"]))
        self.put(kind, new)
        if kind == "skills" and new.get("published") and not old.get("published"):
            self.publish(entry_id)

    def _forbidden(self, kind: str, old: Json, given: Json) -> Iterator[Problem]:
        changes = {name: value for name, value in given.items() if value != old.get(name)}
        for name in ("id", "name") if kind in _NAMED else ("id",):
            if name in changes:
                yield Problem((name,), "cannot change")
        yield from file_only(changes | {name: given[name] for name in ("trusted", "backends") if name in given})
        if old.get("kind") == "cli":
            yield from (Problem((name,), "can be set only in the config file") for name in _COMMAND if name in changes)
        enabling = old.get("enabled") is False and given.get("enabled", False) is not False
        if enabling and any(file_only(old)) and not self.in_a_file(kind, old["id"]):
            yield Problem(("enabled",), "it relies on the config file, which no longer has it")

    def in_a_file(self, kind: str, entry_id: str) -> bool:
        said = (entries.get(kind, {}).get(entry_id) for entries in self.state.applied.values())
        return any(fields and not fields.get("left") for fields in said)

    @staticmethod
    def parse(kind: str, given: Any, *, strict: bool = False) -> Any:
        if isinstance(given, dict) and (problems := list(file_only(given))):
            raise Invalid(problems)
        return validate(KINDS[kind], given, strict=strict)

    # For everyone

    def put(self, kind: str, fields: Json) -> None:
        """Make an entry be exactly these sealed fields."""
        entry_id = fields["id"]
        old = self.fields[kind].get(entry_id, {})
        if kind == "apps" and old and old["company"] != fields["company"]:
            raise Invalid([Problem(("company",), "an app's company never changes: make a new app")])
        if changes := {name: fields.get(name) for name in old | fields if old.get(name) != fields.get(name)}:
            self.entries[kind][entry_id] = validate(KINDS[kind], fields)
            self.fields[kind][entry_id] = fields
            self.changed.append((kind, entry_id))
            self.add(ENTRY_CHANGED, {"actor": self.actor, "kind": kind, "id": entry_id}, {"fields": changes})

    def publish(self, skill_id: str) -> int:
        """Make the skill's draft its next version, and return that version's number."""
        self.put("skills", self.fields["skills"][skill_id] | {"published": True})
        latest = self.state.published.get(skill_id)
        version = latest.version + 1 if latest else 1
        content = {k: v for k, v in self.fields["skills"][skill_id].items() if k in ("id", "instructions", "tools")}
        entry = {"actor": self.actor, "kind": "skills", "id": skill_id}
        self.add(SKILL_PUBLISHED, entry, {"fields": content | {"version": version}})
        return version

    def add(self, type: EventType[Any, Any], envelope: Any, payload: Any) -> None:
        self.events.append((type, envelope, payload))

    def check(self) -> None:
        """Refuse changes that break a rule. One that was broken already is no reason to refuse another change."""
        if self.changed and (broken := list(broken_rules(self.entries, self.state.defaults))):
            before = set(broken_rules(self.state.entries, self.state.defaults))
            alone = self.changed[0] if len(set(self.changed)) == 1 else None
            if new := [Problem(p.path[2:], p.message) if p.path[:2] == alone else p for p in broken if p not in before]:
                raise Invalid(new)
