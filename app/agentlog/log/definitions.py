"""Definitions that are stored once, each in a stream named by its digest, and never erased.

A run's `setup` has a digest in place of each one: of an agent, of a skill, of its prompts, or of the whole setup.
Only what the catalog or the code holds is stored so. Whatever came with a session, a request or a fork stays
inside its run, and is erased with it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from hashlib import sha256

import orjson

from agentlog import limits
from agentlog.errors import UserError
from agentlog.log.events import Json

Fetch = Callable[[str], Awaitable[bytes | None]]  # a definition's bytes, by its digest


class MissingDefinition(UserError):
    def __init__(self, digest: str) -> None:
        super().__init__(f"the definition {digest[:64]}, which a run refers to, is missing or has been changed")


def definition_stream(digest: str) -> str:
    return f"definition/{digest}"


def definition_digest(definition: Json) -> str:
    return sha256(orjson.dumps(definition)).hexdigest()


class Definitions:
    """What it returns is shared between runs, and must not be changed."""

    def __init__(self, fetch: Fetch) -> None:
        self._fetch = fetch
        self._cache: dict[str, Json] = {}
        self._bytes = 0
        self.storing = asyncio.Lock()

    async def find(self, digest: str) -> Json | None:
        if (definition := self._cache.get(digest)) is None:
            text = await self._fetch(digest)
            if text is None or sha256(text).hexdigest() != digest:
                return None
            if (size := self._bytes + len(text)) > limits.DEFINITION_CACHE_BYTES:
                self._cache, size = {}, len(text)
            self._bytes = size
            definition = self._cache[digest] = orjson.loads(text)
        return definition

    async def resolve(self, stored: Json | str) -> Json:
        """A recorded setup, whole. Raises `MissingDefinition`."""
        setup = await self._with_parts(stored)
        if "uses" in setup:  # one level, which lists all that the run can reach
            setup["uses"] = {name: await self._with_parts(used) for name, used in setup["uses"].items()}
        return setup

    async def _with_parts(self, stored: Json | str) -> Json:
        setup = await self._whole(stored)
        return setup | {
            "agents": [await self._whole(agent) for agent in setup["agents"]],
            "skills": [await self._whole(skill) for skill in setup["skills"]],
            "prompts": await self._whole(setup["prompts"]),
        }

    async def _whole(self, stored: Json | str) -> Json:
        if not isinstance(stored, str):
            return stored
        if (definition := await self.find(stored)) is None:
            raise MissingDefinition(stored)
        return definition
