"""A person who approves most of what waits, rejects some, and lets a little expire."""

import asyncio
import random
from typing import Any

import aiohttp

from tools.drills.api import Api
from tools.drills.config import APPROVER_TOKEN
from tools.drills.evidence import Evidence, Promise


class Approver:
    def __init__(self, http: aiohttp.ClientSession, urls: list[str], seed: int, evidence: Evidence) -> None:
        self._apis = [Api(http, url, APPROVER_TOKEN) for url in urls]
        self._rng, self._evidence = random.Random(f"{seed} approver"), evidence
        self._choices: dict[str, str | None] = {}  # by approval, so that no mind is changed after a lost answer
        self._acknowledged: set[str] = set()

    async def work(self) -> None:
        while True:
            waiting = await self._rng.choice(self._apis).pages("/admin/v1/approvals", "approvals")
            await asyncio.gather(*map(self._decide, waiting))
            await asyncio.sleep(0.1)

    async def _decide(self, approval: dict[str, Any]) -> None:
        if "altered" in approval:
            self._evidence.found(Promise.VERIFIES, f"run {approval['run_id']} waits: {approval['altered']}")
            return
        approval_id, job = approval["id"], self._evidence.job_in(str(approval["arguments"]))
        if approval_id in self._acknowledged:
            self._evidence.found(Promise.KEPT, f"approval {approval_id} was decided, and is waiting again")
        choice = self._choices.setdefault(approval_id, self._rng.choices(["approve", "reject", None], [14, 5, 1])[0])
        if not choice:
            return
        is_the_jobs_own = bool(approval["forked_from"]) == (job.door == "fork")  # other forks keep their parent's tag
        if choice == "approve" and is_the_jobs_own:  # noted first, since the write may beat the answer
            job.approved.append(approval["arguments"].get("details", approval["arguments"]))
        decision = {"decision": choice, "reason": f"I have looked into {job.tag}."}
        if await self._rng.choice(self._apis).send("POST", f"/admin/v1/approvals/{approval_id}", decision, may_get=409):
            self._acknowledged.add(approval_id)
            self._evidence.counts["approvals" if choice == "approve" else "rejections"] += 1
