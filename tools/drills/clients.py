"""The load: partners and scripts that retry, resume, cancel and hang up."""

import asyncio
import random
from contextlib import suppress
from typing import Any

import aiohttp

from tests.support.partner import Partner
from tools.drills.doors import BROKEN, Delivery, McpDelivery, TeamDelivery
from tools.drills.evidence import Evidence, Job
from tools.drills.world import CALLEES, STRATEGIES, TALKERS

APPS = ("acme-server", "rival-server")


class Clients:
    def __init__(self, http: aiohttp.ClientSession, urls: list[str], seed: int, evidence: Evidence) -> None:
        self._http, self._urls, self._seed, self._evidence = http, urls, seed, evidence
        self._sessions: dict[str, Partner] = {}
        self._conversations: dict[tuple[str, str], str] = {}  # the latest of each app with each agent
        self.calm = False

    async def connect(self) -> None:
        """These sessions must last through every fault."""
        for app in APPS:
            self._sessions[app] = await Partner(self._http, self._urls[0], app).initialize()

    async def work(self) -> None:
        while not self.calm:
            tag = f"job-{len(self._evidence.jobs)}"
            rng = random.Random(f"{self._seed} {tag}")
            self._evidence.jobs.append(job := self._job(tag, rng))
            async with asyncio.TaskGroup() as twins:
                for _ in range(rng.choice([1, 1, 1, 2])):
                    twins.create_task(self._see_through(job, rng))
            if job.app and job.outcomes:
                conversation = job.outcomes[0]["structuredContent"]["conversationId"]
                self._conversations[job.app, job.request["agent"]] = conversation

    async def ask_again(self, job: Job) -> None:
        rng = random.Random(job.tag)
        delivery = self._delivery(job, rng, streamed=True)
        while not delivery.done:
            with suppress(*BROKEN):
                await delivery.listen(rng.choice(self._urls))
            await asyncio.sleep(0 if delivery.done else 0.01)
        job.afterwards = delivery.seen

    def _job(self, tag: str, rng: random.Random) -> Job:
        request: dict[str, Any]
        message, continues = f"Please see to {tag}.", rng.random() < 0.2
        if rng.random() < 0.6:
            app, agent = rng.choice(APPS), rng.choice([*CALLEES, "clerk", "clerk", "poster"])
            request = {"agent": agent, "message": message}
            if continues and (conversation := self._conversations.get((app, agent))):
                request["conversationId"] = conversation
            return Job(tag, app, request)
        request = {"type": "run", "prompt": message, "strategy": rng.choice(STRATEGIES), "agents": TALKERS, "rounds": 2}
        if rng.random() < 0.2:
            request |= {"strategy": "broadcast", "agents": ["ann", "poster"], "rounds": 1}
        if rng.random() < 0.1:
            request["budget"] = rng.choice([{"max_calls": 2}, {"max_tokens": 40}, {"max_seconds": 0.1}])
        if continues:
            request["session_id"] = f"session-{len(self._evidence.jobs) // 40}"
        return Job(tag, None, request)

    def _delivery(self, job: Job, rng: random.Random, *, streamed: bool) -> Delivery:
        if job.app:
            return McpDelivery(job, self._evidence, streamed, self._sessions[job.app])
        return TeamDelivery(job, self._evidence, streamed, self._http, rng)

    async def _see_through(self, job: Job, rng: random.Random) -> None:
        counts, delivery = self._evidence.counts, self._delivery(job, rng, streamed=rng.random() < 0.8)
        job.deliveries.append(delivery.seen)
        cancelling = asyncio.create_task(self._cancel(delivery, rng)) if rng.random() < 0.08 else None
        try:
            while not delivery.done:
                frames, seconds = rng.choice([1, 2, 5, 1e9, 1e9, 1e9]), rng.choice([rng.uniform(0, 0.05), 5, 5, 5])
                with suppress(TimeoutError, *BROKEN):
                    async with asyncio.timeout(seconds):
                        await delivery.listen(rng.choice(self._urls), frames)
                if not delivery.done:
                    await asyncio.sleep(rng.uniform(0.01, 0.1))
                    if delivery.cursor and rng.random() < 0.2:  # it has lost its cursor, and sends the request again
                        delivery = self._delivery(job, rng, streamed=True)
                        job.deliveries.append(delivery.seen)
                    counts["resumptions" if delivery.cursor else "retries"] += 1
        finally:
            if cancelling:
                cancelling.cancel()

    async def _cancel(self, delivery: Delivery, rng: random.Random) -> None:
        await asyncio.sleep(rng.uniform(0, 0.2))
        with suppress(*BROKEN):
            await delivery.cancel(rng.choice(self._urls))
