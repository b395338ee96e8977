"""Why an entry does not work, traced to the entry that must be mended."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from agentlog.catalog.agents import AnyAgent, ModelAgent
from agentlog.catalog.entries import NOUNS, App, Company, Hub, Skill, Team
from agentlog.catalog.environment import variable_value
from agentlog.catalog.pins import HubView
from agentlog.catalog.renaming import NAMED_KINDS
from agentlog.catalog.rules import by_name
from agentlog.catalog.state import NO_SKILL, CatalogState

PinProblems = Mapping[tuple[str, int], Mapping[HubView, str]]  # by a skill's id and version, and then by a hub's view


class Fault(NamedTuple):
    kind: str
    id: str
    name: str
    problem: str  # the rest of a sentence that begins with the entry
    fatal: bool = True  # otherwise calls can succeed, with less than was meant

    @property
    def noun(self) -> str:
        return NOUNS[self.kind]

    def __str__(self) -> str:
        return f"{self.noun} {self.name!r} {self.problem}"


class Standing(NamedTuple):
    """How an agent or a team is for an app that it is assigned to."""

    listed: bool
    faults: list[Fault]

    @property
    def works(self) -> bool:
        return self.listed and not any(fault.fatal for fault in self.faults)


class Diagnosis:
    """Of the catalog as it is now, in this process's environment. It contacts nothing."""

    def __init__(self, state: CatalogState, pin_problems: PinProblems | None = None) -> None:
        self.state, self._pin_problems = state, pin_problems or {}
        self._standings: dict[str, Standing] = {}

    def faults(self, kind: str, entry_id: str) -> list[Fault]:
        """Those of an entry and of all that it depends on, apart from its being disabled."""
        entry = self.state.entries[kind][entry_id]
        found: Iterable[Fault] = ()
        if isinstance(entry, Hub):
            found = self._of_hub(entry)
        elif isinstance(entry, Skill):
            found = self._of_tools(entry, "")
        elif isinstance(entry, Company | App):
            company = entry if isinstance(entry, Company) else self.state.companies[entry.company]
            assigned = (self.state.named[name] for name in company.agents)
            found = (fault for callee in assigned if callee.enabled for fault in self.standing(callee).faults)
        elif kind in NAMED_KINDS:
            is_offered = entry.enabled and entry.name in self._assigned
            found = self.standing(entry).faults if is_offered else self._of_callee(entry, "")
        return _distinct(found)

    def standing(self, callee: AnyAgent | Team) -> Standing:
        """For any app that it is assigned to."""
        if callee.id not in self._standings:
            self._standings[callee.id] = self._standing(callee, "")
        return self._standings[callee.id]

    def standing_for(self, app: App, callee: AnyAgent | Team) -> Standing:
        """With what is the app's own: its being disabled, its grants, and the drift that only it has met."""
        state = self.state
        listed, faults = self._standing(callee, app.id)
        if state.barred(app):
            kind, entry = ("companies", state.companies[app.company]) if app.enabled else ("apps", app)
            return Standing(False, [self._disabled(kind, entry), *faults])
        offer = state.offers(app).get(callee.id)
        for hub in map(state.hubs.__getitem__, offer.setup.hubs if offer else ()):
            if hub.auth == "oauth" and state.grants.get(app.id, hub.id).status != "ACTIVE":
                faults.append(_fault("hubs", hub, "has not authorized this app"))
        return Standing(listed, faults)

    def _standing(self, callee: AnyAgent | Team, app_id: str) -> Standing:
        if not callee.enabled:
            return Standing(False, [self._disabled(kind_of(callee), callee)])
        offer, faults = self.state.assigned_offer(app_id, callee), _distinct(self._of_callee(callee, app_id))
        if not isinstance(offer, str):
            if offer.setup.strategy == "supervisor":  # nobody stands in for the leader
                faults = _distinct([*faults, *_of_agent(offer.setup.leader)])
            return Standing(not offer.drifted, faults)
        has_deeper_cause = self._skills_of(callee) if offer == NO_SKILL else self._disabled_parts(callee)
        if not has_deeper_cause:
            faults.insert(0, _fault(kind_of(callee), callee, _as_problem(offer)))
        return Standing(False, faults)

    @cached_property
    def _assigned(self) -> set[str]:
        return {name for company in self.state.companies.values() if company.enabled for name in company.agents}

    @cached_property
    def _agents(self) -> dict[str, AnyAgent]:
        return by_name(self.state.agents)

    def _members(self, callee: AnyAgent | Team) -> list[AnyAgent]:
        return [self._agents[name] for name in callee.agents] if isinstance(callee, Team) else [callee]

    def _used_by(self, callee: AnyAgent | Team) -> list[AnyAgent | Team]:
        """The rules hold only for enabled agents: what those use exists, and leads to no circle."""
        return [self.state.named[name] for member in self._members(callee) if member.enabled for name in member.used]

    def _disabled_parts(self, callee: AnyAgent | Team) -> list[Fault]:
        parts = [each for each in (*self._members(callee), *self._used_by(callee)) if each is not callee]
        return [self._disabled(kind_of(each), each) for each in parts if not each.enabled]

    def _skills_of(self, callee: AnyAgent | Team) -> list[Skill]:
        ids = dict.fromkeys(skill_id for member in self._members(callee) for skill_id in member.skills)
        return [self.state.skills[skill_id] for skill_id in ids]

    def _of_callee(self, callee: AnyAgent | Team, app_id: str) -> Iterator[Fault]:
        yield from self._disabled_parts(callee)
        yield from _unless_one_works([list(_of_agent(member)) for member in self._members(callee)])
        left_out = {skill.id: list(self._left_out(skill, app_id)) for skill in self._skills_of(callee)}
        yield from _unless_one_works(list(left_out.values()))
        for skill_id, faults in left_out.items():
            if not faults:
                yield from self._of_tools(self.state.skills[skill_id], app_id)
        for used in self._used_by(callee):
            if used.enabled:
                yield from (fault._replace(fatal=False) for fault in self._of_callee(used, app_id))

    def _left_out(self, skill: Skill, app_id: str) -> Iterator[Fault]:
        """Why agents are offered without the skill."""
        state = self.state
        if not skill.enabled:
            yield self._disabled("skills", skill)
        elif not (version := state.in_force(skill.id)):
            yield _fault("skills", skill, "is not published")
        elif state.pins.drifted(skill.id, app_id) or not all(map(state.usable, version.hubs)):
            yield from self._of_tools(skill, app_id)

    def _of_tools(self, skill: Skill, app_id: str) -> Iterator[Fault]:
        state = self.state
        if not (version := state.published.get(skill.id)):
            return
        if state.pins.drifted(skill.id, app_id):
            yield _fault("skills", skill, "has a tool that has drifted")
        of_hubs: list[Fault] = []
        for hub in map(state.hubs.__getitem__, version.hubs):
            of_hubs += self._of_hub(hub) if hub.enabled else [self._disabled("hubs", hub)]
        yield from of_hubs
        for view, problem in self._pin_problems.get((skill.id, version.version), {}).items():
            if view.app in ("", app_id) and view not in state.pins.shapes.get(skill.id, ()) and not of_hubs:
                yield _fault("skills", skill, f"cannot be used: {problem}")

    def _of_hub(self, hub: Hub) -> Iterator[Fault]:
        if hub.enabled and not self.state.usable(hub.id):
            yield _fault("hubs", hub, "is one identity for several companies, and is not marked as shared")
        if hub.auth == "bearer" and not (hub.token or variable_value(hub.token_env)):
            yield _fault("hubs", hub, "has no token" + (f": set {hub.token_env}" if hub.token_env else ""))
        if (
            hub.auth == "oauth"
            and hub.client_secret_env
            and not (hub.client_secret or variable_value(hub.client_secret_env))
        ):
            yield _fault("hubs", hub, f"has no client secret: set {hub.client_secret_env}")
        unset = [name for name in hub.required_env or () if not variable_value(name)] + _unset_headers(hub)
        yield from (_fault("hubs", hub, f"lacks a variable: set {name}") for name in unset)
        if hub.id in self.state.grants.rejected:
            yield _fault("hubs", hub, "refuses its token or headers: give it new ones")

    def _disabled(self, kind: str, entry: Any) -> Fault:
        return _fault(kind, entry, "is archived" if (kind, entry.id) in self.state.archived else "is disabled")


def _of_agent(agent: AnyAgent) -> Iterator[Fault]:
    return _unless_one_works([list(_of_answerer(agent, answerer)) for answerer in agent.answerers])


def _of_answerer(agent: AnyAgent, answerer: AnyAgent) -> Iterator[Fault]:
    if not isinstance(answerer, ModelAgent):
        return
    where = "" if answerer is agent else f" for its backend {answerer.model_name}"
    if answerer.needs_key and (variable := answerer.key_variable) and not variable_value(variable):
        yield _fault("agents", agent, f"has no key{where}: give it one, or set {variable}")
    for variable in _unset_headers(answerer):
        yield _fault("agents", agent, f"lacks a variable{where}: set {variable}")


def _unless_one_works(alternatives: list[list[Fault]]) -> Iterator[Fault]:
    """The faults of members, backends or skills. They are fatal only if none of these is left to do the work."""
    fatal = all(any(fault.fatal for fault in faults) for faults in alternatives)
    return (fault._replace(fatal=fatal and fault.fatal) for faults in alternatives for fault in faults)


def _distinct(faults: Iterable[Fault]) -> list[Fault]:
    """The fatal ones first, and each cause once."""
    by_cause: dict[str, Fault] = {}
    for fault in sorted(faults, key=lambda fault: not fault.fatal):
        by_cause.setdefault(f"{fault.id} {fault}", fault)
    return list(by_cause.values())


def _unset_headers(entry: Hub | ModelAgent) -> list[str]:
    variables, stored = entry.headers_env or {}, entry.headers or {}
    return [name for header, name in variables.items() if not (header in stored or variable_value(name))]


def _as_problem(reason: str) -> str:
    """Why there is no offer, as the rest of a sentence that begins with the entry."""
    return reason.removeprefix("it ") if reason.startswith("it ") else f"cannot be set up: {reason}"


def kind_of(callee: AnyAgent | Team) -> str:
    return "teams" if isinstance(callee, Team) else "agents"


def _fault(kind: str, entry: Any, problem: str) -> Fault:
    return Fault(kind, entry.id, entry.name or entry.id, problem)
