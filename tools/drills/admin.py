"""An admin who changes the catalog all through the drill, and afterwards collects what the servers have to show."""

import asyncio
import itertools
import random
from contextlib import suppress
from typing import Any

import aiohttp
import orjson

from tests.support.partner import Partner, frames
from tools.drills.api import BEARER, BROKEN, Api
from tools.drills.cluster import Cluster
from tools.drills.config import RELEASED_CALLEES, TALKERS
from tools.drills.evidence import Evidence, Outcome, Phase, Promise

ENDED = ("ok", "error")


class Admin:
    def __init__(
        self, http: aiohttp.ClientSession, cluster: Cluster, seed: int, phase: Phase, evidence: Evidence
    ) -> None:
        self._http, self._cluster, self._phase, self._evidence = http, cluster, phase, evidence
        self._rng = random.Random(f"{seed} admin")
        self._api = Api(http, cluster.urls[0])  # with the node that takes its changes for now

    async def edit(self) -> None:
        """Change prompts under the runs that are pinned to them, and take an agent away and give it back."""
        for n in itertools.count():
            revision = f"Revision {n}."
            await self._api.send("PATCH", f"/admin/v1/agents/{self._rng.choice(TALKERS)}", {"system_prompt": revision})
            self._evidence.revisions.append(revision)
            for agents in ([name for name in RELEASED_CALLEES if name != "spare"], RELEASED_CALLEES):
                await self._api.send("PATCH", "/admin/v1/companies/rival", {"agents": agents})
                await asyncio.sleep(self._rng.uniform(0, 0.2))
            if await self._is_last(n):
                return

    async def reload(self) -> None:
        """Change the config file, and signal a node until the change shows."""
        for n in itertools.count():
            revision = f"Reload {n}."
            self._cluster.config.write(is_released=False, revision=revision)
            while (await self._api.send("GET", "/admin/v1/agents/notary"))["system_prompt"] != revision:
                self._rng.choice(self._cluster.nodes).reload()
                await asyncio.sleep(0.3)
            self._evidence.revisions.append(revision)
            if await self._is_last(n):
                return

    async def revoke(self) -> None:
        """A node catches up whenever it takes a change, so in each round only one takes any."""
        for n in itertools.count():
            self._api.url = self._rng.choice(self._cluster.urls)
            await self._api.send("PATCH", "/admin/v1/apps/revocable", {"enabled": False})
            await asyncio.sleep(1)
            await asyncio.gather(*map(self._knock, self._cluster.urls))
            await self._api.send("PATCH", "/admin/v1/apps/revocable", {"enabled": True})
            if await self._is_last(n):
                return

    async def wait_for_runs(self) -> None:
        """No client waits for a fork."""
        while (await self._api.send("GET", "/runs?status=running&status=paused&limit=1"))["runs"]:
            await asyncio.sleep(0.1)

    async def list_runs(self) -> None:
        self._evidence.runs = await self._api.pages("/runs", "runs")

    async def read_trail(self) -> None:
        self._evidence.trail = orjson.dumps(await self._api.pages("/admin/v1/audit", "events")).decode()

    async def read_stream(self, run: dict[str, Any]) -> None:
        while run["status"] in ENDED and run["run_id"] not in self._evidence.streams:
            address = f"{self._rng.choice(self._cluster.urls)}/runs/{run['run_id']}/events"
            with suppress(*BROKEN):
                async with self._http.get(address, headers=BEARER) as response:
                    if response.status != 503:
                        events = [frame for frame in await frames(response) if frame.data]
                        self._evidence.streams[run["run_id"]] = [(int(frame.id), frame.event) for frame in events]
                        if events and not run["erased"]:
                            self._note_a_forks_outcome(run, events[-1].json.get("result"))

    def _note_a_forks_outcome(self, run: dict[str, Any], result: dict[str, Any] | None) -> None:
        if result and (job := self._evidence.job_in(run["prompt"])).door == "fork":
            job.outcomes.append(Outcome(result.get("code") or "COMPLETED", result.get("final"), result))

    async def _is_last(self, round: int) -> bool:
        """Rest after a round, and longer each time: every start reads all the catalog's changes."""
        await self._phase.rest(self._rng.uniform(0, 0.5 * (round + 1)))
        return self._phase.is_calm

    async def _knock(self, url: str) -> None:
        partner = Partner(self._http, url, "revocable")
        with suppress(*BROKEN):
            async with partner.post(partner.message("initialize", {"protocolVersion": "2025-11-25"})) as response:
                self._evidence.counts["knocks of a revoked app"] += 1
                if response.status not in (403, 503):
                    self._evidence.found(Promise.REVOKED, f"{url} answered a disabled app with {response.status}")
