"""Listing and ending sessions."""

from aiohttp import web

from agentlog.log.event import iso
from agentlog.log.events import Json
from agentlog.log.teams import SessionRow, recent_sessions
from agentlog.runtime.runtime import Runtime
from agentlog.web.team.requests import Listing
from agentlog.web.tokens import Caller
from agentlog.web.wire import HttpError, json_response


class SessionRoutes:
    def __init__(self, runtime: Runtime) -> None:
        self._store, self._sessions = runtime.store, runtime.teams.sessions

    async def listing(self, request: web.Request, caller: Caller) -> web.Response:
        limit, sessions = Listing.read(request.query).limit, self._sessions
        await sessions.clean_up()
        listed = [await self._shown(row) for row in await recent_sessions(self._store, limit)]
        count = await sessions.count()
        return json_response(
            {"count": count, "ttl": sessions.ttl, "max_sessions": sessions.max_sessions, "sessions": listed}
        )

    async def clean_up(self, request: web.Request, caller: Caller) -> web.Response:
        return json_response({"evicted": await self._sessions.clean_up()})

    async def delete(self, request: web.Request, caller: Caller) -> web.Response:
        session_id = request.match_info["id"]
        if not await self._sessions.delete(session_id):
            raise HttpError(404, "session not found")
        return json_response({"deleted": session_id})

    async def _shown(self, row: SessionRow) -> Json:
        (opened,) = await self._store.read(row.stream, limit=1)
        return {
            "session_id": opened.content and opened.content["session_id"],
            "created_at": iso(row.created_at),
            "last_active": iso(row.last_active),
            "messages": 2 * row.turns,
        }
