"""An operator who forks finished runs, and erases some."""

import asyncio
import random
from contextlib import suppress
from functools import partial

import aiohttp

from tools.drills.api import BROKEN, Api
from tools.drills.cluster import Cluster
from tools.drills.evidence import Evidence, Job, Phase, Promise, new_tag

FORKED = "This is a fork."
WRITERS = ("clerk", "notary", "claims", "poster")  # each answers alone, so a new message changes all that follows


class Archivist:
    """No fork begins during an erasure, which would then rightly leave the fork's text for later."""

    def __init__(
        self, http: aiohttp.ClientSession, cluster: Cluster, seed: int, phase: Phase, evidence: Evidence
    ) -> None:
        self._apis = [Api(http, url) for url in cluster.urls]
        self._cluster, self._phase, self._evidence = cluster, phase, evidence
        self._rng = random.Random(f"{seed} archivist")

    async def work(self, finished: list[Job]) -> None:
        """Each round forks some runs, with writes and without, and then erases one of those and another at once."""
        while True:
            while not finished:
                await asyncio.sleep(0.1)
            jobs = self._rng.choices(finished[-200:], k=4)
            writers = [job for job in finished[-200:] if job.request.get("agent") in WRITERS]
            parents = [*filter(writers.__contains__, jobs), *self._rng.sample(writers, min(10, len(writers)))]
            await asyncio.gather(*map(self._fork_with_writes, parents))
            for job in jobs[:3]:
                await self._fork(job)
            await self._phase.rest(self._rng.choice([0, 0.3]))
            self._phase.is_erasing = True
            await asyncio.gather(*map(self._erase, set(jobs[2:])))
            self._phase.is_erasing = False
            finished[:] = [job for job in finished if not job.is_erased]
            await self._phase.rest(self._rng.uniform(0, 1))
            if self._phase.is_calm:
                return

    async def _fork(self, job: Job) -> None:
        """A fork has its parent's tag and no `allow_writes`, so a write that it repeats counts as a second arrival.

        Runs of `banker` are not forked: its hub may pause a fork for an authorization, which no client would give.
        """
        api, run_id = self._rng.choice(self._apis), min(job.run_ids)
        spans = (await api.send("GET", f"/runs/{run_id}"))["span_list"]
        steps = [span["step"] for span in spans if span["kind"] == "openai"]
        if steps and job.request.get("agent") != "banker":
            changes = {"at": self._rng.choice(steps), "prompt": f"Please see to {job.tag}. {FORKED}"}
            self._evidence.forks.add((await api.send("POST", f"/admin/v1/runs/{run_id}/forks", changes))["run_id"])

    async def _fork_with_writes(self, parent: Job) -> None:
        """It is a job with a tag of its own, so its writes and its answer are checked like any request's.

        It is asked for only once: asking again would start a second fork, which would rightly write too.
        """
        api, run_id = self._rng.choice(self._apis), min(parent.run_ids)
        spans = (await api.send("GET", f"/runs/{run_id}"))["span_list"]
        if first := next((span["step"] for span in spans if span["kind"] in ("openai", "http")), None):
            job = Job(new_tag(len(self._evidence.jobs), self._rng), "fork", parent.app, {})
            self._evidence.jobs[job.tag] = job
            parent.forks.append(job)
            changes = {"at": first, "prompt": f"Please see to {job.tag}.", "allow_writes": True}
            with suppress(*BROKEN):
                job.run_ids.add((await api.send_once("POST", f"/admin/v1/runs/{run_id}/forks", changes))["run_id"])

    async def _erase(self, job: Job) -> None:
        """The files are searched at once, since a later erasure would clear up after this one."""
        for each in (job, *job.forks):
            each.is_erased = True
        scope = {"subject": job.tag} if job.door == "chat" else {"run": min(job.run_ids)}
        erase = partial(self._rng.choice(self._apis).send, "POST", "/admin/v1/erasures", scope, may_get=400)
        if not (erased := await erase()):  # an unfinished turn remembers it
            for each in (job, *job.forks):
                each.is_erased = False
            return
        while job.run_ids.intersection(erased["unfinished"]):  # that turn began during the erasure
            await asyncio.sleep(0.1)
            erased = await erase() or erased
        self._evidence.counts["erasures"] += 1
        if not erased["unfinished"]:  # a fork is erased only when it ends
            for name, content in self._cluster.files():
                for each in (job, *job.forks):
                    if each.mark.encode() in content:
                        self._evidence.found(Promise.ERASED, f"{name} held {each.tag} when its erasure was answered")
