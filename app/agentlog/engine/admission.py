"""Admission: one request becomes one run, however often and wherever it arrives.

A run's id is a keyed digest of its owner and requestId. So appending its first event claims the idempotency key,
and the store claims the quota in the same commit.
"""

import asyncio
import os
from collections.abc import Callable
from time import monotonic
from typing import cast
from weakref import WeakValueDictionary

from msgspec import Struct

from agentlog import limits
from agentlog.catalog.catalog import Catalog
from agentlog.catalog.entries import Budget
from agentlog.catalog.setup import Setup
from agentlog.engine.driver import Driver
from agentlog.engine.live import LiveJournal, Permission
from agentlog.engine.permissions import Permissions
from agentlog.engine.records import complete_record
from agentlog.engine.setups import store_setup
from agentlog.errors import Code, Refused, Unavailable
from agentlog.log.appender import Appender, Conflict
from agentlog.log.event import DAY, AnyEvent, now
from agentlog.log.events import Json, Nothing, OfRun
from agentlog.log.events.runs import DELIVERY_OPENED, RUN_ACCEPTED, RUN_RESUMED, Admission, RunInput, Turn
from agentlog.log.keys import Keys
from agentlog.log.origin import Origin
from agentlog.log.runs import last_turn, unfinished_turns
from agentlog.log.store import Store
from agentlog.log.subjects import settle_about
from agentlog.projections.record import Record
from agentlog.tracing import caller_trace

MakeJournal = Callable[[Record, Appender, Budget, Permission], LiveJournal]


class Submission(Struct, kw_only=True):
    origin: Origin
    message: str
    setup: Setup
    request_id: str | None = None
    input: str = ""  # all that a retry must repeat, normalised
    conversation: str | None = None  # to continue; without a `session` it must be this owner's, with this agent
    follows: int | None = None  # continue it only if this turn has its last answer, given or under way
    call: str | None = None
    fingerprint: str | None = None  # see `log.chats`
    session: tuple[str, str] | None = None  # a team-API session's stream and id
    subject: str | None = None  # whom it is about, as `checked_subject` gives it; a later turn inherits it without
    labels: dict[str, str] | None = None
    inherits: AnyEvent | None = None  # the start of a fork's parent, whose subject and labels it takes
    turns: list[Turn] | None = None  # a fork's copy of what its parent remembered, or a history that was given
    fork: Json | None = None  # what a fork needs in order to go on after a wait
    original: Json | None = None  # see `RunInput`
    journal: MakeJournal = LiveJournal


class Admitted(Struct):
    events: list[AnyEvent]  # the run's first committed events; follow it from the last of them
    fresh: bool = True  # False for a retry
    start: int = 0  # a new delivery shows what comes after this `seq`, which is past any earlier pause

    @property
    def run_id(self) -> str:
        return self.events[0].stream


class Admissions:
    def __init__(self, store: Store, keys: Keys, catalog: Catalog, permissions: Permissions, driver: Driver) -> None:
        self._store, self._keys, self._catalog = store, keys, catalog
        self._permissions, self._driver = permissions, driver
        self._turn_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.open = True

    async def submit(self, submission: Submission) -> Admitted:
        """Accept a run, or find the one that this request means. Raises `Refused`."""
        input_digest = self._keys.digest("input", submission.input) if submission.request_id else None
        over_quota = False
        while True:
            run_id, events = await self._find(submission.origin.owner, submission.request_id, input_digest)
            try:
                if events:
                    admitted = await self._rejoin(submission, events)
                elif over_quota:
                    raise Refused(Code.QUOTA_EXCEEDED)
                elif submission.conversation is None:
                    admitted = await self._accept(submission, run_id, input_digest, None)
                else:
                    async with self._turn_locks.setdefault(submission.conversation, asyncio.Lock()):
                        admitted = await self._accept(submission, run_id, input_digest, submission.conversation)
                if admitted:
                    return admitted
            except Conflict:
                continue
            except Refused as refusal:  # a twin on another node may have taken the last of the quota: look once more
                if refusal.code != Code.QUOTA_EXCEEDED or over_quota:
                    raise
                over_quota = True

    async def earlier(self, owner: str, request_id: str, input: str) -> Admitted | None:
        """The run that this request has started already, for a caller that must know before it prepares one."""
        _, events = await self._find(owner, request_id, self._keys.digest("input", input))
        return Admitted(events, fresh=False) if events else None

    async def _find(self, owner: str, request_id: str | None, input_digest: str | None) -> tuple[str, list[AnyEvent]]:
        """The id that the request has now, and the first page of that run if it exists."""
        if request_id is None:
            return os.urandom(16).hex(), []
        generation = 0
        read = self._store.read_batched if self._driver.capacity.should_batch(owner) else self._store.read
        while True:
            run_id = self._keys.run_id(owner, request_id, generation)
            events = await read(run_id)
            if events and now() - events[0].at >= limits.IDEMPOTENCY_DAYS * DAY:
                generation += 1
            elif events and events[0].envelope.get("input") != input_digest:
                raise Refused(Code.IDEMPOTENCY_CONFLICT)
            else:
                return run_id, events

    async def _accept(
        self, submission: Submission, run_id: str, input_digest: str | None, conversation: str | None
    ) -> Admitted | None:
        """An owner's burst is taken a part at a time, so that others get in between and the node can tell its load."""
        capacity, arrived = self._driver.capacity, monotonic()
        use = capacity.use(submission.origin.owner)
        async with use.starting:
            await capacity.outwait_lag(use, arrived + limits.LAG_WAIT_SECONDS)
            return await self._start(submission, run_id, input_digest, conversation)

    async def _start(
        self, submission: Submission, run_id: str, input_digest: str | None, conversation: str | None
    ) -> Admitted | None:
        setup, origin = submission.setup, submission.origin
        turn, earlier = await self._next_turn(submission, conversation) if conversation else (1, submission.inherits)
        about = settle_about(self._keys, origin.app, submission.subject, submission.labels, earlier)
        stored_setup = await store_setup(self._store, self._catalog, origin, setup)
        await self._permissions.require(origin, setup)
        if not await self._clear_to_start(run_id, origin):
            return None
        place = {"strategy": setup.strategy, "conversation": conversation or new_conversation(run_id), "turn": turn}
        admission = cast(Admission, {**origin.facts(), **place})
        given: RunInput = {"text": submission.message, "setup": setup.recorded}
        if submission.request_id and input_digest:
            admission["input"], given["request_id"] = input_digest, submission.request_id
        if setup.display and origin.kind != "fork":  # nobody called it, and a file's text must stay out of envelopes
            admission["agent"] = setup.display.id
        if submission.call:
            admission["call"] = submission.call
        if submission.fingerprint:
            admission["fingerprint"] = submission.fingerprint
        if submission.session:
            admission["session"], given["session_id"] = submission.session
        if about.digest:
            admission["subject"] = about.digest
        if about.subject:
            given["subject"] = about.subject
        if about.labels:
            given["labels"] = about.labels
        if traceparent := caller_trace.get():
            given["traceparent"] = traceparent
        if submission.turns:
            given["turns"] = submission.turns
        if submission.fork:
            given["fork"] = submission.fork
        if submission.original:
            given["original"] = submission.original
        appender, quota = self._store.appender(run_id), self._permissions.quota(origin, new=True)
        record = Record(appender.append(RUN_ACCEPTED, admission, given, quota, {**given, "setup": stored_setup}))
        self._driver.start(submission.journal(record, appender, setup.budget, self._driver.forbidden), setup)
        return Admitted(await appender.durable())

    async def _clear_to_start(self, run_id: str, origin: Origin) -> bool:
        """False, once its commit is through, if a twin of this request has just started the run on this node.

        Raises `Refused` if this node is stopping, or has no room for this owner.
        """
        if twin := self._driver.journals.get(run_id):
            await twin.appender.durable()
            await asyncio.sleep(0)
            return False
        if not self.open:
            raise Unavailable
        self._driver.capacity.require_room(origin.owner)
        return True

    async def _next_turn(self, submission: Submission, conversation: str) -> tuple[int, AnyEvent | None]:
        """Its number, and the start of the turn before it."""
        last = await last_turn(self._store, conversation)
        earlier = (await self._store.read(last.id, limit=1))[0] if last else None
        if not _may_continue(submission, earlier):
            raise Refused(Code.CONVERSATION_NOT_FOUND)
        if last and submission.follows not in (None, last.turn) and last.status in ("running", "paused", "completed"):
            raise Refused(Code.CONVERSATION_NOT_FOUND)
        turn = last.turn + 1 if last else 1
        if (
            last
            and last.is_unfinished
            and len(await unfinished_turns(self._store, conversation, turn)) >= limits.QUEUED_TURNS
        ):
            raise Refused(Code.RATE_LIMITED, retry_after=5)
        return turn, earlier

    async def _rejoin(self, submission: Submission, events: list[AnyEvent]) -> Admitted | None:
        record = await complete_record(self._store, events)
        assert record
        if record.needs_caller:
            await self._permissions.require(submission.origin, submission.setup)
            if not await self.resume(record):
                return None
        if not record.ended and submission.call and submission.call != record.accepted.envelope.get("call"):
            await self._store.record(f"delivery/{submission.call}", DELIVERY_OPENED, OfRun(run=record.id), Nothing())
        return Admitted(events, fresh=False, start=record.resumed_at)

    async def resume(self, record: Record, journal: MakeJournal = LiveJournal) -> bool:
        """Drive a paused run on. False if it is being driven here already. Raises `Conflict` or `Refused`."""
        # A later turn that is queued holds a slot until this one ends. If that were the last, neither could go on.
        last = None if record.needs_caller else await last_turn(self._store, record.accepted.envelope["conversation"])
        has_slot = last is not None and last.id != record.id and last.status == "running"
        if not await self._clear_to_start(record.id, record.origin):
            return False
        setup, appender = Setup.restore(record.accepted.payload["setup"]), self._store.appender(record.id, record.last)
        quota = None if has_slot else self._permissions.quota(record.origin, new=False)
        record.add(appender.append(RUN_RESUMED, Nothing(), Nothing(), quota))
        self._driver.start(journal(record, appender, setup.budget, self._driver.forbidden), setup)
        await appender.durable()
        return True


def _may_continue(submission: Submission, earlier: AnyEvent | None) -> bool:
    """A session is open to every caller until it is used for an app. Then it is one caller's, for that app alone."""
    if earlier is None:
        return submission.session is not None
    origin, before, display = submission.origin, Origin.of(earlier.envelope), submission.setup.display
    if submission.session:
        return origin.app == before.app and (origin.app is None or origin.owner == before.owner)
    return (before.owner, earlier.envelope.get("agent")) == (origin.owner, display and display.id)


def new_conversation(unique: str) -> str:
    """It begins with the time, so that the index of turns grows at one end."""
    return f"{now() // 1000:012x}{unique[:20]}"
