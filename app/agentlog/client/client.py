"""The client's public class: it lists agents, and calls one."""

import asyncio
import ssl
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from time import monotonic
from typing import Self

from agentlog.client.call import Call, invoke
from agentlog.client.connection import Connection
from agentlog.client.retry import RetryPolicy
from agentlog.client.values import Agent, AuthorizationRequired, CallFailed, ClientError, Json, Progress, Result
from agentlog.errors import Code
from agentlog.protocol import LABELS, SUBJECT

AUTHORIZATION_POLL_SECONDS = 1.0


class Client:
    """Use it with `async with`. Any number of calls may share it at once.

    `url` is the server's address, or an endpoint's. At the v2 endpoint it speaks MCP 2026-07-28.
    It retries for up to `patience` seconds without service, and calls `on_retry(reason, wait)` before each retry.
    """

    def __init__(
        self,
        url: str,
        app_id: str,
        secret: str,
        *,
        patience: float = 120,
        tls: ssl.SSLContext | None = None,
        on_retry: Callable[[str, float], object] | None = None,
    ) -> None:
        self._connection = Connection(url, app_id, secret, tls)
        self._new_retry_policy = partial(RetryPolicy, patience, on_retry)
        self._ids: dict[str, str] = {}  # of the listed agents, by name and by id
        self._listing_lock = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connection.close()

    async def agents(self) -> list[Agent]:
        """The agents and teams that this app may call."""
        listing = await self._new_retry_policy().run(partial(self._connection.request, "tools/list", {}))
        agents = []
        for tool in listing.get("tools", ()):
            meta = tool.get("_meta", {})
            if display := meta.get("easyposAgent"):
                requirements = meta["authorizationRequirements"]
                agents.append(Agent(display["id"], display["name"], display["description"], requirements))
        self._ids = {agent.name: agent.id for agent in agents} | {agent.id: agent.id for agent in agents}
        return agents

    async def call(
        self,
        agent: str,
        message: str,
        *,
        request_id: str | None = None,
        conversation_id: str | None = None,
        subject: str | None = None,
        labels: Mapping[str, str] | None = None,
        on_progress: Callable[[Progress], object] | None = None,
        on_authorization: Callable[[dict[str, str]], object] | None = None,
        authorization_seconds: float = 600,
        cancel: asyncio.Event | None = None,
    ) -> Result:
        """Call an agent, by name or id, and return its answer. Raises `ClientError`.

        With `on_authorization`, a call that needs a hub's authorization hands it the links, waits until they have been
        used, and goes on. Setting `cancel` asks the server to stop the run; cancelling this coroutine does not.
        """
        arguments = {"requestId": uuid.uuid4().hex if request_id is None else request_id, "message": message}
        if conversation_id:
            arguments["conversationId"] = conversation_id
        meta: Json = {} if subject is None else {SUBJECT: subject}
        if labels:
            meta[LABELS] = dict(labels)
        try:
            agent_id = await self._id_of(agent)
            params = {"name": f"agent_{agent_id}", "arguments": arguments, "_meta": meta}
            while True:
                result = await Call(self._connection, params, self._new_retry_policy, on_progress, cancel).result()
                code = result.content.get("errorCode")
                if not code:
                    return result
                if code != Code.MCP_AUTHORIZATION_REQUIRED:
                    raise CallFailed(result)
                needed = AuthorizationRequired(result)
                if not (on_authorization and needed.links):
                    raise needed
                await invoke(on_authorization, needed.links)
                if not await self._wait_for_authorization(agent_id, authorization_seconds, cancel):
                    raise needed
        except ClientError as error:
            error.request_id = arguments["requestId"]
            raise

    async def _id_of(self, agent: str) -> str:
        """A name that is not listed is sent as an id, so that the server says what is wrong with it."""
        if agent not in self._ids:
            async with self._listing_lock:  # so that a burst of first calls lists once
                if agent not in self._ids:
                    await self.agents()
        return self._ids.get(agent, agent.removeprefix("agent_"))

    async def _wait_for_authorization(self, agent_id: str, seconds: float, cancel: asyncio.Event | None) -> bool:
        """Poll until all the agent's hubs are authorized. False if the time runs out or the call is cancelled."""
        deadline = monotonic() + seconds
        while monotonic() < deadline:
            await asyncio.sleep(AUTHORIZATION_POLL_SECONDS)
            hubs = [hub for agent in await self.agents() if agent.id == agent_id for hub in agent.requirements]
            if cancel and cancel.is_set():
                break
            if all(hub["authorized"] for hub in hubs):
                return True
        return False
