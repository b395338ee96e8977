"""Operations that a command asks of a server, through its team API and its admin API."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from urllib.parse import quote

import aiohttp
import orjson
from pydantic import TypeAdapter
from yarl import URL

from agentlog import limits
from agentlog.audit.checkpoints import cover
from agentlog.audit.erasure_plan import ErasurePlan, Scope
from agentlog.errors import UserError
from agentlog.event_stream import EventStreamParser
from agentlog.log.events import Json
from agentlog.log.events.runs import RUN_ENDED, RUN_PAUSED
from agentlog.protocol import ADMIN_PATH
from agentlog.proxies import proxy_for
from agentlog.runtime.operations import FilesNotSent, Target

if TYPE_CHECKING:
    from agentlog.audit.fork import Changes
    from agentlog.audit.holds import HoldRequest
    from agentlog.audit.source import Source
    from agentlog.engine.team.runs import RunRequest

RECONNECTIONS = 30  # a second apart


class Accepted(NamedTuple):
    run_id: str


def _bad_url(url: str | None) -> UserError:
    return UserError(f"--url must be an http:// or https:// address, not {url}")


class RemoteOperations:
    """`Operations` says what each one does. The actor is whoever the token stands for."""

    def __init__(self, target: Target) -> None:
        self._location, self._known_url = target.location, target.url
        # Not the session's own headers, since aiohttp shows those to a proxy.
        self._headers = {"Authorization": f"Bearer {target.token.strip()}"} if target.token else {}
        try:
            proxy = proxy_for(URL(target.url)) if target.url else None  # a data folder's server is on this machine
        except ValueError:
            raise _bad_url(target.url) from None
        self._http = aiohttp.ClientSession(proxy=proxy, timeout=aiohttp.ClientTimeout(sock_connect=10))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    async def start(self, request: "RunRequest") -> Accepted:
        event = {"type": "run", **request.model_dump(mode="json", exclude_unset=True)}
        status, answer = await self._send("POST", "/run", event, {"Prefer": "respond-async"})
        if status != 202 or "run_id" not in answer:
            raise UserError(f"{self._url()} answered {status}: {answer.get('error')}")
        return Accepted(answer["run_id"])

    async def follow(self, run_id: str) -> AsyncIterator[Json]:
        """It outlasts a restart of the server."""
        run, cursor, failures = f"{self._url()}/runs/{run_id}", 0, 0
        while failures < RECONNECTIONS:
            parser = EventStreamParser(16 * limits.RUN_CHARS)
            with suppress(aiohttp.ClientError):
                events = f"{run}/events?after={cursor}"
                async with self._http.get(events, headers=self._headers, raise_for_status=True) as response:
                    async for chunk in response.content.iter_any():
                        for frame in parser.feed(chunk):
                            event = orjson.loads(frame.data)
                            cursor, failures = event["seq"], 0
                            yield event
                            if event["type"] == RUN_ENDED.name or (event["type"] == RUN_PAUSED.name and "hub" in event):
                                return
            failures += 1
            await asyncio.sleep(1)
        raise UserError(f"lost the server. The run goes on, and its result will be at {run}/result")

    async def cancel(self, run_id: str) -> None:
        await self._require(f"/runs/{run_id}/cancel")

    async def fork(self, source: "Source", changes: "Changes") -> str:
        if source.foreign:
            raise FilesNotSent
        answer = await self._require(f"{ADMIN_PATH}/runs/{source.record.id}/forks", changes.model_dump())
        return str(answer["run_id"])

    async def approvals(self) -> AsyncIterator[Json]:
        """All that are waiting. Like deciding, this is only ever asked of a server, which knows who is asking."""
        path: str | None = f"{ADMIN_PATH}/approvals"
        while path:
            page = await self._as_person("GET", path)
            for approval in page["approvals"]:
                yield approval
            path = page["next"] and f"{ADMIN_PATH}/approvals?cursor={page['next']}"

    async def decide(self, approval_id: str, decision: str, reason: str) -> Json:
        path = f"{ADMIN_PATH}/approvals/{quote(approval_id, safe='')}"
        return await self._as_person("POST", path, {"decision": decision, "reason": reason})

    async def _as_person(self, method: str, path: str, body: Json | None = None) -> Json:
        status, answer = await self._send(method, path, body)
        if status == 401 or "required_role" in answer:
            raise UserError("give your own token with --token: it needs the role operator or admin")
        if status != 200:
            raise UserError(str(answer.get("error")))
        return answer

    async def erase(self, scope: Scope) -> ErasurePlan:
        answer = await self._require(f"{ADMIN_PATH}/erasures", scope.model_dump(mode="json", exclude_none=True))
        return TypeAdapter(ErasurePlan).validate_python(answer)

    async def hold(self, request: "HoldRequest", *, release: bool = False) -> list[Json]:
        answer = await self._require(f"{ADMIN_PATH}/holds{'/release' * release}", request.model_dump(exclude_none=True))
        return list(answer["holds"])

    async def restore_version(self, kind: str, entry_id: str, version: int) -> Json:
        return await self._require(f"{ADMIN_PATH}/{kind}/{quote(entry_id, safe='')}/versions/{version}/restore")

    async def rebuild(self) -> None:
        await self._require(f"{ADMIN_PATH}/rebuild")

    async def sign(self, stream: str | None = None) -> None:
        """A server signs unasked, so this only waits for it, and needs no token."""
        async with self._location.open(write=False) as store:
            await cover(store, None, stream)

    def _url(self) -> str:
        """The first that is found is kept, because a server removes its address from the folder while it restarts."""
        self._known_url = self._known_url or self._location.server_url()
        if not self._known_url:
            raise UserError(f"another agentlog is using {self._location.data_dir}, and is not serving: try again soon")
        return self._known_url.rstrip("/")

    async def _require(self, path: str, body: Json | None = None) -> Json:
        """The answer to a POST that must succeed."""
        status, answer = await self._send("POST", path, body)
        if status in (401, 403):
            raise UserError(f"the server at {self._url()} holds this folder: give its admin token with --token")
        if not 200 <= status < 300:
            raise UserError(str(answer.get("error")))
        return answer

    async def _send(
        self, method: str, path: str, body: Json | None, headers: dict[str, str] | None = None
    ) -> tuple[int, Json]:
        url = self._url()
        try:
            async with self._http.request(
                method, url + path, json=body, headers=self._headers | (headers or {}), allow_redirects=False
            ) as response:
                answer: Any = None
                with suppress(aiohttp.ContentTypeError, orjson.JSONDecodeError):
                    answer = await response.json(loads=orjson.loads)
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            raise _bad_url(url) from None
        except aiohttp.ClientHttpProxyError as refusal:  # its own text has the proxy's password
            raise UserError(f"cannot use the server at {url}: the proxy answered HTTP {refusal.status}") from None
        except (aiohttp.ClientError, ValueError) as error:
            raise UserError(f"cannot use the server at {url}: {error}") from None
        if not isinstance(answer, dict):
            raise UserError(f"{url} answered {response.status}, and not as an agentlog server does")
        return response.status, answer
