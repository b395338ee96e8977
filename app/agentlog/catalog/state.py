"""The catalog as it stands: its stream, folded."""

from dataclasses import dataclass
from typing import Any

from agentlog.catalog.agents import AnyAgent
from agentlog.catalog.entries import KINDS, App, Company, Coordinator, Hub, Person, Skill, SkillVersion, Team
from agentlog.catalog.fields import origin, restored
from agentlog.catalog.grants import Grants
from agentlog.catalog.pins import Pins
from agentlog.catalog.problems import Invalid
from agentlog.catalog.rules import by_name, contested_hubs
from agentlog.catalog.setup import Display, Setup, make_setup
from agentlog.errors import Code
from agentlog.log.event import AnyEvent, Event
from agentlog.log.events import Json
from agentlog.log.events.catalog import (
    CONFIG_APPLIED,
    ENTRY_CHANGED,
    RETENTION_CHANGED,
    SKILL_PUBLISHED,
    Change,
    Fields,
)

_SHAPES = {
    "hubs": Hub,
    "skills": Skill,
    "agents": AnyAgent,
    "teams": Team,
    "companies": Company,
    "apps": App,
    "people": Person,
}


@dataclass(frozen=True, slots=True)
class Offer:
    """An agent or team as it is offered to partners."""

    display: Display
    setup: Setup
    drifted: bool = False  # it is not listed, and a new call gets SKILL_DRIFTED


def patched(fields: Json, changes: Json) -> Json:
    return {name: value for name, value in (fields | changes).items() if value is not None}


class CatalogState:
    def __init__(self, defaults: Coordinator) -> None:
        self.defaults = defaults
        self.head: AnyEvent | None = None
        self.fields: dict[str, dict[str, Json]] = {kind: {} for kind in KINDS}  # as recorded, by kind and id
        self.entries: dict[str, dict[str, Any]] = {kind: {} for kind in KINDS}  # the same, as definitions
        self.hubs: dict[str, Hub] = self.entries["hubs"]
        self.skills: dict[str, Skill] = self.entries["skills"]
        self.agents: dict[str, AnyAgent] = self.entries["agents"]
        self.teams: dict[str, Team] = self.entries["teams"]
        self.companies: dict[str, Company] = self.entries["companies"]
        self.apps: dict[str, App] = self.entries["apps"]
        self.people: dict[str, Person] = self.entries["people"]
        self.old_secrets: dict[str, tuple[str, int]] = {}  # by app: the replaced secret's digest, and when it dies
        self.published: dict[str, SkillVersion] = {}
        self.pins, self.grants = Pins(), Grants(self.apps)
        self.applied: dict[str, dict[str, dict[str, Json]]] = {}  # what each file last said: by actor, kind and id
        self.retention_days: float | None = None
        self._revoked: dict[tuple[str, str], int] = {}
        self._named: dict[str, AnyAgent | Team] | None = None
        self._contested: dict[str, list[str]] | None = None
        self._offers: dict[str, dict[str, Offer]] = {}

    @property
    def seq(self) -> int:
        return self.head.seq if self.head else 0

    def fold(self, event: AnyEvent) -> None:
        if ENTRY_CHANGED.matches(event):
            kind, entry_id, changes = event.envelope["kind"], event.envelope["id"], event.payload["fields"]
            old = self.fields[kind].get(entry_id, {})
            fields = self.fields[kind][entry_id] = patched(old, changes)
            if kind == "hubs" and ("auth" in changes or origin(old.get("url")) != origin(fields["url"])):
                self.grants.hub_moved(entry_id)
            self.entries[kind][entry_id] = restored(_SHAPES[kind], fields)
            self._note_revocation(event, old)
        elif SKILL_PUBLISHED.matches(event):
            self.published[event.envelope["id"]] = restored(SkillVersion, event.payload["fields"])
        elif CONFIG_APPLIED.matches(event):
            applied = self.applied.setdefault(event.envelope["actor"], {})
            for kind, entries in event.payload["entries"].items():
                applied.setdefault(kind, {}).update(entries)
        elif RETENTION_CHANGED.matches(event):
            self.retention_days = event.envelope["days"]
        self.pins.fold(event)
        self.grants.fold(event)
        self.head, self._named, self._contested, self._offers = event, None, None, {}

    def _note_revocation(self, change: Event[Change, Fields], old: Json) -> None:
        kind, entry_id, changes = change.envelope["kind"], change.envelope["id"], change.payload["fields"]
        if until := change.envelope.get("overlap_until"):
            self.old_secrets[entry_id] = old["secret"], until
        elif "secret" in changes:
            self.old_secrets.pop(entry_id, None)
            self._revoked[kind, entry_id] = change.seq
        if changes.get("enabled") is False:
            self._revoked[kind, entry_id] = change.seq

    @property
    def named(self) -> dict[str, AnyAgent | Team]:
        """Agents and teams, by name."""
        if self._named is None:
            self._named = by_name(self.agents, self.teams)
        return self._named

    def has_agent(self, pinned: Json) -> bool:
        """Whether a run's definition of an agent is the catalog's own."""
        return pinned["id"] in self.agents and self.agents[pinned["id"]].pinned() == pinned

    def has_skill(self, pinned: Json) -> bool:
        """Likewise for a skill, with its tools or without any."""
        latest = self.published.get(pinned["id"])
        own = latest.model_dump(mode="json") if latest else {}
        return pinned in (own, own | {"tools": []})

    def epoch(self, app: App) -> int:
        """Rises whenever the app's sessions must die: it or its company is disabled, or its secret dies at once."""
        return max(self._revoked.get(("apps", app.id), 0), self._revoked.get(("companies", app.company), 0))

    def epoch_of_person(self, name: str) -> int:
        """Rises whenever the person is disabled, so that enabling them again brings back no sign-in."""
        return self._revoked.get(("people", name), 0)

    def company_of(self, app_id: str | None) -> str | None:
        return self.apps[app_id].company if app_id in self.apps else None

    def barred(self, app: App) -> Code | None:
        if not app.enabled:
            return Code.APPLICATION_DISABLED
        return None if self.companies[app.company].enabled else Code.COMPANY_INACTIVE

    def offers(self, app: App) -> dict[str, Offer]:
        """What the app may call, by id. The same object is returned until the catalog changes."""
        if (offers := self._offers.get(app.id)) is None:
            assigned = (self.named[name] for name in self.companies[app.company].agents if name in self.named)
            found = (self.offer(app, callee) for callee in assigned)
            offers = self._offers[app.id] = {o.display.id: o for o in found if isinstance(o, Offer)}
        return offers

    def offer(self, app: App, callee: AnyAgent | Team) -> Offer | str:
        """The offer or, in words, why there is none."""
        if not callee.enabled:
            return "it is disabled"
        if callee.name not in self.companies[app.company].agents:
            return "it is not assigned to the app's company"
        if not isinstance(callee, Team) and callee.general:
            return "it is the general assistant"
        try:
            members = self.members(callee)
            skills = self.skills_of(members)
            if not skills:
                return "it has no valid published skill"
            valid = [skill for skill in skills if not self.pins.drifted(skill.id, app.id)]
            display = Display(id=callee.id, name=callee.name, description=callee.description, icon_url=callee.icon_url)
            options = callee if isinstance(callee, Team) else None
            return Offer(display, make_setup(members, options, self.defaults, valid or skills, display), not valid)
        except (Invalid, LookupError) as error:
            return str(error)

    def members(self, callee: AnyAgent | Team) -> list[AnyAgent]:
        """Raises `LookupError` if one is disabled."""
        if not isinstance(callee, Team):
            return [callee]
        members = []
        for name in callee.agents:
            member = self.named.get(name)
            if member is None or isinstance(member, Team) or not member.enabled:
                raise LookupError(f"its member {name!r} is disabled")
            members.append(member)
        return members

    def skills_of(self, agents: list[AnyAgent], *, tools: bool = True) -> list[SkillVersion]:
        """The published skills of these agents whose hubs may be used. Runs with no app get no `tools`."""
        ids = dict.fromkeys(skill_id for agent in agents for skill_id in agent.skills)
        versions = [version for skill_id in ids if (version := self.in_force(skill_id))]
        if not tools:
            return [version.model_copy(update={"tools": []}) for version in versions]
        return [version for version in versions if all(self.usable(tool.hub) for tool in version.tools)]

    def in_force(self, skill_id: str) -> SkillVersion | None:
        """The skill's latest version, unless it is disabled or withdrawn."""
        skill = self.skills.get(skill_id)
        return self.published.get(skill_id) if skill and skill.enabled and skill.published else None

    def usable(self, hub_id: str) -> bool:
        """The rules see only drafts, so a published version can still lead two companies to one token."""
        if self._contested is None:
            versions = {skill_id: version for skill_id in self.skills if (version := self.in_force(skill_id))}
            self._contested = contested_hubs(self.entries, versions)
        return hub_id in self.hubs and self.hubs[hub_id].enabled and hub_id not in self._contested
