"""Requests of an operator, and what their answers mean."""

import asyncio
from contextlib import suppress
from typing import Any

import aiohttp

TOKEN = "the-token-of-the-drills-admin"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
BROKEN = (aiohttp.ClientError, ConnectionError)  # the node is gone, or cut the connection


class Halt(Exception):
    """The servers did something after which the drill, or a part of its load, cannot go on."""


class Api:
    def __init__(self, http: aiohttp.ClientSession, url: str, token: str = TOKEN) -> None:
        self.http, self.url, self._headers = http, url, {"Authorization": f"Bearer {token}"}

    async def send(self, method: str, path: str, body: object = None, *, may_get: int | None = None) -> Any:
        """None if the status is `may_get`. It has no timeout, so no change that it gave up on can land later."""
        while True:
            with suppress(*BROKEN):
                return await self.send_once(method, path, body, may_get=may_get)
            await asyncio.sleep(0.05)

    async def send_once(self, method: str, path: str, body: object = None, *, may_get: int | None = None) -> Any:
        """Raises one of `BROKEN` if it is not acknowledged."""
        async with self.http.request(method, self.url + path, json=body, headers=self._headers) as response:
            if response.ok:
                return await response.json()
            if response.status == may_get:
                return None
            if response.status == 503:
                raise ConnectionError
            raise Halt(f"{method} {path} was answered {response.status}: {await response.text()}")

    async def pages(self, path: str, name: str) -> list[dict[str, Any]]:
        page = await self.send("GET", f"{path}?limit=500")
        found = page[name]
        while page["next"]:
            page = await self.send("GET", f"{path}?limit=500&cursor={page['next']}")
            found += page[name]
        return found
