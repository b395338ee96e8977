"""Sending one job through MCP, a task, chat completions or the team API, and noting all that comes back."""

import asyncio
import random
from abc import ABC, abstractmethod
from types import SimpleNamespace
from typing import Any

import orjson

from agentlog.protocol import SERVER_INFO
from tests.clients.stateless import Stateless
from tests.support.partner import Frame, Partner, next_frame
from tools.drills.api import BEARER
from tools.drills.evidence import Evidence, Job, Outcome, Promise, Shown, Sighting

Json = dict[str, Any]
ADDED_SINCE_RELEASE = ("sideEffects", "side_effects")


class Delivery(ABC):
    """One client's view of a job, which it resumes from its cursor on whichever node it reaches."""

    def __init__(self, job: Job, evidence: Evidence, session: Partner, streamed: bool, rng: random.Random) -> None:
        self.job, self.evidence, self.session, self.streamed, self.rng = job, evidence, session, streamed, rng
        self.shown = Shown()
        self.cursor: str | None = None
        self.handle: str | None = None  # the id of its task or run, once it is known
        self.done = False
        self.links: list[str] | None = None  # it has ended for want of an authorization, which these give

    @abstractmethod
    def open(self, url: str) -> Any:
        """The request that begins or resumes it."""

    def take_frame(self, frame: Frame) -> None:
        self.evidence.found(Promise.SOUND, f"{self.job.tag} was answered with a stream")

    @abstractmethod
    def take_body(self, status: int, body: Json) -> bool:
        """False if the contract has no such answer."""

    async def cancel(self, url: str) -> int | None:
        """The answer's status, if this door can cancel."""
        return None

    async def listen(self, url: str, frames: float = float("inf")) -> None:
        """Use one connection, and cut it after this many frames."""
        async with self.open(url) as response:
            if response.content_type == "text/event-stream":
                while frames > 0 and not self.done and (frame := await next_frame(response)):
                    self.cursor, frames = frame.id or self.cursor, frames - 1
                    if frame.data:
                        self.take_frame(frame)
                    elif frame.id:
                        self.shown.start = self.shown.start or frame.id
            elif response.status != 503:
                body = await response.json() if response.content_type == "application/json" else {}
                if not self.take_body(response.status, body):
                    self.evidence.found(Promise.SOUND, f"{self.job.tag} was answered {response.status}: {body}")
                    self.done = True

    def see(self, seq: int, event: Json) -> None:
        self.shown.events.append(Sighting(seq, orjson.dumps(self._lasting(event)).decode()))

    def conclude(self, run_id: str, code: str | None, answer: str | None, body: Json) -> None:
        outcome = Outcome(code or "COMPLETED", answer, self._lasting(body))
        self.job.run_ids.add(run_id)
        if self.job.is_erased:
            self.job.after_erasure = outcome
        else:
            self.job.outcomes.append(outcome)
        self.done = True

    def take_result(self, about: Json, code: str | None, answer: str | None, body: Json) -> bool:
        """A partner's result or refusal, by any door. False if it has neither a run nor a good reason to lack one."""
        if code == "MCP_AUTHORIZATION_REQUIRED":
            needs = about["authorizationRequirements"]
            self.links, self.done = [need["authorizationUrl"] for need in needs if "authorizationUrl" in need], True
            if "runId" in about:
                self.job.run_ids.add(about["runId"])
                self.job.was_paused = True
        elif "runId" in about:
            self.conclude(about["runId"], code, answer, body)
        # `spare` is unassigned now and then. The requestId stays free, and the job is sent again.
        return self.done or (self.job.request["agent"], code) == ("spare", "AGENT_NOT_AVAILABLE")

    def take_tool_result(self, result: Json) -> bool:
        content = result.get("structuredContent", {})
        return self.take_result(content, content.get("errorCode"), content.get("answer"), result)

    async def known_handle(self) -> str:
        while not self.handle:
            await asyncio.sleep(0.01)
        return self.handle

    def _lasting(self, value: Any) -> Any:
        """Without what may rightly differ next time: grants, and the version and new fields after an upgrade."""
        if not isinstance(value, dict):
            return value
        upgraded = (SERVER_INFO, *ADDED_SINCE_RELEASE) if self.job.predates_upgrade else ()
        passing = ("authorizationRequirements", *upgraded)
        return {name: self._lasting(inner) for name, inner in value.items() if name not in passing}


class McpDelivery(Delivery):
    def open(self, url: str) -> Any:
        if self.cursor:
            return self._partner(url).resume(self.cursor)
        tag, headers = self.job.tag, None if self.streamed else {"Accept": "application/json"}
        return self._partner(url).start(request_id=tag, token=tag, rpc_id=tag, headers=headers, **self.job.request)

    def take_frame(self, frame: Frame) -> None:
        message = frame.json
        if result := message.get("result"):
            self.see(result["_meta"]["agentlog/receipt"]["seq"], message)
            self.take_tool_result(result)
        else:
            self.see(message["params"]["progress"], message)

    def take_body(self, status: int, body: Json) -> bool:
        if body.get("code") in ("INVALID_MCP_SESSION", "INVALID_CURSOR"):
            self.evidence.found(Promise.KEPT, f"{self.job.tag} was answered {body['code']}")
            self.done = True
        return self.done or self.take_tool_result(body.get("result", {}))

    async def cancel(self, url: str) -> int:
        return await self._partner(url).cancel(self.job.tag)

    def _partner(self, url: str) -> Partner:
        partner = Partner(self.session.http, url)
        partner.headers = self.session.headers
        return partner


class TaskDelivery(Delivery):
    def open(self, url: str) -> Any:
        partner = self._partner(url)
        if self.handle:
            return partner.post(partner.message("tasks/get", {"taskId": self.handle}))
        return partner.start(request_id=self.job.tag, **self.job.request)

    def take_body(self, status: int, body: Json) -> bool:
        task = body.get("result", {})
        match task.get("status"):
            case "working":
                self.handle = task["taskId"]
                self.job.run_ids.add(task["taskId"].partition(".")[0])
            case "cancelled":
                receipt = task["_meta"]["agentlog/receipt"]
                self.conclude(receipt["runId"], "EXECUTION_CANCELLED", None, receipt)
            case _:
                return self.take_tool_result(task.get("result", task))
        return True

    async def cancel(self, url: str) -> int:
        return (await self._partner(url).ask("tasks/cancel", taskId=await self.known_handle()))[0]

    def _partner(self, url: str) -> Stateless:
        return Stateless(SimpleNamespace(http=self.session.http, url=url), self.job.app, tasks=True)


class ChatDelivery(Delivery):
    """It has no cursor, so each connection begins the answer again."""

    def open(self, url: str) -> Any:
        job, self._text = self.job, ""
        messages = [{"role": "user", "content": job.request["message"]}]
        body = {"model": job.request["agent"], "messages": messages, "user": job.tag, "stream": job.request["stream"]}
        headers = {"Authorization": f"Bearer {job.app}:{job.app}-secret", "Idempotency-Key": job.tag}
        return self.session.http.post(f"{url}/v1/chat/completions", json=body, headers=headers)

    def take_frame(self, frame: Frame) -> None:
        chunk = frame.json
        if "error" not in chunk:
            self._text += chunk["choices"][0]["delta"].get("content", "")
            if about := chunk.get("agentlog"):
                self.take_result(about, None, self._text, about)
        elif chunk["error"]["code"] not in ("UNAVAILABLE", "ANSWER_RESTARTED"):  # a retry gets the whole answer
            self.take_body(200, chunk)

    def take_body(self, status: int, body: Json) -> bool:
        if error := body.get("error"):
            return self.take_result(error.get("agentlog", {}), error["code"], None, error)
        about = body.get("agentlog")
        return bool(about) and self.take_result(about, None, body["choices"][0]["message"]["content"], about)


class TeamDelivery(Delivery):
    def open(self, url: str) -> Any:
        http = self.session.http
        if self.handle:
            return http.get(f"{url}/runs/{self.handle}/events", headers=BEARER | {"Last-Event-ID": self.cursor or "0"})
        manner = self.rng.choice([{"Accept": "text/event-stream"}, {"Prefer": "respond-async"}])
        headers = BEARER | (manner if self.streamed else {}) | {"Idempotency-Key": self.job.tag}
        return http.post(f"{url}/run", json=self.job.request, headers=headers)

    def take_frame(self, frame: Frame) -> None:
        event = frame.json
        self._accepted(event["run_id"])
        self.see(int(frame.id), event)
        if frame.event == "run.ended":
            self.take_body(200, event["result"])

    def take_body(self, status: int, body: Json) -> bool:
        run_id = body.get("meta", body).get("run_id")
        if status == 202:
            self._accepted(run_id)
        elif run_id:
            self.conclude(run_id, body.get("code"), body.get("final"), body)
        return bool(run_id)

    async def cancel(self, url: str) -> int:
        address = f"{url}/runs/{await self.known_handle()}/cancel"
        async with self.session.http.post(address, headers=BEARER) as response:
            return response.status

    def _accepted(self, run_id: str) -> None:
        self.handle = run_id
        self.job.run_ids.add(run_id)


DOORS = {"mcp": McpDelivery, "task": TaskDelivery, "chat": ChatDelivery, "team": TeamDelivery}
