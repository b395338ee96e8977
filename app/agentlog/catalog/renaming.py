"""Teams and companies refer to agents and teams by name, so those references must follow a change of name."""

from collections.abc import Mapping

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
    holders = sorted(before.values(), key=lambda fields: fields.get("enabled", True))
    names = {fields["name"]: after.get(fields["id"], fields)["name"] for fields in holders}
    return {old: new for old, new in names.items() if old != new}


def with_backends_renamed(agent: Json, old_name: str) -> Json:
    """A backend that has no name of its own has its fallback's."""
    if "backends" not in agent:
        return agent
    name = {"name": agent["name"]}
    return agent | {"backends": [each | name if each["name"] == old_name else each for each in agent["backends"]]}
