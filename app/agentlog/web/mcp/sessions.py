"""MCP sessions. Each is a stream on the log, so it outlives a restart and costs no memory while idle."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from aiohttp import web

from agentlog.catalog.entries import App
from agentlog.errors import Code, Refused
from agentlog.log.appender import Conflict
from agentlog.log.event import DAY, HOUR, Event, now
from agentlog.log.events import Nothing
from agentlog.log.events.sessions import MCP_SESSION_CLOSED, MCP_SESSION_OPENED, MCP_SESSION_USED, McpSessionFacts
from agentlog.runtime.runtime import Runtime

_ID = re.compile(r"[0-9a-f]{32}")
CACHE_SECONDS = 0.5  # how long a session that another node closed may still pass as open on this one


@dataclass(slots=True)
class McpSession:
    id: str
    protocol: str
    last: Event[McpSessionFacts, Nothing]


class McpSessions:
    def __init__(self, runtime: Runtime) -> None:
        self._store, self._catalog = runtime.store, runtime.catalog
        self._recent: dict[str, McpSession] = {}
        self._forget_at = 0.0

    async def open(self, app: App, protocol: str) -> str:
        session_id = os.urandom(16).hex()
        appender = self._store.appender(f"mcp-session/{session_id}")
        appender.append(
            MCP_SESSION_OPENED,
            McpSessionFacts(app=app.id, protocol=protocol, epoch=self._catalog.epoch(app)),
            Nothing(),
        )
        await appender.durable()
        return session_id

    async def of(self, request: web.Request, app: App) -> McpSession:
        """The request's session. Unknown, expired, closed, revoked and foreign ones are refused alike."""
        if not (session_id := request.headers.get("Mcp-Session-Id")):
            raise Refused(Code.INVALID_MCP_SESSION, http_status=400)
        if monotonic() > self._forget_at:
            self._recent, self._forget_at = {}, monotonic() + CACHE_SECONDS
        session = self._recent.get(session_id) or await self._load(session_id)
        facts, idle = session.last.envelope, now() - session.last.at
        # Use is recorded hourly, so the last use may be up to an hour after the last event.
        if facts["app"] != app.id or facts["epoch"] != self._catalog.epoch(app) or idle > DAY + HOUR:
            raise Refused(Code.INVALID_MCP_SESSION)
        if idle > HOUR:
            appender = self._store.appender(session.last.stream, session.last)
            session.last = appender.append(MCP_SESSION_USED, facts, Nothing())
            with suppress(Conflict):
                await appender.durable()
        return session

    async def close(self, session: McpSession) -> None:
        await self._store.record(session.last.stream, MCP_SESSION_CLOSED, session.last.envelope, Nothing())
        self._recent.pop(session.id, None)

    async def _load(self, session_id: str) -> McpSession:
        last = await self._store.last(f"mcp-session/{session_id}") if _ID.fullmatch(session_id) else None
        if last is None or MCP_SESSION_CLOSED.matches(last):
            raise Refused(Code.INVALID_MCP_SESSION)
        session = self._recent[session_id] = McpSession(session_id, last.envelope["protocol"], last)
        return session
