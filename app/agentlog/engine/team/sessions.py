"""Sessions of the team API: a conversation, and agents of its own.

A session is one stream, named by a keyed digest of its id and a count of that id's reuses. So two nodes that
open the same session append to the same stream, and only one of them succeeds.
"""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from agentlog import limits
from agentlog.catalog.agents import AGENT, AnyAgent
from agentlog.catalog.fields import derived_id, restored
from agentlog.catalog.problems import Invalid, Problem
from agentlog.catalog.sealing import Sealer, vault_names, written
from agentlog.engine.admission import new_conversation
from agentlog.engine.engine import Engine
from agentlog.log import teams as tables
from agentlog.log.appender import Conflict
from agentlog.log.event import SECOND, AnyEvent, now
from agentlog.log.events import Actor, Json, Nothing
from agentlog.log.events.audit import STREAM_ERASED
from agentlog.log.events.sessions import (
    SESSION_CLOSED,
    SESSION_EXTENDED,
    SESSION_OPENED,
    SESSION_STREAMS,
    Agents,
    Closing,
    OfConversation,
    SessionName,
)
from agentlog.log.runs import last_turn, unfinished_turns
from agentlog.log.store import PAGE, Store
from agentlog.log.vault import drop_secret

CloseReason = Literal["deleted", "expired", "evicted"]


@dataclass(frozen=True, slots=True)
class TeamSession:
    events: list[AnyEvent]

    @property
    def stream(self) -> str:
        return self.events[0].stream

    @property
    def conversation(self) -> str:
        return str(self.events[0].envelope["conversation"])

    @property
    def id(self) -> str:
        return str(self.events[0].payload["session_id"])

    @property
    def is_open(self) -> bool:
        return self.events[-1].type in (SESSION_OPENED.name, SESSION_EXTENDED.name)

    @property
    def registered(self) -> list[Json]:
        """Every agent definition that was registered in it, sealed, oldest first."""
        return [fields for e in self.events if SESSION_EXTENDED.matches(e) for fields in e.payload["agents"]]

    @property
    def secrets(self) -> set[str]:
        """The names under which the vault holds its agents' keys."""
        return set().union(*map(vault_names, self.registered))

    @property
    def agents(self) -> dict[str, AnyAgent]:
        latest = {fields["name"]: fields for fields in self.registered}
        return {name: restored(AnyAgent, fields) for name, fields in latest.items()}


class TeamSessions:
    def __init__(self, engine: Engine, ttl: float | None = None, max_sessions: int | None = None) -> None:
        self._engine, self._store = engine, engine.store
        self.ttl, self.max_sessions = ttl, max_sessions

    async def latest(self, session_id: str) -> TeamSession | None:
        """The newest session that has had this id, open or not."""
        stream = await tables.newest_stream(self._store, self._engine.keys.session_prefix(session_id))
        return TeamSession(await self._store.read(stream)) if stream else None

    async def find(self, session_id: str) -> TeamSession | None:
        session = await self.latest(session_id)
        return session if session and session.is_open and not await self._has_expired(session) else None

    async def open(self, session_id: str) -> TeamSession:
        """Find the session, or open one. Opening one may evict the least recently used."""
        while True:
            last = await self.latest(session_id)
            if last and last.is_open:
                if not await self._has_expired(last):
                    return last
                await self._close(last.stream, "expired")
            generation = int(last.stream.rpartition("/")[2]) + 1 if last else 1
            appender = self._store.appender(f"{self._engine.keys.session_prefix(session_id)}{generation:010}")
            conversation = OfConversation(conversation=new_conversation(os.urandom(16).hex()))
            appender.append(SESSION_OPENED, conversation, SessionName(session_id=session_id))
            with suppress(Conflict):
                session = TeamSession(await appender.durable())
                await self._evict()
                return session

    async def extend(self, session_id: str, actor: str, agents: Sequence[AnyAgent]) -> None:
        """Add agents to one session, each in place of any with its name. Raises `Invalid`."""
        while True:
            session = await self.open(session_id)
            sealer = Sealer(self._engine.keys, self._engine.catalog.vault)
            known = {fields["name"]: fields for fields in session.registered}
            sealed = [_sealed(sealer, session, agent) for agent in agents]
            if not (changed := [fields for fields in sealed if fields != known.get(fields["name"])]):
                return
            if len(known.keys() | {agent.name for agent in agents}) > limits.SESSION_AGENTS:
                raise Invalid([Problem(("agents",), f"a session holds at most {limits.SESSION_AGENTS} agents")])
            if len(session.events) > limits.SESSION_REGISTRATIONS:
                message = (
                    f"a session's agents can change at most {limits.SESSION_REGISTRATIONS} times: use a new session"
                )
                raise Invalid([Problem(("session_id",), message)])
            with suppress(Conflict):
                keys = set().union(*map(vault_names, changed)) - session.secrets
                async with self._engine.catalog.vault.changing(session.stream, keys):
                    for fields in changed:
                        await sealer.store(fields)
                    appender = self._store.appender(session.stream, session.events[-1])
                    appender.append(SESSION_EXTENDED, Actor(actor=actor), Agents(agents=changed))
                    await appender.durable()
                return
            await self._drop_unrecorded(session.stream, changed)

    async def _drop_unrecorded(self, stream: str, agents: list[Json]) -> None:
        """If the session closed before these agents were recorded, nothing names their keys, or ever will."""
        session = TeamSession(await self._store.read(stream))
        if not session.is_open:
            recorded = session.secrets if SESSION_CLOSED.matches(session.events[-1]) else set()
            for name in set().union(*map(vault_names, agents)) - recorded:
                await self._engine.catalog.vault.drop(name)

    async def secret_names(self, stream: str) -> set[str]:
        """Those in the vault that a session's stream names. An erased one names none."""
        session = TeamSession(await self._store.read(stream))
        return set() if STREAM_ERASED.matches(session.events[-1]) else session.secrets

    async def count(self) -> int:
        """The open sessions. One that has expired is left out, even before the sweep has closed it."""
        return await tables.count_sessions(self._store, self._cutoff(self.ttl) if self.ttl else 0)

    async def delete(self, session_id: str) -> bool:
        session = await self.find(session_id)
        return session is not None and await self._close(session.stream, "deleted") is not None

    async def clean_up(self) -> list[str]:
        """Close the sessions that have expired, and those beyond `max_sessions`. Returns their ids."""
        ended = []
        while self.ttl and (streams := await tables.idle_sessions(self._store, self._cutoff(self.ttl), PAGE)):
            if not (closed := await self._close_all(streams, "expired")):
                break
            ended += closed
        return ended + await self._evict()

    async def tidy_closed(self) -> None:
        """Finish the closings that a stop or a crash cut short."""
        async for stream in tables.closed_sessions(self._store):
            session = TeamSession(await self._store.read(stream))
            if not SESSION_CLOSED.matches(session.events[-1]):  # it has just been erased
                continue
            if await self._has_unfinished_runs(session):
                self._engine.background.spawn(self._drop_secrets(session))
            else:
                await self._drop_secrets(session)
            await asyncio.sleep(0)

    async def close_erased(self, streams: Sequence[str]) -> None:
        """Close the sessions among these streams, which another copy of the log has erased, and drop their keys."""
        for stream in streams:
            if stream.startswith(SESSION_STREAMS) and await self._store.last(stream):
                await self._close(stream, "deleted")
                session = TeamSession(await self._store.read(stream))
                if SESSION_CLOSED.matches(session.events[-1]):
                    await self._drop_secrets(session)

    @staticmethod
    def _cutoff(ttl: float) -> int:
        return int(max(0, now() - ttl * SECOND))

    async def _has_expired(self, session: TeamSession) -> bool:
        return self.ttl is not None and await tables.is_idle(self._store, session.stream, self._cutoff(self.ttl))

    async def _evict(self) -> list[str]:
        ended = []
        while self.max_sessions and (streams := await tables.surplus_sessions(self._store, self.max_sessions, PAGE)):
            closed = await self._close_all(streams, "evicted")
            ended += closed
            if len(streams) < PAGE or not closed:
                break
        return ended

    async def _close_all(self, streams: list[str], reason: CloseReason) -> list[str]:
        return list(filter(None, await asyncio.gather(*(self._close(stream, reason) for stream in streams))))

    async def _close(self, stream: str, reason: CloseReason) -> str | None:
        """Returns the session's id, unless someone else has closed it."""
        while (session := TeamSession(await self._store.read(stream))).is_open:
            appender = self._store.appender(stream, session.events[-1])
            appender.append(SESSION_CLOSED, Closing(reason=reason), Nothing())
            with suppress(Conflict):
                await appender.durable()
                self._engine.background.spawn(self._drop_secrets(session))
                return session.id
        return None

    async def _drop_secrets(self, session: TeamSession) -> None:
        """Drop a closed session's API keys from the vault, once its last runs have ended."""
        if keys := session.secrets:
            while await self._has_unfinished_runs(session):
                await asyncio.sleep(1)
            for name in keys:
                await self._engine.catalog.vault.drop(name)
        await erase_session_if_empty(self._store, session.stream, "session:closed")

    async def _has_unfinished_runs(self, session: TeamSession) -> bool:
        last = await last_turn(self._store, session.conversation)
        return bool(last and await unfinished_turns(self._store, session.conversation, last.turn + 1))


def _sealed(sealer: Sealer, session: TeamSession, agent: AnyAgent) -> Json:
    """With an id of its own, it shares no health counts, key or cache with an agent of the same name elsewhere."""
    own = AGENT.validate_python(written(agent) | {"id": derived_id(f"{session.stream}/{agent.name}")})
    return sealer.seal(written(own), own.id, from_file=False)


async def erase_session_if_empty(store: Store, stream: str, actor: str) -> None:
    """Erase a session's name and agents, if it is closed and all of its runs are erased."""
    session = TeamSession(await store.read(stream))
    if SESSION_CLOSED.matches(session.events[-1]) and await tables.wholly_erased(store, session.conversation):
        for name in session.secrets:  # first, since only this stream names them
            await drop_secret(store, name)
        appender = store.appender(stream, session.events[-1])
        appender.append(STREAM_ERASED, Actor(actor=actor), Nothing())
        with suppress(Conflict):
            await appender.durable()
