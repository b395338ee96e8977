"""A client of the team API."""

from dataclasses import dataclass
from typing import Any

import orjson
from aiohttp import web

from tests.support.servers import QUICK


@dataclass
class Answer:
    status: int
    body: Any
    headers: Any


def team(*agents, **sections):
    return {"server": QUICK, "agents": list(agents), **sections}


def saying(name, text, **fields):
    return {"name": name, "message_template": text, **fields}


def refusing(body):
    return web.Response(status=400, text="no")


def by_model(model, **replies):
    """Each agent of the stub gives its own reply, or its own function of the message."""

    def reply(body):
        given = replies[body["model"]]
        return given(body["messages"][-1]["content"]) if callable(given) else given

    model.default = reply


def asked(model, name):
    """The messages that this agent was given."""
    return [request["messages"][-1]["content"] for request in model.requests if request["model"] == name]


class Api:
    def __init__(self, server, token=None):
        self.server, self._headers = server, {"Authorization": f"Bearer {token}"} if token else {}

    def open(self, method, path, body=None, headers=None, **options):
        headers = self._headers | (headers or {})
        return self.server.http.request(method, self.server.url + path, json=body, headers=headers, **options)

    async def send(self, method, path, body=None, headers=None, **options):
        async with self.open(method, path, body, headers, **options) as response:
            data = await response.read()
            if response.content_type == "application/json":
                assert response.headers["Content-Type"] == "application/json; charset=utf-8"
                data = orjson.loads(data)
            return Answer(response.status, data, response.headers)

    async def get(self, path):
        answer = await self.send("GET", path)
        assert answer.status == 200, answer.body
        return answer.body

    async def attempt(self, prompt="hi", headers=None, **options):
        return await self.send("POST", "/run", {"type": "run", "prompt": prompt, **options}, headers)

    async def run(self, prompt="hi", **options):
        answer = await self.attempt(prompt, **options)
        assert answer.status == 200, answer.body
        return answer.body

    async def start(self, prompt="hi", **options):
        answer = await self.attempt(prompt, {"Prefer": "respond-async"}, **options)
        assert answer.status == 202, answer.body
        return answer.body["run_id"]

    async def result(self, run_id):
        """Once the run has ended."""
        await self.get(f"/runs/{run_id}/events")
        return await self.send("GET", f"/runs/{run_id}/result")

    async def register(self, *agents, **options):
        return await self.send("POST", "/register", {"type": "register", "agents": list(agents), **options})

    async def names(self, query=""):
        return [agent["name"] for agent in (await self.get(f"/agents{query}"))["agents"]]
