"""The catalog as it stands: its stream, folded."""

from dataclasses import dataclass
from operator import is_
from typing import Any

from agentlog.catalog.agents import AnyAgent
from agentlog.catalog.entries import KINDS, App, Company, Coordinator, Hub, Person, Skill, SkillVersion, Team
from agentlog.catalog.fields import origin, restored
from agentlog.catalog.grants import Grants
from agentlog.catalog.overrides import Overrides
from agentlog.catalog.pins import Pins
from agentlog.catalog.problems import Invalid, Problem
from agentlog.catalog.rules import by_name, contested_hubs
from agentlog.catalog.setup import Display, Setup, make_setup
from agentlog.errors import Code
from agentlog.log.event import AnyEvent, Event
from agentlog.log.events import Json
from agentlog.log.events.catalog import (
    CONFIG_APPLIED,
    ENTRY_ARCHIVED,
    ENTRY_CHANGED,
    ENTRY_UNARCHIVED,
    RETENTION_CHANGED,
    SKILL_PUBLISHED,
    Change,
    Fields,
)
from agentlog.log.events.hubs import TOOLS_PINNED

NO_SKILL = "it has no valid published skill"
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


def _may_change_offers(event: AnyEvent) -> bool:
    """Events about an app are its settings and grants. None moves it to another company."""
    return event.envelope.get("kind") != "apps" and event.type not in (CONFIG_APPLIED.name, TOOLS_PINNED.name)


def patched(fields: Json, changes: Json) -> Json:
    return {name: value for name, value in (fields | changes).items() if value is not None}


def as_entry(kind: str, fields: Json) -> Any:
    """The definition that recorded fields stand for."""
    return restored(_SHAPES[kind], fields)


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
        self.archived: dict[tuple[str, str], bool] = {}  # by kind and id: whether it was enabled until then
        self.pins, self.grants = Pins(), Grants()
        self.applied: dict[str, dict[str, dict[str, Json]]] = {}  # what each file last said: by actor, kind and id
        self.overrides = Overrides()
        self.retention_days: float | None = None
        self.replaced: dict[int, Json] = {}  # the values that each change replaced, by its `seq`, for the audit trail
        self._revoked: dict[tuple[str, str], int] = {}
        self._named: dict[str, AnyAgent | Team] | None = None
        self._contested: dict[str, list[str]] | None = None
        # Apps share their offers, so that memory grows with the catalog and not with apps times agents.
        self._offers_by_app: dict[str, dict[str, Offer]] = {}
        self._offers_by_assignment: dict[tuple[tuple[str, ...], frozenset[str]], dict[str, Offer]] = {}
        self._made: dict[tuple[object, ...], tuple[tuple[object, ...], Offer]] = {}  # each with what it was made from

    @property
    def seq(self) -> int:
        return self.head.seq if self.head else 0

    def fold(self, event: AnyEvent) -> None:
        if ENTRY_CHANGED.matches(event):
            kind, entry_id, changes = event.envelope["kind"], event.envelope["id"], event.payload["fields"]
            old = self.fields[kind].get(entry_id, {})
            fields = self.fields[kind][entry_id] = patched(old, changes)
            if kind == "hubs" and ("auth" in changes or origin(old.get("url")) != origin(fields.get("url"))):
                self.grants.hub_moved(entry_id)
            self.entries[kind][entry_id] = as_entry(kind, fields)
            self._note_revocation(event, old)
            self.overrides.fold(event, old)
            if old:
                self.replaced[event.seq] = {name: old.get(name) for name in changes}
            if fields.get("enabled", True):
                self.archived.pop((kind, entry_id), None)
        elif ENTRY_ARCHIVED.matches(event):
            self.archived[event.envelope["kind"], event.envelope["id"]] = event.envelope["was_enabled"]
        elif ENTRY_UNARCHIVED.matches(event):
            self.archived.pop((event.envelope["kind"], event.envelope["id"]), None)
        elif SKILL_PUBLISHED.matches(event):
            if earlier := self.published.get(event.envelope["id"]):
                self.replaced[event.seq] = earlier.model_dump(mode="json", exclude_defaults=True)
            self.published[event.envelope["id"]] = restored(SkillVersion, event.payload["fields"])
        elif CONFIG_APPLIED.matches(event):
            applied = self.applied.setdefault(event.envelope["actor"], {})
            for kind, entries in event.payload["entries"].items():
                applied.setdefault(kind, {}).update(entries)
        elif RETENTION_CHANGED.matches(event):
            self.retention_days = event.envelope["days"]
        self.pins.fold(event)
        self.grants.fold(event)
        self.head = event
        if _may_change_offers(event):
            self._named, self._contested, self._offers_by_app, self._offers_by_assignment = None, None, {}, {}

    def use_defaults(self, defaults: Coordinator) -> None:
        if defaults != self.defaults:
            self.defaults, self._offers_by_app, self._offers_by_assignment, self._made = defaults, {}, {}, {}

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

    def has_tools(self, agent: AnyAgent) -> bool:
        """Whether its skills give it tools, when it runs for an app."""
        return bool(agent.models) and any(skill and skill.tools for skill in map(self.in_force, agent.skills))

    def listed(self, kind: str, *, archived: bool = False) -> list[Any]:
        """The entries that are not archived, or those that are."""
        return [entry for entry in self.entries[kind].values() if ((kind, entry.id) in self.archived) == archived]

    def callee(self, callee_id: str) -> AnyAgent | Team:
        return self.agents.get(callee_id) or self.teams[callee_id]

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
        """What the app may call, by id. The result is shared, and must not be changed."""
        if (offers := self._offers_by_app.get(app.id)) is None:
            names = tuple(self.companies[app.company].agents)
            assignment = names, frozenset(skill for skill in self.published if self.pins.drifted(skill, app.id))
            if (offers := self._offers_by_assignment.get(assignment)) is None:
                found = (self.assigned_offer(app.id, self.named[name]) for name in names if name in self.named)
                offers = {offer.display.id: offer for offer in found if isinstance(offer, Offer)}
            self._offers_by_app[app.id] = self._offers_by_assignment[assignment] = offers
        return offers

    def assigned_offer(self, app_id: str, callee: AnyAgent | Team) -> Offer | str:
        """The offer to an app that it is assigned to or, in words, why there is none."""
        if not callee.enabled:
            return "it is disabled"
        if not isinstance(callee, Team) and callee.general:
            return "it is the general assistant"
        try:
            members = self.members(callee)
            skills = self.skills_of(members)
            if not skills:
                return NO_SKILL
            valid = [skill for skill in skills if not self.pins.drifted(skill.id, app_id)]
            return self._shared_offer(callee, members, valid or skills, drifted=not valid)
        except (Invalid, LookupError) as error:
            return str(error)

    def _shared_offer(
        self, callee: AnyAgent | Team, members: list[AnyAgent], skills: list[SkillVersion], *, drifted: bool
    ) -> Offer:
        """The same object for every app, until one of the definitions that it is made from changes."""
        variant, sources = (callee.id, drifted, *(skill.id for skill in skills)), (callee, *members, *skills)
        # What a member uses is not among the sources, so such an offer is always made again.
        made = None if any(member.used for member in members) else self._made.get(variant)
        if made is None or len(made[0]) != len(sources) or not all(map(is_, made[0], sources)):
            display = Display(id=callee.id, name=callee.name, description=callee.description, icon_url=callee.icon_url)
            options = callee if isinstance(callee, Team) else None
            offer = Offer(
                display, make_setup(members, options, self.defaults, skills, display).with_uses(self.setup_of), drifted
            )
            made = self._made[variant] = sources, offer
        return made[1]

    def setup_of(self, name: str, *, tools: bool = True) -> Setup:
        """Of an agent or team that a python agent uses. Raises `Invalid`."""
        callee = self.named.get(name)
        try:
            if not (callee and callee.enabled):
                raise LookupError("it is disabled")
            members, options = self.members(callee), callee if isinstance(callee, Team) else None
        except LookupError as error:
            raise Invalid([Problem((), f"it uses {name!r}, but {error}")]) from None
        skills, display = self.skills_of(members, tools=tools), Display(id=callee.id, name=callee.name)
        return make_setup(members, options, self.defaults, skills, display)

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
        return [version for version in versions if all(map(self.usable, version.hubs))]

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
