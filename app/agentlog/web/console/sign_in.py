"""Console sign-ins.

The cookie is signed with the master key over the token's digest. So every node accepts it, also after a restart,
and none does once that token is no longer configured. Only signing out is stored.
"""

import secrets
import time
from hmac import compare_digest
from typing import NamedTuple

from agentlog.log.events import Actor, Nothing
from agentlog.log.events.sessions import CONSOLE_SESSION_CLOSED
from agentlog.web.service import Service
from agentlog.web.tokens import Caller

COOKIE = "agentlog"
SESSION_SECONDS = 12 * 3600


class SignIn(NamedTuple):
    id: str
    caller: Caller
    csrf: str  # every form carries it


class SignIns:
    def __init__(self, service: Service) -> None:
        self._tokens, self._keys, self._store = service.tokens, service.runtime.keys, service.runtime.store

    def open(self, caller: Caller) -> str:
        """The cookie of a new session."""
        token = next(digest for digest, known in self._tokens.callers.items() if known == caller)
        session_id = f"{int(time.time()) + SESSION_SECONDS}-{secrets.token_hex(16)}"
        return f"{session_id}.{self._signature(session_id, token)}"

    async def find(self, cookie: str) -> SignIn | None:
        session_id, _, signature = cookie.partition(".")
        for token, caller in self._tokens.callers.items():
            if cookie.isascii() and compare_digest(signature, self._signature(session_id, token)):
                if int(session_id.partition("-")[0]) <= time.time() or await self._store.last(_stream(session_id)):
                    return None
                return SignIn(session_id, caller, self._keys.digest("csrf", session_id))
        return None

    async def close(self, session: SignIn) -> None:
        actor = Actor(actor=session.caller.name)
        await self._store.record(_stream(session.id), CONSOLE_SESSION_CLOSED, actor, Nothing())

    def _signature(self, session_id: str, token: str) -> str:
        return self._keys.digest("console", f"{token}\0{session_id}")


def _stream(session_id: str) -> str:
    return f"console-session/{session_id}"
