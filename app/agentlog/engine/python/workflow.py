"""One attempt at running a python agent's function.

The function has a task of its own. When the run must stop or pause, nothing is raised into it that it could catch and
carry on from: its branches wait for ever, the steps under way settle, and then the task is cancelled.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, NoReturn

import orjson
from msgspec import Struct

from agentlog import limits
from agentlog.catalog.agents import PythonAgent
from agentlog.engine.python.answer import Answer
from agentlog.engine.python.credentials import LOST_VALUE, REDACTED
from agentlog.engine.python.cut_off import CutOff
from agentlog.engine.python.metering import Meter
from agentlog.engine.python.order import SLACK_SECONDS, ResultOrder, StepNames, Strayed
from agentlog.engine.python.precedent import PrecedentOrder
from agentlog.engine.python.turnstile import Turnstile
from agentlog.engine.run import Run, most_urgent
from agentlog.engine.steps import Act, Halt, Outcome, Paused, Step, Stopped
from agentlog.errors import Code
from agentlog.log.event import AnyEvent
from agentlog.log.events import Json
from agentlog.messages import Message
from agentlog.outbound.calls import CallFailed, Listener, Reply
from agentlog.projections.quotations import Quotations
from agentlog.projections.record import Record

QUIET_SECONDS = 0.01  # before a pause, other branches have this long to begin their next steps
CLEAN_UP_SECONDS = 1.0
LONGEST_CHAIN = 50  # reading one step's arguments expands all that they extend, and `eval` reads every step's


class OutsideRun(RuntimeError):
    """A step was called inside agentlog, and belongs to no run that is under way."""


class Enclosing(Struct):
    """The step whose own code is running. What that code calls belongs to it, and is not recorded."""

    record: Record
    name: str
    writes: bool
    lost: str | None = None  # why one of its writes has an unknown outcome
    meter: Meter | None = None  # while a function of the user's runs


current_workflow: ContextVar["Workflow | None"] = ContextVar("current_workflow", default=None)
enclosing_step: ContextVar[Enclosing | None] = ContextVar("enclosing_step", default=None)


class Workflow:
    def __init__(self, run: Run, agent: PythonAgent, name: str, listener: Listener) -> None:
        self.run, self.agent, self.name = run, agent, name
        self.journal, self.loop = run.journal, asyncio.get_running_loop()
        self.answer = Answer(agent, listener)
        self.halts: dict[str, Halt] = {}  # by step
        self.was_given_redacted = False  # a response from the record lacks a value that the live one had
        self._names, self._turnstile = StepNames(run.journal.precedent, name), Turnstile()
        self._order = ResultOrder(run.journal.record, name, self._turnstile)
        is_reusing = run.journal.precedent is not run.journal.record  # a fork or a case
        self._precedent = PrecedentOrder(run.journal.precedent, name, self._turnstile) if is_reusing else None
        self._main_task_id = 0  # not the task itself, whose context leads back here
        self._chains: dict[str, tuple[str, int]] = {}  # by label: the last step that is extended, and how many were
        self._thread = threading.get_ident()
        self._under_way: dict[str, asyncio.Task[Any] | None] = {}  # each step, and the task that takes it
        self._steps_begun = 0
        self._without_result: dict[str, Step] = {}  # called, with no result on the record, and not yet performed
        self._queued: dict[str, Step] = {}  # steps that wait for their turn in the recorded order, or to be given up
        self._changed = asyncio.Event()
        self._never: asyncio.Future[None] = self.loop.create_future()
        self._has_returned = self._is_timed_out = False
        self._is_ending = False  # no new step is taken, and those under way settle
        self._is_closed = False  # they have settled
        self._fault: Exception | None = None  # of the engine, such as a store that fails
        self._cut_off = CutOff.of(run.journal, name)

    async def execute(self, function: Callable[[], Coroutine[Any, Any, Any]], seconds: float) -> Reply:
        """Raises `CallFailed` or `Halt`."""
        context = copy_context()
        context.run(current_workflow.set, self)
        context.run(enclosing_step.set, None)
        task = asyncio.create_task(_outcome_of(function), context=context)
        self._main_task_id = id(task)
        task.add_done_callback(lambda _: self.loop.call_soon(self._note_return))
        try:
            try:
                await self.journal.until_stopped(self._until_idle(seconds), seconds)
            except TimeoutError:
                self._is_ending = True
                await self._give_up_reads(task)
                await self._until_idle(seconds)
            return self._conclusion(task, seconds)
        finally:
            self._is_closed = True
            for step in self._without_result.values():  # the code cancelled them, or ended without them
                self.journal.pass_over(step)
            self._never.cancel()
            self.halts.clear()  # their tracebacks lead back here, and a cycle would keep a paused run in memory
            if task.cancel():
                await asyncio.wait([task], timeout=CLEAN_UP_SECONDS)

    def _note_return(self) -> None:
        """Always two turns of the loop after the return, so that a task which was just created still takes its step."""
        self._has_returned = self._is_ending = True
        self._changed.set()

    async def _until_idle(self, seconds: float) -> None:
        idle = 0.0
        while True:
            self._changed.clear()
            is_busy = self._under_way or any(map(self._outlives_the_code, self._queued))
            if is_busy or not (self._is_ending or self.halts or self._cut_off.ends_with_last_step):
                await self._changed.wait()
            elif self._is_ending:
                return
            else:
                begun = self._steps_begun
                await asyncio.sleep(QUIET_SECONDS)
                is_quiet = begun == self._steps_begun and not (self._queued or self._turnstile.is_closed)
                idle = idle + QUIET_SECONDS if is_quiet else 0
                if (
                    is_quiet
                    and (self.halts or self._cut_off.ends_with_last_step)
                    and idle > self._seconds_to_idle(seconds)
                ):
                    return

    def _seconds_to_idle(self, timeout: float) -> float:
        """Before a replay ends with a recorded step uncalled. The branch that is to call it may be on a timer."""
        if self.journal.acts or not (uncalled := self._names.an_uncalled):
            return 0
        return self._order.seconds_to_wait_for(uncalled) if self.halts else SLACK_SECONDS + timeout

    def _outlives_the_code(self, name: str) -> bool:
        """Whether a queued step was left running, as after a race. It settles before the end, as it first did."""
        return self._has_returned and (self.journal.acts or self._order.has_result(name))

    async def _give_up_reads(self, task: asyncio.Task[Any]) -> None:
        """At a timeout. A write may finish first, since its outcome is worth knowing. A stop ends steps itself."""
        record = self.journal.record
        while any(
            name.startswith(f"{self.name}/") and "writes" in attempts[-1].started.envelope and not attempts[-1].outcome
            for name, attempts in record.steps.items()
        ):
            if record.stopped or not self._under_way:
                return
            await asyncio.sleep(QUIET_SECONDS)
        self._is_timed_out |= not task.done()
        for taker in filter(None, self._under_way.values()):
            if not record.stopped:
                taker.cancel()

    def _conclusion(self, task: asyncio.Task[Any], seconds: float) -> Reply:
        if self._fault:
            raise self._fault
        if self.journal.acts and task.done() and self._order.due:
            self._stop_for_straying(self._order.due[0], "it ended")
        if self.journal.acts and self.journal.record.stopped:
            raise Stopped
        is_still_running = not task.done() and not self.halts
        # A replay skips the steps' durations, so code that timed out may come to an answer in it.
        if self._is_timed_out or self._cut_off.by_timeout or is_still_running:
            raise CallFailed(f"timed out after {seconds:g} s", reply=Reply("", {"timed_out": True}))
        if self.halts and (not task.done() or any(isinstance(halt, Stopped) for halt in self.halts.values())):
            raise most_urgent(self.halts.values())
        return self.answer.reply(task.result(), was_given_redacted=self.was_given_redacted)

    def history(self) -> Sequence[Message]:
        recalled = self.run.memory.recall(None)
        if recalled.messages and not self.journal.quotations:
            self.journal.quotations = Quotations(recalled, self.journal.record.accepted.payload["text"])
        return recalled.messages

    def say(self, text: str) -> None:
        """From the code's own task or from a thread. What comes after the end is dropped."""
        if threading.get_ident() != self._thread:
            self.loop.call_soon_threadsafe(self.say, text)
        elif not (self._has_returned or self._is_closed or (self.journal.acts and self.journal.record.stopped)):
            self.answer.say(text)

    def refuse(self, note: str) -> None:
        self.journal.refusal = self.journal.refusal or note

    async def take(self, label: str, step: Step, sends: Callable[[], bytes] | None = None) -> Outcome:
        """Name the step, and give its outcome. If the run cannot go on, this never returns.

        `sends` gives what would leave the process, if that is not what the step records.
        """
        if self._is_closed:
            raise OutsideRun(f"{label} was called after its run had ended or paused")
        if self._is_ending:
            self._note_step_left_out()
            await self._hang()
        step.name, step.agent = self._names.next(label, step.digest), self.agent
        if step.is_extended:
            self._chain(label, step)
        steps = self.journal.record.steps
        if step.name not in steps:
            if len(steps) >= limits.RUN_STEPS:
                self.journal.stop(Code.BUDGET_EXCEEDED, f"the run has taken {limits.RUN_STEPS} steps")
        elif not self._order.has_result(step.name):
            self._without_result[step.name] = step
        self._note_activity(step)
        if self._precedent:
            self._precedent.enter(step.name)
        try:
            if self._order.due or step.name in self._without_result or self._precedent:
                await self._wait_for_turn(step)
            if not self._is_too_late(step.name):
                if self.was_given_redacted and self.journal.acts:
                    self._refuse_redacted(step, sends() if sends else orjson.dumps(step.asks))
                return await self._perform(step)
            self._note_step_left_out()
        except Halt as halt:
            self.halts[step.name] = halt
            self._is_ending |= not (isinstance(halt, Paused) or self._cut_off.run_broke_off)
        except Exception as error:
            self._fault, self._is_ending = error, True
        finally:
            self._order.leave(step.name)
            if self._precedent:
                self._precedent.leave(step.name)
            self._note_activity(step)
            del step.act  # one that reads its step's name is a cycle, which would keep the run in memory
        try:
            return await self._hang()
        finally:
            if isinstance(self.halts.get(step.name), Paused):  # the code no longer waits for it, as after a race
                del self.halts[step.name]

    def _note_activity(self, step: Step) -> None:
        """Code that takes one step after another in its own task has nothing to race with, and need not wait.

        But a step that does not leave the process may end before a task that the code just created has begun.
        """
        is_in_a_branch = id(asyncio.current_task(self.loop)) != self._main_task_id
        if is_in_a_branch or self._under_way or self._queued or not step.leaves:
            self._turnstile.close()

    def _chain(self, label: str, step: Step) -> None:
        """What its request repeats of the last one of its label, such as a growing transcript, is not stored again."""
        step.after, length = self._chains.get(label, (None, 0))
        if step.kind == "function" and length % LONGEST_CHAIN == 0:
            step.after = None
        self._chains[label] = step.name, length + 1

    def _refuse_redacted(self, step: Step, sent: bytes) -> None:
        # A fork or a case may send nothing.
        if REDACTED.encode() in sent and not (self._precedent or self.journal.recorded(step)):
            self.journal.stop(Code.EXECUTION_FAILED, f"step {step.name} {LOST_VALUE}")
            raise Stopped

    async def _wait_for_turn(self, step: Step) -> None:
        self._queued[step.name] = step
        try:
            await self._order.wait_for_turn(step.name)
            if step.name in self._without_result and (given_up := self._given_up_at(step)):
                await self._wait_to_be_given_up(given_up)
            if self._precedent and step.name not in self.journal.record.steps:
                await self._follow_precedent(self._precedent, step)
        except Strayed as strayed:
            new = next((each for name, each in self._queued.items() if name not in self.journal.record.steps), None)
            self._stop_for_straying(strayed.expected, f"it called {new.name} instead" if new else "it did not")
            if new and not self.journal.acts:  # so that the replay shows the two requests side by side
                same_label = new.name.rpartition("/")[0] == strayed.expected.rpartition("/")[0]
                await self.journal.unrecorded(new.renamed(strayed.expected) if same_label else new)
            raise Stopped from None
        finally:
            del self._queued[step.name]
            if self._has_returned:
                self._changed.set()

    def _note_step_left_out(self) -> None:
        """An answer that came after this would lack the step, so the run must time out."""
        self._is_timed_out |= self.journal.acts and not self._has_returned

    def _is_too_late(self, name: str) -> bool:
        """Such a step still gives up its turn, since others may wait behind it."""
        if self._cut_off.by_timeout and not self._order.has_result(name):
            return True
        return self._is_closed or (self._is_ending and not self._outlives_the_code(name))

    async def _follow_precedent(self, precedent: PrecedentOrder, step: Step) -> None:
        if step.nests and precedent.had_result(step.name):  # the steps inside may be live, so it begins at once
            step.act = partial(_act_then, step.act, partial(precedent.wait_for_turn, step.name))
        elif not (step.kind == "sleep" and self.journal.would_take(step)):  # a real deadline must not start late
            try:
                await precedent.wait_for_turn(step.name)
            except asyncio.CancelledError:
                if not self._is_closed:
                    self.journal.abandon(step)
                raise

    def _given_up_at(self, step: Step) -> AnyEvent | None:
        """The event by which the code had gone on without this step, if it had."""
        steps = self.journal.record.steps
        last, own = steps[step.name][-1], steps[self.name][-1]
        if last.reason == "abandoned":
            return last.failed
        if self.journal.acts:
            return None
        if last.reason == "waiting" and own.reason != "waiting":  # it did not pause the run
            return own.outcome
        return last.failed if last.reason == "crash" else None

    async def _wait_to_be_given_up(self, given_up: AnyEvent) -> None:
        """The code must give the step up again, since a result might send it another way than its record goes."""
        seconds = max(self._order.seconds_into_attempt(given_up), 2 * given_up.envelope["ms"] / 1000)
        deadline = self.loop.time() + SLACK_SECONDS + seconds
        # Without an end, the record goes no further than its last call.
        has_an_end = not (self.journal.acts or self._cut_off.ends_with_last_step)
        while self.loop.time() < deadline and (has_an_end or self._names.an_uncalled) and not self._is_closed:
            await asyncio.sleep(QUIET_SECONDS)

    async def _perform(self, step: Step) -> Outcome:
        self._under_way[step.name], self._steps_begun = asyncio.current_task(self.loop), self._steps_begun + 1
        outer = enclosing_step.set(Enclosing(self.journal.record, step.name, step.writes))
        step.act = partial(_act_then, step.act, self._turnstile.wait)
        without_result = self._without_result.pop(step.name, None)
        try:
            return await self.journal.step(step)
        except asyncio.CancelledError:
            if without_result:
                self._without_result[step.name] = step
            if self.journal.awaits_next_server and not (self._is_closed or self.journal.record.stopped):
                await self._hang()  # a timeout may be due only to that wait, so it must not take effect
            if not self._is_closed:  # the code cancelled it, and not a server that is stopping
                self.journal.abandon(step)
            raise
        finally:
            enclosing_step.reset(outer)
            del self._under_way[step.name]
            if self._is_ending or self.halts or self._cut_off.ends_with_last_step:
                self._changed.set()

    def _stop_for_straying(self, expected: str, instead: str) -> None:
        detail = f"the code of {self.agent.name!r} strayed from its record: step {expected} comes next, and {instead}"
        self.journal.stop(Code.EXECUTION_FAILED, detail)

    async def _hang(self) -> NoReturn:
        self._changed.set()
        await asyncio.shield(self._never)
        raise asyncio.CancelledError


async def _act_then(act: Act, wait: Callable[[], Awaitable[None]], body: Json, listener: Listener) -> Reply:
    """The wait comes before the outcome is recorded, so that the record has only those that the code was given."""
    try:
        reply = await act(body, listener)
    except CallFailed:
        await wait()
        raise
    await wait()
    return reply


async def _outcome_of(function: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    """What it returns or raises. `SystemExit` would otherwise stop the server."""
    try:
        return await function()
    except BaseException as error:
        return error
