"""What agentlog calls out to: a model, a hub and an `http` agent, which now and then stall, fail or send rubbish."""

import asyncio
import random
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import orjson
from aiohttp import web

from tests.hubs.support import DROP, Hub, calls, text
from tests.support.model import CUT, DONE, Model, chunk, says
from tests.support.servers import offering
from tools.drills.evidence import TAG, Evidence

RECEIVED = "received the write of"
TIMEOUT = 1.5
STRATEGIES = ("broadcast", "sequential", "debate", "consensus", "relay", "supervisor")
TALKERS = ["ann", "bob", "cy"]
# Each of the last three makes one write in a run.
CALLEES = ("echo", "ann", "spare", "backed-up", *STRATEGIES, "clerk", "poster", "desk")
MISHAPS = ("stall", "error", "cut", "rubbish")
TASKS = [
    {"id": "a", "description": "Look."},
    {"id": "b", "description": "Listen."},
    {"id": "c", "description": "Weigh.", "depends_on": ["a", "b"]},
]


class World:
    def __init__(self, seed: int, evidence: Evidence) -> None:
        self._rng, self._evidence = random.Random(f"{seed} world"), evidence
        self.calm = False
        self._model, self._hub, self._target = Model(), Hub(), web.Application()
        self._model.default = self._complete
        self._hub.script = _Always(self._call_tool)
        self._target.router.add_post("/", self._post)
        forgetful: deque[object] = deque(maxlen=0)  # a long drill makes too many requests to keep
        self._model.requests = self._model.headers = self._hub.methods = self._hub.headers = forgetful

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[dict[str, Any]]:
        """Gives agentlog's config."""
        root = web.Application()
        for prefix, application in (("/model", self._model.app), ("/hub", self._hub.app), ("/target", self._target)):
            root.add_subapp(prefix, application)
        runner = web.AppRunner(root, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield self._config(f"http://127.0.0.1:{runner.addresses[0][1]}")
        finally:
            await runner.cleanup()

    def _config(self, url: str) -> dict[str, Any]:
        self._model.url = f"{url}/model/v1"

        def model(name: str, **fields: object) -> dict[str, Any]:
            return self._model.agent(name, timeout=TIMEOUT, **fields)

        tools = [{"hub": "pos", "name": "look", "risk": "read"}, {"hub": "pos", "name": "refund"}]
        config = offering(
            *map(model, [*TALKERS, "spare"]),
            model("clerk", skills=["desk"]),
            {"name": "echo", "kind": "echo"},
            {"name": "poster", "kind": "http", "url": f"{url}/target/", "timeout": TIMEOUT},
            {"name": "backed-up", "kind": "fallback", "backends": [model("first", retries=0), model("second")]},
            teams=[
                *({"name": name, "strategy": name, "agents": list(TALKERS), "rounds": 2} for name in STRATEGIES),
                {"name": "desk", "strategy": "broadcast", "agents": ["ann", "clerk", "bob"]},
            ],
            hubs=[{"id": "pos", "url": f"{url}/hub/mcp", "timeout": TIMEOUT}],
            skills=[{"id": "desk", "published": True, "tools": tools}],
        )
        config["apps"].append({"id": "revocable", "company": "acme", "secret": "revocable-secret"})
        return config

    def _mishap(self, chance: float) -> str | None:
        if self.calm or self._rng.random() >= chance:
            return None
        self._evidence.counts["model and hub mishaps"] += 1
        return self._rng.choice(MISHAPS)

    def _complete(self, body: dict[str, Any]) -> object:
        messages, pause = body["messages"], self._rng.choice([0, 0, 0.02, 0.12])
        match self._mishap(0.06):
            case "stall":
                return ["Well", 2 * TIMEOUT]
            case "error":
                return web.Response(status=self._rng.choice([400, 429, 500, 503]), text="no")
            case "cut":
                return ["Half", pause, CUT]
            case "rubbish":
                return [self._rng.choice([b"\xff\x00<html>", b"data: {]\n\n", b"data: [7]\n\n", {"choices": 1}]), DONE]
        if messages[-1]["role"] == "tool":
            return says(" ".join(message["content"] for message in messages[-2:]))
        if body.get("tools"):
            order = {"order": TAG.findall(messages[-1]["content"])[0]}
            return calls(("look", order), ("refund", order))
        if "Reply with JSON only" in messages[-1]["content"]:
            return says(orjson.dumps({"tasks": TASKS}).decode())
        if "vote: <name>" in messages[-1]["content"]:
            return says(self._rng.choice(TALKERS))
        # No two of these replies are the same, so that a step which is run again shows.
        return [chunk("One thought,\n"), pause, *says(f"and thought {self._rng.getrandbits(32)}.")]

    async def _call_tool(self, params: dict[str, Any]) -> object:
        reply = await self._act(params["arguments"]["order"], writes=params["name"] == "refund")
        return text(reply) if isinstance(reply, str) else reply

    async def _post(self, request: web.Request) -> web.Response:
        reply = await self._act(TAG.findall((await request.json())["message"])[-1], writes=True)
        if reply is DROP:
            request.transport.close()
        return reply if isinstance(reply, web.Response) else web.Response(text=str(reply))

    async def _act(self, tag: str, *, writes: bool) -> object:
        mishap = self._mishap(0.15)
        self._evidence.writes[tag] += writes
        if writes and mishap in ("stall", "cut"):
            self._evidence.unanswered_writes.add(tag)
        await asyncio.sleep(TIMEOUT * 2 if mishap == "stall" else self._rng.choice([0, 0.02, 0.1]))
        if mishap in ("stall", "cut"):
            return DROP
        if mishap:
            return web.Response(
                status=500 if mishap == "error" else 200, body=b"\xff{]", content_type="application/json"
            )
        return f"{RECEIVED} {tag}." if writes else "looked"


class _Always:
    """A script that never runs out."""

    def __init__(self, reply: object) -> None:
        self._reply = reply

    def pop(self, index: int) -> object:
        return self._reply
