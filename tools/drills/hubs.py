"""All that takes the drill's writes: two hubs, and plain HTTP tools. They note each write, and often misbehave."""

import asyncio
import json
import random
from collections import deque
from typing import Any

from aiohttp import web

from tests.hubs.support import DROP, Hub, text
from tools.drills.config import TIMEOUT
from tools.drills.evidence import TAG, Evidence, Phase, Promise, Write

FAILURE_CHANCE, ODDITY_CHANCE = 0.1, 0.2
SCHEMA = {"type": "object", "properties": {"order": {"type": "string", "nullable": True}}}  # `{}` fits it


def receipt(tool: str, tag: str) -> str:
    return f"{tool} was done for {tag}."


class Hubs:
    def __init__(self, seed: int, phase: Phase, evidence: Evidence) -> None:
        self._rng, self._phase, self._evidence = random.Random(f"{seed} hubs"), phase, evidence
        self.pos, self.bank = self._hub("look", "refund", "reserve"), self._hub("transfer")
        self.tools = web.Application()  # for the `http` agent, the python agent and the hub's program
        self.tools.router.add_post("/{tool}", self._post)
        self._reserved: set[str] = set()  # idempotency keys

    def _hub(self, *tools: str) -> Hub:
        hub = Hub()
        hub.tools = {name: {"inputSchema": SCHEMA} for name in tools}
        hub.script = _Always(lambda params: self._call(hub, params))
        hub.methods = hub.headers = hub.calls = hub.metas = deque(maxlen=0)  # a long drill makes too many to keep
        return hub

    async def _call(self, hub: Hub, params: dict[str, Any]) -> object:
        tool, is_odd = params["name"], not self._phase.is_released and self._rng.random() < ODDITY_CHANCE
        self._evidence.counts["oddities of the hubs"] += is_odd
        if is_odd and self._rng.random() < 0.2:
            return web.Response(status=429, headers={"Retry-After": "1"})  # nothing has run
        if tool == "reserve":  # it is `retry_safe`, so it takes each key once
            key = params["_meta"]["agentlog/idempotencyKey"]
            if key in self._reserved:
                return text(receipt(tool, params["arguments"]["order"]))
            self._reserved.add(key)
        reply = await self._act(tool, params["arguments"])
        if not isinstance(reply, str):
            return reply
        return self._odd_result(hub, reply) if is_odd else text(reply)

    def _odd_result(self, hub: Hub, words: str) -> object:
        """The hub also forgets its sessions, rewords a schema and lists a broken tool that no skill uses."""
        hub.sessions.clear()
        order = SCHEMA["properties"]["order"] | {"description": f"One of {self._rng.randrange(100)} orders."}
        hub.tools = {name: {"inputSchema": SCHEMA | {"properties": {"order": order}}} for name in hub.tools}
        hub.tools["unused"] = {"inputSchema": {}}
        image = {"type": "image", "mimeType": "image/png", "data": "AAAA" * 1000}
        return self._rng.choice(
            [
                text("Done.", structuredContent={"receipt": words}),
                text(f"{words} \ud83d"),
                {"content": [*text(words)["content"], image]},
            ]
        )

    async def _post(self, request: web.Request) -> web.Response:
        arguments = json.loads(await request.read())
        if "message" in arguments:  # to the `http` agent
            arguments = {"order": TAG.findall(arguments["message"])[-1]}
        reply = await self._act(request.match_info["tool"], arguments)
        if reply is DROP:
            request.transport.close()
        return reply if isinstance(reply, web.Response) else web.Response(text=str(reply))

    async def _act(self, tool: str, arguments: dict[str, Any]) -> object:
        """A receipt, a `web.Response` or DROP."""
        rng, write = self._rng, Write(tool, arguments)
        if not (job := self._evidence.jobs.get(arguments.get("order"))):
            self._evidence.found(Promise.ASKED, f"{tool} arrived with {arguments}")
            return "There is no such order."
        fails = not self._phase.is_calm and rng.random() < FAILURE_CHANCE
        failure = rng.choice(["stall", "cut", "error", "rubbish"]) if fails else None
        self._evidence.counts["failures of the hubs"] += fails
        if tool != "look":
            job.writes.append(write)
            job.unapproved += [] if arguments in job.approved else [write]
            job.has_unanswered_write |= failure in ("stall", "cut") and tool != "reserve"
        await asyncio.sleep(3 * TIMEOUT if failure == "stall" else rng.choice([0, 0.02, 0.1]))
        if failure in ("stall", "cut"):
            return DROP
        if failure:
            job.replies.add("\ufffd{]")  # an `http` agent may answer anything
            return web.Response(
                status=500 if failure == "error" else 200, body=b"\xff{]", content_type="application/json"
            )
        job.replies.add(receipt(tool, job.tag))
        return receipt(tool, job.tag)


class _Always:
    """A script that never runs out."""

    def __init__(self, reply: object) -> None:
        self._reply = reply

    def pop(self, index: int) -> object:
        return self._reply
