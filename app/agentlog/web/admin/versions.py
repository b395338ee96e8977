"""The admin API's actions on the versions of agents, teams and skills."""

from dataclasses import asdict

from aiohttp import web

from agentlog.audit.versions import NoSuchVersion, Version, compared, numbered, versions_of
from agentlog.log.events import Json
from agentlog.log.store import Store
from agentlog.web.admin.entries import Entries
from agentlog.web.wire import HttpError


class Versions:
    def __init__(self, store: Store, entries: Entries, kind: str) -> None:
        self._store, self._entries, self._kind = store, entries, kind

    async def index(self, request: web.Request, actor: str) -> Json:
        return {"versions": list(map(asdict, await self._all(request)))}

    async def compare(self, request: web.Request, actor: str) -> Json:
        return {"diff": compared(*await self._named(request, "version", "other"))}

    async def restore(self, request: web.Request, actor: str) -> Json:
        (version,) = await self._named(request, "version")
        return await self._entries.restore(actor, self._kind, request.match_info["id"], version)

    async def _all(self, request: web.Request) -> list[Version]:
        return await versions_of(self._store, self._kind, self._entries.find(self._kind, request.match_info["id"]).id)

    async def _named(self, request: web.Request, *parameters: str) -> list[Version]:
        versions = await self._all(request)
        try:
            return [numbered(versions, request.match_info[name]) for name in parameters]
        except NoSuchVersion as error:
            raise HttpError(404, str(error)) from None
