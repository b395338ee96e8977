"""The versions of an agent, a team or a skill: each change of the first two, and each publication of a skill."""

from agentlog.log.event import Event
from agentlog.log.events.catalog import CATALOG, ENTRY_CHANGED, SKILL_PUBLISHED, Entry, Fields
from agentlog.log.runs import RunRow, events_at
from agentlog.log.store import Store

VERSIONED = ("agents", "teams", "skills")


async def version_events(store: Store, entry_id: str, *kinds: str) -> list[Event[Entry, Fields]]:
    """Oldest first, so the first is version 1."""
    wanted = {(SKILL_PUBLISHED.name if kind == "skills" else ENTRY_CHANGED.name, kind, entry_id) for kind in kinds}
    return [
        event
        async for event in store.events(CATALOG)
        if (event.type, event.envelope.get("kind"), event.envelope.get("id")) in wanted
    ]


async def with_skill(store: Store, runs: list[RunRow], skill: str, version: int | None) -> list[RunRow]:
    """Those that are pinned to the skill, at this version if one is given. An erased run is pinned to nothing."""
    found = set()
    for accepted in await events_at(store, [(run.id, 1) for run in runs]):
        if accepted.content and "setup" in accepted.content:
            setup = await store.definitions.resolve(accepted.content["setup"])
            pinned = (each for part in (setup, *setup.get("uses", {}).values()) for each in part["skills"])
            if any(each["id"] == skill and version in (None, each["version"]) for each in pinned):
                found.add(accepted.stream)
    return [run for run in runs if run.id in found]
