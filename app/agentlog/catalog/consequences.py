"""What a change would take away, found before it is recorded."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from agentlog.catalog.agents import ModelAgent
from agentlog.catalog.draft import Draft
from agentlog.catalog.entries import App
from agentlog.catalog.environment import variable_value
from agentlog.catalog.faults import Diagnosis
from agentlog.catalog.fields import origin
from agentlog.catalog.pins import Pins
from agentlog.catalog.sealing import CREDENTIALS, HEADERS
from agentlog.catalog.state import CatalogState, Offer


class Loss(NamedTuple):
    what: str  # the rest of a sentence that begins with the apps
    apps: list[App]


def dropped_secrets(draft: Draft) -> Iterator[str]:
    """The fields whose secrets the changed entries have now, and would not have."""
    for kind, entry_id in dict.fromkeys(draft.changed):
        if old := draft.state.entries[kind].get(entry_id):
            yield from sorted(_secrets(old) - _secrets(draft.entries[kind][entry_id]))


def _secrets(entry: Any) -> set[str]:
    held = {name for name in (*CREDENTIALS, HEADERS) if getattr(entry, name, None)}
    if isinstance(entry, ModelAgent) and variable_value(entry.key_variable):
        held.add("api_key")
    return held


def partners_losses(draft: Draft) -> list[Loss]:
    """What works for apps now, and would not."""
    before, after = draft.state, _state_after(draft)
    diagnoses = Diagnosis(before), Diagnosis(after)
    losses: dict[str, list[App]] = {}
    by_offers: dict[tuple[int, int], list[str]] = {}  # apps share their offers, and so their losses
    for app in before.apps.values():
        if before.barred(app) or not (offers := before.offers(app)):
            continue
        if after.barred(after.apps[app.id]):
            lost = ["would no longer be able to connect"]
        else:
            key = id(offers), id(after.offers(app))
            if key not in by_offers:
                by_offers[key] = list(_lost_offers(*diagnoses, app))
            lost = [*by_offers[key], *_lost_grants(before, after, app)]
        for what in lost:
            losses.setdefault(what, []).append(app)
    return [Loss(what, apps) for what, apps in losses.items()]


def _lost_offers(before: Diagnosis, after: Diagnosis, app: App) -> Iterator[str]:
    kept = after.state.offers(app)
    for callee_id, offer in before.state.offers(app).items():
        old, standing = before.state.callee(callee_id), after.standing(after.state.callee(callee_id))
        if callee_id in kept and standing.works:
            yield from _lost_parts(before.state, offer, kept[callee_id])
        elif before.standing(old).works and callee_id in kept and standing.listed:
            yield f"would see calls to {old.name!r} fail: {standing.faults[0]}"
        elif before.standing(old).works:
            yield f"would lose {old.name!r}"


def _lost_parts(state: CatalogState, old: Offer, new: Offer) -> Iterator[str]:
    name, kept = old.display.name, {skill.id: skill for skill in new.setup.skills}
    if name != new.display.name:
        yield f"would have to call {name!r} as {new.display.name!r} in chat completions and the team API"
    for skill in old.setup.skills:
        if skill.id not in kept:
            yield f"would get {name!r} without its skill {state.skills[skill.id].name or skill.id!r}"
        elif gone := sorted({tool.name for tool in skill.tools} - {tool.name for tool in kept[skill.id].tools}):
            yield f"would get {name!r} without these tools: {', '.join(gone)}"


def _lost_grants(before: CatalogState, after: CatalogState, app: App) -> Iterator[str]:
    for old in before.hubs.values():
        new = after.hubs[old.id]
        moved = new is not old and (old.auth, origin(old.url)) != (new.auth, origin(new.url))
        if moved and before.grants.get(app.id, old.id).status == "ACTIVE":
            yield f"would no longer be authorized at hub {old.name or old.id!r}"


def _state_after(draft: Draft) -> CatalogState:
    """Enough of it to make offers from."""
    before, after = draft.state, CatalogState(draft.defaults)
    for kind, entries in draft.entries.items():
        after.entries[kind].update(entries)
    published = {version.id: version for version in draft.skills_published()}
    after.published, after.grants, after.pins = before.published | published, before.grants, Pins()
    after.pins.drift = {skill_id: drift for skill_id, drift in before.pins.drift.items() if skill_id not in published}
    return after
