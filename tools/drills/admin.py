"""An admin who changes the catalog all through the drill, and afterwards collects what the servers have to show."""

import asyncio
import itertools
import random
from contextlib import suppress
from typing import Any

import aiohttp
import orjson

from tests.support.partner import Partner, frames
from tools.drills.doors import BEARER, BROKEN
from tools.drills.evidence import Evidence, Promise
from tools.drills.world import CALLEES, TALKERS


class Admin:
    def __init__(self, http: aiohttp.ClientSession, urls: list[str], seed: int, evidence: Evidence) -> None:
        self._http, self._urls, self._evidence = http, urls, evidence
        self._rng = random.Random(f"{seed} admin")
        self._url = urls[0]  # the node that takes its changes for now
        self.calm = False

    async def edit(self) -> None:
        """Change prompts under the runs that are pinned to them, and take an agent away and give it back."""
        for n in itertools.count():
            revision = f"Revision {n}."
            await self._send("PATCH", f"/admin/v1/agents/{self._rng.choice(TALKERS)}", {"system_prompt": revision})
            self._evidence.revisions.append(revision)
            for agents in ([name for name in CALLEES if name != "spare"], CALLEES):
                await self._send("PATCH", "/admin/v1/companies/acme", {"agents": agents})
                await asyncio.sleep(self._rng.uniform(0, 0.2))
            if self.calm:
                return

    async def revoke(self) -> None:
        """A node catches up whenever it takes a change, so in each round only one takes any."""
        while not self.calm:
            self._url = self._rng.choice(self._urls)
            await self._send("PATCH", "/admin/v1/apps/revocable", {"enabled": False})
            await asyncio.sleep(1)
            await asyncio.gather(*map(self._knock, self._urls))
            await self._send("PATCH", "/admin/v1/apps/revocable", {"enabled": True})
            await asyncio.sleep(self._rng.uniform(0, 0.5))

    async def list_runs(self) -> None:
        self._evidence.runs = await self._pages("/runs", "runs")

    async def read_trail(self) -> None:
        self._evidence.trail = orjson.dumps(await self._pages("/admin/v1/audit", "events")).decode()

    async def read_stream(self, run: dict[str, Any]) -> None:
        while run["status"] in ("ok", "error") and run["run_id"] not in self._evidence.streams:
            address = f"{self._rng.choice(self._urls)}/runs/{run['run_id']}/events"
            with suppress(*BROKEN):
                async with self._http.get(address, headers=BEARER) as response:
                    if response.status != 503:
                        events = [(int(frame.id), frame.event) for frame in await frames(response) if frame.data]
                        self._evidence.streams[run["run_id"]] = events

    async def _knock(self, url: str) -> None:
        partner = Partner(self._http, url, "revocable")
        with suppress(*BROKEN):
            async with partner.post(partner.message("initialize", {"protocolVersion": "2025-11-25"})) as response:
                self._evidence.counts["knocks of a revoked app"] += 1
                if response.status not in (403, 503):
                    self._evidence.found(Promise.REVOKED, f"{url} answered a disabled app with {response.status}")

    async def _pages(self, path: str, name: str) -> list[dict[str, Any]]:
        page = await self._send("GET", f"{path}?limit=500")
        found = page[name]
        while page["next"]:
            page = await self._send("GET", f"{path}?limit=500&cursor={page['next']}")
            found += page[name]
        return found

    async def _send(self, method: str, path: str, body: object = None) -> Any:
        """Until it is acknowledged. It has no timeout, so no change that it gave up on can land later."""
        while True:
            with suppress(*BROKEN):
                async with self._http.request(method, self._url + path, json=body, headers=BEARER) as response:
                    if response.ok:
                        return await response.json()
                    if response.status != 503:
                        raise RuntimeError(f"{method} {path} was answered {response.status}: {await response.text()}")
            await asyncio.sleep(0.05)
