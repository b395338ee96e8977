"""The versions of an agent, a team or a skill: each change of the first two, and each publication of a skill."""

from agentlog.log.event import Event
from agentlog.log.events.catalog import CATALOG, ENTRY_CHANGED, SKILL_PUBLISHED, Entry, Fields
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
