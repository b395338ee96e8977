"""The events of the catalog: every administrative change."""

from typing import NotRequired, TypedDict

from agentlog.log.event import EventType
from agentlog.log.events import Actor, Json, Nothing

CATALOG = "catalog"  # the stream
FILE_ACTORS = CONFIG_ACTOR, DEMO_ACTOR, FORK_ACTOR = "config", "demo", "fork"  # each applies a config file of its own


class Entry(Actor):
    kind: str  # agents, teams, skills, hubs, companies, apps or people
    id: str


class Change(Entry):
    overlap_until: NotRequired[int]  # an app's replaced secret works until then


class Archiving(Entry):
    was_enabled: bool


class Fields(TypedDict):
    fields: Json  # only those that changed; None removes one. Secrets appear as keyed digests.


class Entries(TypedDict):
    entries: dict[str, dict[str, Json]]  # by kind and id: what the file now says, where that changed


class Retention(Actor):
    days: float | None  # None: runs are kept until someone erases them


ENTRY_CHANGED = EventType[Change, Fields]("entry.changed")
# An archived entry is disabled, and left out of lists. Enabling it ends that too.
ENTRY_ARCHIVED = EventType[Archiving, Nothing]("entry.archived")
ENTRY_UNARCHIVED = EventType[Entry, Nothing]("entry.unarchived")
SKILL_PUBLISHED = EventType[Entry, Fields]("skill.published")
CONFIG_APPLIED = EventType[Actor, Entries]("config.applied")
RETENTION_CHANGED = EventType[Retention, Nothing]("retention.changed")
