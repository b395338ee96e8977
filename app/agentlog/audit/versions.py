"""What each version of an agent, a team or a skill said, and how two differ."""

from dataclasses import dataclass

from agentlog.catalog.sealing import concealed
from agentlog.catalog.state import as_entry, patched
from agentlog.differences import difference
from agentlog.errors import UserError
from agentlog.log.event import iso
from agentlog.log.events import Json
from agentlog.log.store import Store
from agentlog.log.versions import version_events

_PUBLISHED = {"id", "instructions", "tools"}  # the rest of a skill is in no version


class NoSuchVersion(UserError):
    pass


@dataclass
class Version:
    version: int
    at: str
    actor: str
    changed: list[str]  # the names of the fields that differ from the version before
    definition: Json  # with every default filled in, and no secret


async def versions_of(store: Store, kind: str, entry_id: str) -> list[Version]:
    versions: list[Version] = []
    fields: Json = {}
    for number, event in enumerate(await version_events(store, entry_id, kind), 1):
        before, given = fields, event.payload["fields"]
        fields = {name: given[name] for name in _PUBLISHED & set(given)} if kind == "skills" else patched(fields, given)
        changed = sorted(name for name in {*before, *fields} - {"trusted"} if before.get(name) != fields.get(name))
        shown = as_entry(kind, fields).model_dump(mode="json", include=_PUBLISHED if kind == "skills" else None)
        versions.append(Version(number, iso(event.at), event.envelope["actor"], changed, concealed(shown)))
    return versions


def numbered(versions: list[Version], number: int | str) -> Version:
    """Raises `NoSuchVersion`."""
    if found := next((each for each in versions if str(each.version) == str(number)), None):
        return found
    raise NoSuchVersion(f"there is no such version: the latest is {len(versions)}" if versions else "it has no version")


def compared(a: Version | None, b: Version) -> list[str]:
    """Without `a`, all of `b` is new."""
    return difference(a and a.definition, b.definition, f"version {a.version if a else 0}", f"version {b.version}")
