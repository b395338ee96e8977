"""The runs that this node is driving. A run belongs to the driver, not to a connection."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Literal

from agentlog.catalog.entries import Budget
from agentlog.catalog.setup import Setup
from agentlog.diagnostics import current_run
from agentlog.engine.capacity import Capacity
from agentlog.engine.execution import Conclusion, execute, unmatched_write
from agentlog.engine.live import LiveJournal
from agentlog.engine.permissions import Permissions
from agentlog.engine.records import load_memory, load_record
from agentlog.engine.run import Asker
from agentlog.engine.steps import Paused, Step
from agentlog.errors import Code, Refused, Unavailable
from agentlog.log.appender import Appender, Conflict
from agentlog.log.events import Nothing
from agentlog.log.events.decisions import APPROVAL_DECIDED, Decision, Grounds
from agentlog.log.events.runs import RUN_ENDED, RUN_PAUSED, Ending
from agentlog.log.runs import unfinished_turns
from agentlog.log.store import Store
from agentlog.projections.memory import Memory, erased_since_read
from agentlog.projections.record import Record
from agentlog.projections.turns import Turns, call_places, is_remembered

logger = logging.getLogger(__name__)


class Driver:
    def __init__(self, store: Store, permissions: Permissions, asker: Asker, capacity: Capacity) -> None:
        self.capacity = capacity
        self._store, self._permissions, self._asker = store, permissions, asker
        self.journals: dict[str, LiveJournal] = {}
        self.tasks: dict[str, asyncio.Task[None]] = {}
        self.dropped = asyncio.Event()  # a run was let go unfinished, because the store failed
        self.on_end: list[Callable[[Record], None]] = []  # called once a run's end is on disk

    def journal(self, record: Record, appender: Appender, budget: Budget) -> LiveJournal:
        return LiveJournal(record, appender, budget, self.forbidden)

    def start(self, journal: LiveJournal, setup: Setup, recovered: Callable[[], object] | None = None) -> None:
        """Drive the run from where its record stands. If its appender is refused, it vanishes without acting."""
        run_id, journal.monthly_limits = journal.record.id, self._permissions.monthly_limits
        self.journals[run_id], self._store.held[run_id] = journal, journal.appender
        journal.capacity, journal.holding = self.capacity, self.capacity.add_run(journal.record)
        self.tasks[run_id] = task = asyncio.create_task(self._drive(journal, setup, recovered))
        journal.appender.on_failure = partial(self._abandon, journal, task)

    def forbidden(self, record: Record, step: Step) -> str | None:
        """Asked before every step. So is the lease, since a node can be paused after any commit."""
        self._store.check_lease()
        return self._permissions.denial(record.origin, record.callees, step.holder or step.agent)

    async def close(self, record: Record, code: Code, detail: str) -> bool:
        """End a run that nobody is driving, without running any of it. False if someone else got there first."""
        journal = self.journal(record, self._store.appender(record.id, record.last), Budget())
        self._give_up(journal, code, detail)
        try:
            await journal.appender.durable()
        except Conflict:
            return False
        self._announce_end(record)
        return True

    def _announce_end(self, record: Record) -> None:
        for listener in self.on_end:
            try:
                listener(record)
            except Exception:
                logger.exception("a listener to the run's end raised")

    async def _drive(self, journal: LiveJournal, setup: Setup, recovered: Callable[[], object] | None) -> None:
        record = journal.record
        current_run.set(record.id)
        try:
            try:
                await self._work(journal, setup, recovered)
            except Exception as error:
                if journal.appender.failure or isinstance(error, Unavailable):
                    raise
                logger.exception("the run raised")
                self._give_up(journal, Code.EXECUTION_FAILED, f"internal error: {type(error).__name__}")
            await journal.appender.durable()
            if record.ended:
                self._announce_end(record)
        except Exception as error:
            if not journal.appender.failure:  # otherwise `_abandon` has seen to it
                self._drop(record, error)
        finally:
            self._release(journal)

    async def _work(self, journal: LiveJournal, setup: Setup, recovered: Callable[[], object] | None) -> None:
        record = journal.record
        if record.accepted.envelope["turn"] > 1 and not record.stopped:
            with suppress(TimeoutError):
                await journal.until_stopped(self._wait_for_turn(journal))
        if recovered:
            recovered()
            await journal.appender.durable()  # so that a run which kills its server is counted
        memory = await load_memory(self._store, record, setup)
        journal.lost_turns = erased_since_read(record, memory) if record.steps else ()
        step = await unmatched_write(record, setup, memory) if record.steps and not record.stopped else None
        if step:
            journal.stop(Code.EXECUTION_FAILED, f"step {step} sent a write, and now has another name or request")
        began, deadline = monotonic() - record.worked / 1e6, None
        if seconds := setup.budget.max_seconds:
            deadline = asyncio.get_running_loop().call_later(began + seconds - monotonic(), _time_up, journal, seconds)
        try:
            conclusion = await self._execute(journal, setup, memory)
        finally:
            if deadline:
                deadline.cancel()
        if isinstance(conclusion, Paused):
            journal.append(RUN_PAUSED, conclusion.wait, Nothing())
        else:
            self._end(journal, conclusion, monotonic() - began)

    async def _execute(self, journal: LiveJournal, setup: Setup, memory: Turns) -> Conclusion | Paused:
        """A branch that waits has unwound. If its approval is decided while others are at work, they all go again."""
        record = journal.record
        while True:
            seen = len(record.marks)
            conclusion = await execute(journal, self._asker, setup, memory)
            if not (isinstance(conclusion, Paused) and any(map(APPROVAL_DECIDED.matches, record.marks[seen:]))):
                return conclusion

    async def _wait_for_turn(self, journal: LiveJournal) -> None:
        """The turns of a conversation run one after another, on any node. One that needs its caller gives way."""
        admission = journal.record.accepted.envelope
        await journal.appender.durable()
        while earlier := await unfinished_turns(self._store, admission["conversation"], admission["turn"]):
            record = await load_record(self._store, earlier[-1].id)
            assert record
            while not (record.ended or record.needs_caller):
                for event in await self._store.next(record.id, record.last.seq):
                    record.add(event)
            if record.needs_caller:
                await self.close(record, Code.EXECUTION_FAILED, "its conversation took a new turn while it was paused")

    def _give_up(self, journal: LiveJournal, code: Code, detail: str) -> None:
        worked = journal.record.worked / 1e6
        journal.close_open_steps()
        journal.stop(code, detail)
        journal.stop_if_in_doubt()
        verdict = journal.record.stopped
        assert verdict
        self._end(journal, Conclusion(Code(verdict.envelope["code"]), {"detail": verdict.payload["detail"]}), worked)

    def _end(self, journal: LiveJournal, conclusion: Conclusion, seconds: float) -> None:
        code, spent = conclusion.code, journal.spending
        status: Literal["completed", "failed", "cancelled"]
        status = "completed" if code is None else "cancelled" if code == Code.EXECUTION_CANCELLED else "failed"
        ending: Ending = {"status": status, "ms": int(seconds * 1e5) / 100, "tokens": spent.tokens, "cost": spent.cost}
        if code:
            ending["code"] = code.value
            logger.log(logging.WARNING if status == "failed" else logging.INFO, "the run ended with %s", code)
        else:
            logger.info("the run completed")
        _note_for_later_turns(ending, journal.record, conclusion.memory)
        for terms in (requested.envelope for requested in journal.record.open_approvals):
            withdrawal = Decision(step=terms["step"], request=terms["request"], decision="withdrawn")
            journal.append(APPROVAL_DECIDED, withdrawal, Grounds(reason=""))
        journal.append(RUN_ENDED, ending, conclusion.result)

    def _abandon(self, journal: LiveJournal, task: asyncio.Task[None]) -> None:
        task.cancel()
        self._release(journal)
        failure = journal.appender.failure
        is_refusal = isinstance(failure, Conflict | Refused) and not isinstance(failure, Unavailable)
        if failure and (journal.appender.committed or not is_refusal):  # a refused start is admission's to report
            self._drop(journal.record, failure)

    def _drop(self, record: Record, cause: Exception) -> None:
        """Leave the run to recovery, and say why."""
        known = {Unavailable: "the store failed", Conflict: "its stream went on elsewhere", Refused: "it had no quota"}
        why, about = known.get(type(cause)), {"run_id": record.id}
        logger.warning("the run was dropped: %s", why or repr(cause), exc_info=None if why else cause, extra=about)
        self.dropped.set()

    def _release(self, journal: LiveJournal) -> None:
        run_id = journal.record.id
        journal.appender.on_failure = None
        if self.journals.get(run_id) is journal:
            del self.journals[run_id], self.tasks[run_id], self._store.held[run_id]
            self.capacity.remove_run(journal.holding)
            if journal.appender.failure:
                self._store.wake(run_id)  # the stream may have gone on without this node


def _time_up(journal: LiveJournal, seconds: float) -> None:
    if not journal.awaits_next_server:  # that wait is not work, and the next server counts from the record
        journal.stop(Code.BUDGET_EXCEEDED, f"max_seconds of {seconds:g} reached")


def _note_for_later_turns(ending: Ending, record: Record, memory: Memory | None) -> None:
    if ending["status"] != "completed" and record.side_effects != "none":
        ending["wrote"] = True
    if is_remembered(ending) and (calls := call_places(record)):
        ending["calls"] = calls
    if memory and memory.omitted:
        ending["omitted"] = memory.omitted
    if memory and (memory.rooms or memory.learned):
        ending["rooms"] = memory.rooms_to_hand_on()
