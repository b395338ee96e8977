"""Teams and companies refer to agents and teams by name, so those references must follow a change of name."""

from collections.abc import Iterable, Iterator, Mapping

from agentlog.catalog.fields import derived_id
from agentlog.catalog.problems import Problem
from agentlog.log.events import Json

NAMED_KINDS = ("agents", "teams")  # they share one space of names
REFERENCES = {"teams": ("agents", "order", "workers", "judge"), "companies": ("agents",)}


def with_names(kind: str, fields: Json, names: Mapping[str, str]) -> Json:
    """The entry's fields, with each name that they refer to replaced by its new one in `names`."""
    changed = dict(fields)
    for field in REFERENCES.get(kind, ()):
        if isinstance(value := fields.get(field), list):
            changed[field] = [names.get(name, name) for name in value]
        elif value:
            changed[field] = names.get(value, value)
    return changed


def callees(fields: Mapping[str, dict[str, Json]]) -> dict[str, Json]:
    """The agents and teams by id, out of entries by kind and id."""
    return fields.get("agents", {}) | fields.get("teams", {})


def new_names(before: Mapping[str, Json], after: Mapping[str, Json]) -> dict[str, str]:
    """By the old name, for entries that are given by id. Where two shared a name, it was the enabled one's."""
    holders = sorted(before.values(), key=_is_enabled)
    names = {fields["name"]: after.get(fields["id"], fields)["name"] for fields in holders}
    return {old: new for old, new in names.items() if old != new}


def with_backends_renamed(agent: Json, old_name: str) -> Json:
    """A backend that has no name of its own has its fallback's."""
    if "backends" not in agent:
        return agent
    name = {"name": agent["name"]}
    return agent | {"backends": [each | name if each["name"] == old_name else each for each in agent["backends"]]}


def mistaken_identities(
    kind: str, bases: Mapping[str, Json], incoming: Mapping[str, Json], current: Mapping[str, Json]
) -> Iterator[Problem]:
    """The entries that are new to a file, and that a renaming over HTTP makes into something else than they seem.

    An entry without an `id` has the one that its name gives. The three sides are those of `apply.py`, each by id.
    """
    leaving = [current[entry_id] for entry_id in bases.keys() - incoming.keys()]
    renamed = {
        old["name"]: old["id"] for old in leaving if old["name"] != bases[old["id"]]["name"] and _is_enabled(old)
    }
    for entry_id, fields in incoming.items():
        name = fields["name"]
        if entry_id in bases or entry_id != derived_id(name):
            continue
        if (holder := current.get(entry_id, fields)["name"]) != name:
            message = f"its name gives the id of {holder!r}, which it would replace: give it an `id` of its own"
            yield Problem((kind, name), message)
        elif old_id := renamed.get(name):
            yield Problem(
                (kind, name),
                f"was renamed from {bases[old_id]['name']!r} over HTTP, and would get a new id and a new MCP tool: "
                f"write `id: {old_id}` to keep them, or any other `id` for a new entry",
            )


def stale_uses(agents: Iterable[Json], names: Mapping[str, str]) -> Iterator[Problem]:
    """Code calls an agent by name, so a file's `uses` cannot follow the `names` that were given over HTTP."""
    for agent in filter(_is_enabled, agents):
        for name in sorted(names.keys() & agent.get("uses", ())):
            message = f"{name!r} has been renamed to {names[name]!r} over HTTP: rename it back, or in the file too"
            yield Problem(("agents", agent["name"], "uses"), message)


def _is_enabled(fields: Json) -> bool:
    return bool(fields.get("enabled", True))
