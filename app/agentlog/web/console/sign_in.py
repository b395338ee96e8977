"""Console sign-ins.

The cookie is signed with the master key over the token's digest. So every node accepts it, also after a restart,
and none does once that token is revoked or no longer configured. Only signing out is stored.
"""

import secrets
import time
from hmac import compare_digest
from typing import NamedTuple

from agentlog.log.events import Actor, Nothing
from agentlog.log.events.sessions import CONSOLE_SESSION_CLOSED
from agentlog.web.service import Service
from agentlog.web.tokens import PERSON, Caller

COOKIE = "agentlog"
SESSION_SECONDS = 12 * 3600


class SignIn(NamedTuple):
    id: str
    caller: Caller
    csrf: str  # every form carries it


class SignIns:
    def __init__(self, service: Service) -> None:
        self._tokens, self._keys, self._store = service.tokens, service.runtime.keys, service.runtime.store
        self._catalog = service.runtime.catalog

    def open(self, caller: Caller) -> str:
        """The cookie of a new session."""
        session_id = f"{int(time.time()) + SESSION_SECONDS}-{secrets.token_hex(16)}"
        return f"{session_id}.{self._signature(session_id, caller)}"

    async def find(self, cookie: str) -> SignIn | None:
        session_id, _, signature = cookie.partition(".")
        for caller in self._tokens.callers.values():
            if cookie.isascii() and compare_digest(signature, self._signature(session_id, caller)):
                if int(session_id.partition("-")[0]) <= time.time() or await self._store.last(_stream(session_id)):
                    return None
                return SignIn(session_id, caller, self._keys.sign("csrf", session_id))
        return None

    async def close(self, session: SignIn) -> None:
        actor = Actor(actor=session.caller.name)
        await self._store.record(_stream(session.id), CONSOLE_SESSION_CLOSED, actor, Nothing())

    def _signature(self, session_id: str, caller: Caller) -> str:
        epoch = self._catalog.epoch_of_person(caller.name.removeprefix(PERSON)) if caller.is_person else ""
        return self._keys.sign("console", f"{caller.credential}{epoch}\0{session_id}")


def _stream(session_id: str) -> str:
    return f"console-session/{session_id}"
