"""Sending one job through MCP or the team API, and noting all that comes back."""

import asyncio
import random
from abc import ABC, abstractmethod
from typing import Any

import aiohttp

from tests.support.partner import Frame, Partner, next_frame
from tools.drills.cluster import TOKEN
from tools.drills.evidence import Evidence, Job, Promise, Sighting

BEARER = {"Authorization": f"Bearer {TOKEN}"}
BROKEN = (aiohttp.ClientError, ConnectionError)  # the node is gone, or cut the connection


class Delivery(ABC):
    """One client's view of a job, which it resumes from its cursor on whichever node it reaches."""

    def __init__(self, job: Job, evidence: Evidence, streamed: bool) -> None:
        self.job, self.evidence, self.streamed = job, evidence, streamed
        self.seen: list[Sighting] = []
        self.cursor: str | None = None
        self.done = False

    @abstractmethod
    def open(self, url: str) -> Any:
        """The request that begins or resumes it."""

    @abstractmethod
    def take_frame(self, frame: Frame) -> None: ...

    @abstractmethod
    def take_body(self, status: int, body: dict[str, Any]) -> bool:
        """False if the contract has no such answer."""

    @abstractmethod
    async def cancel(self, url: str) -> None: ...

    async def listen(self, url: str, frames: float = float("inf")) -> None:
        """Use one connection, and cut it after this many frames."""
        async with self.open(url) as response:
            if response.content_type == "text/event-stream":
                while frames > 0 and not self.done and (frame := await next_frame(response)):
                    self.cursor, frames = frame.id or self.cursor, frames - 1
                    if frame.data:
                        self.take_frame(frame)
            elif response.status != 503:
                body = await response.json() if response.content_type == "application/json" else {}
                if not self.take_body(response.status, body):
                    self.evidence.found(Promise.SOUND, f"{self.job.tag} was answered {response.status}: {body}")
                    self.done = True

    def take_cancellation(self, status: int) -> None:
        if 200 <= status < 300:
            self.evidence.counts["cancellations"] += 1
        elif status != 503:
            self.evidence.found(Promise.SOUND, f"the cancellation of {self.job.tag} was answered {status}")

    def conclude(self, run_id: str, outcome: dict[str, Any]) -> None:
        self.job.run_ids.add(run_id)
        self.job.outcomes.append(outcome)
        self.done = True


class McpDelivery(Delivery):
    def __init__(self, job: Job, evidence: Evidence, streamed: bool, session: Partner) -> None:
        super().__init__(job, evidence, streamed)
        self._session = session

    def open(self, url: str) -> Any:
        if self.cursor:
            return self._partner(url).resume(self.cursor)
        tag, headers = self.job.tag, None if self.streamed else {"Accept": "application/json"}
        return self._partner(url).start(request_id=tag, token=tag, rpc_id=tag, headers=headers, **self.job.request)

    def take_frame(self, frame: Frame) -> None:
        if result := frame.json.get("result"):
            self.seen.append(Sighting(result["_meta"]["agentlog/receipt"]["seq"], frame.data))
            self.conclude(result["structuredContent"]["runId"], result)
        else:
            self.seen.append(Sighting(frame.json["params"]["progress"], frame.data))

    def take_body(self, status: int, body: dict[str, Any]) -> bool:
        content = body.get("result", {}).get("structuredContent", {})
        if "runId" in content:
            self.conclude(content["runId"], body["result"])
        elif body.get("code") in ("INVALID_MCP_SESSION", "INVALID_CURSOR"):
            self.evidence.found(Promise.KEPT, f"{self.job.tag} was answered {body['code']}")
            self.done = True
        # `spare` is unassigned now and then. The requestId stays free, and the job is sent again.
        return self.done or (self.job.request["agent"], content.get("errorCode")) == ("spare", "AGENT_NOT_AVAILABLE")

    async def cancel(self, url: str) -> None:
        self.take_cancellation(await self._partner(url).cancel(self.job.tag))

    def _partner(self, url: str) -> Partner:
        partner = Partner(self._session.http, url)
        partner.headers = self._session.headers
        return partner


class TeamDelivery(Delivery):
    def __init__(self, job: Job, evidence: Evidence, streamed: bool, http: aiohttp.ClientSession, rng: random.Random):
        super().__init__(job, evidence, streamed)
        self._http, self._run_id = http, None
        self._manner = rng.choice([{"Accept": "text/event-stream"}, {"Prefer": "respond-async"}]) if streamed else {}

    def open(self, url: str) -> Any:
        if self._run_id:
            headers = BEARER | {"Last-Event-ID": self.cursor or "0"}
            return self._http.get(f"{url}/runs/{self._run_id}/events", headers=headers)
        headers = BEARER | self._manner | {"Idempotency-Key": self.job.tag}
        return self._http.post(f"{url}/run", json=self.job.request, headers=headers)

    def take_frame(self, frame: Frame) -> None:
        event = frame.json
        self._accepted(event["run_id"])
        self.seen.append(Sighting(int(frame.id), frame.data))
        if frame.event == "run.ended":
            self.conclude(event["run_id"], event["result"])

    def take_body(self, status: int, body: dict[str, Any]) -> bool:
        if status == 202:
            self._accepted(body["run_id"])
        elif "meta" in body:
            self.conclude(body["meta"]["run_id"], body)
        return status == 202 or self.done

    async def cancel(self, url: str) -> None:
        while not self._run_id:
            await asyncio.sleep(0.01)
        async with self._http.post(f"{url}/runs/{self._run_id}/cancel", headers=BEARER) as response:
            self.take_cancellation(response.status)

    def _accepted(self, run_id: str) -> None:
        self._run_id = run_id
        self.job.run_ids.add(run_id)
