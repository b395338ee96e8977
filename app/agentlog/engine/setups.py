"""Putting a run's setup on the record, with a digest in place of each definition that is stored once."""

from collections.abc import Callable
from contextlib import suppress

from agentlog.catalog.prompts import PROMPTS
from agentlog.catalog.setup import Setup
from agentlog.catalog.state import CatalogState
from agentlog.log.appender import Conflict
from agentlog.log.definitions import definition_stream
from agentlog.log.events import Json, Nothing
from agentlog.log.events.runs import DEFINITION_STORED
from agentlog.log.origin import Origin
from agentlog.log.store import Store


async def store_setup(store: Store, catalog: CatalogState, origin: Origin, setup: Setup) -> Json | str:
    """The setup as `run.accepted` stores it. Every definition that it refers to is on disk when this returns."""
    is_offer = origin.kind == "partner"  # so all of it is the catalog's, options included
    if is_offer and await store.definitions.find(setup.digest):
        return setup.digest

    async def stored(definition: Json, digest: str, is_shared: Callable[[Json], bool]) -> Json | str:
        if await store.definitions.find(digest) is None:
            if not (is_offer or is_shared(definition)):
                return definition
            await _store(store, definition, digest)
        return digest

    async def pack(part: Setup) -> Json:
        whole, packed = part.recorded, dict(part.outline)
        for name, is_shared in (("agents", catalog.has_agent), ("skills", catalog.has_skill)):
            packed[name] = [await stored(*pair, is_shared) for pair in zip(whole[name], packed[name], strict=True)]
        packed["prompts"] = await stored(whole["prompts"], packed["prompts"], lambda given: given in PROMPTS.values())
        return packed

    packed = await pack(setup)
    if setup.uses:
        packed["uses"] = {name: await pack(used) for name, used in setup.uses.items()}
    if not is_offer:
        return packed
    await _store(store, packed, setup.digest)
    return setup.digest


async def _store(store: Store, definition: Json, digest: str) -> None:
    async with store.definitions.storing:  # a burst of first calls would otherwise fill a commit with conflicts
        if await store.definitions.find(digest) is None:
            appender = store.appender(definition_stream(digest))
            appender.append(DEFINITION_STORED, Nothing(), definition)
            with suppress(Conflict):  # another node stored it first
                await appender.durable()
