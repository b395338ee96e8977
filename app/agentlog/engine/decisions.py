"""Putting a person's decision into the run's own stream. The stream has one order, so the first decision wins."""

import asyncio
from contextlib import suppress

from agentlog import limits
from agentlog.engine.driver import Driver
from agentlog.engine.records import load_record
from agentlog.errors import NotDecided, Refused, Unavailable
from agentlog.log.appender import Conflict
from agentlog.log.event import now
from agentlog.log.events import Nothing
from agentlog.log.events.decisions import (
    APPROVAL_DECIDED,
    DECISION_RELAYED,
    OUTCOME_REVIEWED,
    RELAY_ANNOUNCED,
    RELAYS,
    Decision,
    Grounds,
    Relay,
    Review,
    Ruling,
    relay_stream,
)
from agentlog.log.store import Store
from agentlog.projections.record import Attempt, Record


class Decisions:
    """Its methods raise `NotDecided`, and return the run's record with what they added."""

    def __init__(self, store: Store, driver: Driver) -> None:
        self._store, self._driver = store, driver

    async def decide(self, run_id: str, request: int, ruling: Ruling, actor: str, reason: str) -> Record:
        while True:
            record = await self._load(run_id)
            if journal := self._driver.journals.get(run_id):
                if _is_requested(record, request) and not _is_requested(journal.record, request):
                    raise Unavailable  # another node has taken the run over, and this one has yet to notice
                record = journal.record
            attempt = _undecided(record, request, actor)
            decision = Decision(step=attempt.started.envelope["step"], request=request, decision=ruling, actor=actor)
            grounds = Grounds(reason=reason, digest=attempt.started.payload["digest"])
            if await self._append(record, decision, grounds):
                return record
            record = await self._load(run_id)
            _undecided(record, request, actor)
            is_driven_elsewhere = record.status == "running" and run_id not in self._driver.journals
            if is_driven_elsewhere and await self._relay(record, decision, grounds):
                return record

    async def expire(self, record: Record) -> None:
        """Refuse the approvals of a paused run whose time is up. Raises `Conflict`."""
        appender = self._store.appender(record.id, record.last)
        for terms in (requested.envelope for requested in record.open_approvals):
            if terms["until"] <= now():
                expiry = Decision(step=terms["step"], request=terms["request"], decision="expired", wakes=True)
                record.add(appender.append(APPROVAL_DECIDED, expiry, Grounds(reason="")))
        await appender.durable()

    async def review(self, run_id: str, doubt: int, happened: bool, actor: str, reason: str) -> Record:
        """Record whether a write with an unknown outcome took effect. The run's result stays as it is."""
        while True:
            record = await self._load(run_id)
            if doubt not in record.doubts:
                raise NotDecided(404, "unknown outcome not found")
            if record.erased:
                raise NotDecided(409, "the run has been erased")
            if earlier := record.reviews.get(doubt):
                raise NotDecided(409, f"it has been reviewed already, by {earlier.envelope['actor']}")
            review, grounds = Review(doubt=doubt, happened=happened, actor=actor), Grounds(reason=reason)
            if attempt := record.doubts[doubt]:
                review["step"], grounds["digest"] = attempt.started.envelope["step"], attempt.started.payload["digest"]
            appender = self._store.appender(run_id, record.last)
            record.add(appender.append(OUTCOME_REVIEWED, review, grounds))
            with suppress(Conflict):
                await appender.durable()
                return record

    async def hear_relays(self) -> None:
        """Take the decisions that other nodes were given for runs that this one is driving."""
        last = await self._store.last(RELAYS)
        async for announcement in self._store.follow(RELAYS, last.seq if last else 0):
            run_id, seq = announcement.envelope["run"], announcement.envelope["seq"]
            if run_id not in self._driver.journals:
                continue
            with suppress(NotDecided, Unavailable):  # the other node sees that in the run's stream, or times out
                (relayed,) = await self._store.read(relay_stream(run_id), seq - 1, 1)
                if journal := self._driver.journals.get(run_id):
                    _undecided(journal.record, relayed.envelope["request"], relayed.envelope["actor"])
                    await self._append(journal.record, relayed.envelope | {"relayed": seq}, relayed.payload)

    async def _load(self, run_id: str) -> Record:
        if not (record := await load_record(self._store, run_id)):
            raise NotDecided(404, "run not found")
        return record

    async def _append(self, record: Record, decision: Decision, grounds: Grounds) -> bool:
        """False if the stream has gone on, or is another node's."""
        journal = self._driver.journals.get(record.id)
        appender = journal.appender if journal else self._store.appender(record.id, record.last)
        if record.paused and not record.needs_caller:
            decision = decision | {"wakes": True}
        try:
            record.add(appender.append(APPROVAL_DECIDED, decision, grounds))
            await appender.durable()
        except Unavailable:
            raise
        except (Conflict, Refused):  # the latter if it shared a commit with a resumption that had no quota
            return False
        return True

    async def _relay(self, record: Record, decision: Decision, grounds: Grounds) -> bool:
        """True once the run has this very decision. False if it has another, or has paused or changed hands."""
        store, seen = self._store, len(record.marks)
        relayed = await store.record(relay_stream(record.id), DECISION_RELAYED, decision, grounds)
        await store.record(RELAYS, RELAY_ANNOUNCED, Relay(run=record.id, seq=relayed.seq), Nothing())
        attempt = record.approval(decision["request"])
        assert attempt
        try:
            async with asyncio.timeout(limits.RELAY_SECONDS):
                while not attempt.decided and all(map(APPROVAL_DECIDED.matches, record.marks[seen:])):
                    for event in await store.next(record.id, record.last.seq):
                        record.add(event)
        except TimeoutError:
            raise Unavailable from None
        return attempt.decided is not None and attempt.decided.envelope.get("relayed") == relayed.seq


def _is_requested(record: Record, request: int) -> bool:
    attempt = record.approval(request)
    return bool(attempt and attempt.requested)


def _undecided(record: Record, request: int, actor: str) -> Attempt:
    """The approval, if this person may decide it now."""
    attempt = record.approval(request)
    if not (attempt and attempt.requested):
        raise NotDecided(404, "approval not found")
    if actor == record.origin.starter:
        raise NotDecided(403, "you started this run, so someone else must decide")
    if decided := attempt.decided:
        by = f" by {decided.envelope['actor']}" if "actor" in decided.envelope else ""
        raise NotDecided(409, f"it is no longer waiting: {decided.envelope['decision']}{by}")
    if record.stopped or attempt.requested.envelope["until"] <= now():
        raise NotDecided(409, f"it is no longer waiting: {'withdrawn' if record.stopped else 'expired'}")
    return attempt
