"""The load: partners and scripts that retry, resume, cancel, authorize and hang up."""

import asyncio
import itertools
import random
from contextlib import suppress
from typing import Any

import aiohttp

from tests.hubs.support import authorize
from tests.support.partner import Partner
from tools.drills.api import BROKEN
from tools.drills.config import NEWER_CALLEES, RELEASED_CALLEES, STRATEGIES, TALKERS
from tools.drills.doors import DOORS, Delivery
from tools.drills.evidence import Evidence, Job, Phase, Promise, new_tag
from tools.drills.python_agent import SLOWLY

APPS = ("acme-server", "rival-server")
WRITERS = ("clerk", "clerk", "poster", "banker", "banker")  # these are called more often


class Clients:
    def __init__(
        self, http: aiohttp.ClientSession, urls: list[str], seed: int, phase: Phase, evidence: Evidence
    ) -> None:
        self._http, self._urls, self._seed, self._phase, self._evidence = http, urls, seed, phase, evidence
        self._numbers = itertools.count()
        self._sessions: dict[str, Partner] = {}
        self._conversations: dict[tuple[str, str], str] = {}  # the latest of each app with each agent
        self.finished: list[Job] = []  # no client is asking for these any more

    async def connect(self) -> None:
        """These sessions must last through every fault."""
        for app in APPS:
            self._sessions[app] = await Partner(self._http, self._urls[0], app).initialize()

    async def work(self) -> None:
        while not self._phase.is_calm:
            number = next(self._numbers)
            rng = random.Random(f"{self._seed} job {number}")
            job = self._job(new_tag(number, rng), rng)
            self._evidence.jobs[job.tag] = job
            async with asyncio.TaskGroup() as twins:
                for _ in range(rng.choice([1, 1, 1, 2])):
                    twins.create_task(self._see_through(job, rng))
            if job.outcomes:
                self.finished.append(job)
                if content := job.outcomes[0].body.get("structuredContent"):
                    self._conversations[job.app, job.request["agent"]] = content["conversationId"]

    async def ask_again(self, job: Job) -> None:
        """Send the request once more, and read each stream that a client was shown from where that one began."""
        rng = random.Random(job.tag)
        delivery = await self._without_cuts(job, rng)
        while delivery.links is not None:
            await self._authorize(delivery.links)
            delivery = await self._without_cuts(job, rng)
        job.afterwards[delivery.shown.start] = delivery.shown.events
        for shown in job.deliveries:
            if shown.events and shown.start not in job.afterwards and not job.is_erased:
                job.afterwards[shown.start] = (await self._without_cuts(job, rng, shown.start)).shown.events

    def _job(self, tag: str, rng: random.Random) -> Job:
        request: dict[str, Any]
        message, continues, is_released = f"Please see to {tag}.", rng.random() < 0.2, self._phase.is_released
        door = rng.choice(["mcp", "mcp", "mcp", "task", "team", "team", *([] if is_released else ["chat"])])
        if door != "team":
            agent = rng.choice([*RELEASED_CALLEES, *WRITERS, *(() if is_released else NEWER_CALLEES * 2)])
            app = APPS[0] if agent in NEWER_CALLEES else rng.choice(APPS)
            is_slow = agent == "claims" and rng.random() < 0.25
            request = {"agent": agent, "message": f"{message} {SLOWLY}" if is_slow else message}
            if door == "chat":
                request["stream"] = rng.random() < 0.7
            elif continues and (conversation := self._conversations.get((app, agent))):
                request["conversationId"] = conversation
            return Job(tag, door, app, request, is_released)
        request = {"type": "run", "prompt": message, "strategy": rng.choice(STRATEGIES), "agents": TALKERS, "rounds": 2}
        if rng.random() < 0.2:
            request |= {"strategy": "broadcast", "agents": ["ann", "poster"], "rounds": 1}
        if rng.random() < 0.1:
            request["budget"] = rng.choice([{"max_calls": 2}, {"max_tokens": 40}, {"max_seconds": 0.1}])
        if continues:
            request["session_id"] = f"session-{len(self._evidence.jobs) // 40}"
        return Job(tag, door, None, request, is_released)

    def _delivery(self, job: Job, rng: random.Random, *, streamed: bool) -> Delivery:
        return DOORS[job.door](job, self._evidence, self._sessions[job.app or APPS[0]], streamed, rng)

    async def _without_cuts(self, job: Job, rng: random.Random, cursor: str | None = None) -> Delivery:
        delivery = self._delivery(job, rng, streamed=True)
        delivery.cursor = cursor
        while not delivery.done:
            with suppress(*BROKEN):
                await delivery.listen(rng.choice(self._urls))
            await asyncio.sleep(0 if delivery.done else 0.01)
        return delivery

    async def _see_through(self, job: Job, rng: random.Random) -> None:
        delivery = self._delivery(job, rng, streamed=rng.random() < 0.8)
        job.deliveries.append(delivery.shown)
        cancelling = asyncio.create_task(self._cancel(delivery, rng)) if rng.random() < 0.08 else None
        try:
            while True:
                frames, seconds = rng.choice([1, 2, 5, 1e9, 1e9, 1e9]), rng.choice([rng.uniform(0, 0.05), 5, 5, 5])
                with suppress(TimeoutError, *BROKEN):
                    async with asyncio.timeout(seconds):
                        await delivery.listen(rng.choice(self._urls), frames)
                if delivery.done and delivery.links is None:
                    return
                await self._authorize(delivery.links or [])
                await asyncio.sleep(rng.uniform(0.01, 0.1))
                has_lost_its_cursor = delivery.cursor and rng.random() < 0.2
                if delivery.done or has_lost_its_cursor:
                    delivery = self._delivery(job, rng, streamed=True)
                    job.deliveries.append(delivery.shown)
                self._evidence.counts["resumptions" if delivery.cursor else "retries and polls"] += 1
        finally:
            if cancelling:
                cancelling.cancel()

    async def _authorize(self, links: list[str]) -> None:
        """As a person would. If it fails, the next call gives a new link."""
        for link in links:
            with suppress(*BROKEN):
                status, _ = await authorize(link)
                self._evidence.counts["authorizations"] += status == 200

    async def _cancel(self, delivery: Delivery, rng: random.Random) -> None:
        await asyncio.sleep(rng.uniform(0, 0.2))
        with suppress(*BROKEN):
            status = await delivery.cancel(rng.choice(self._urls))
            if status in (200, 202):
                self._evidence.counts["cancellations"] += 1
            elif status not in (None, 503):
                self._evidence.found(Promise.SOUND, f"the cancellation of {delivery.job.tag} was answered {status}")
