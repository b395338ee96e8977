"""The journal of a run that is really happening: a step records its intent, acts, and records its outcome."""

import asyncio
import logging
import random
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any, Literal, TypeVar, cast

from msgspec import Struct

from agentlog.catalog.entries import Budget
from agentlog.engine.budget import FREE_KINDS, Spending, priced
from agentlog.engine.capacity import Capacity, Holding
from agentlog.engine.deadlines import Deadlines
from agentlog.engine.journal import Journal
from agentlog.engine.monthly_limits import MonthlyLimits
from agentlog.engine.steps import Outcome, Paused, Step, Stopped
from agentlog.engine.streaming import Streaming
from agentlog.errors import Code, Unavailable
from agentlog.log.appender import Appender
from agentlog.log.event import E, Event, EventType, P, iso, now
from agentlog.log.events import Detail, Json
from agentlog.log.events.runs import (
    RUN_STOPPED,
    STEP_FAILED,
    STEP_FINISHED,
    STEP_STARTED,
    STEP_STREAMED,
    Cause,
    Effort,
    Failure,
    Fragment,
    Intent,
    Reason,
    Request,
    Success,
    Text,
    Usage,
    Verdict,
)
from agentlog.log.references import digest_of
from agentlog.outbound.calls import CallFailed, Incomplete, NotAuthorized, Reply
from agentlog.projections.record import Record
from agentlog.redaction import redact

logger = logging.getLogger(__name__)
T = TypeVar("T")

WRITE_GRACE = 2.0  # a stop lets a write in flight finish for this long, since its outcome is worth knowing
LONGEST_WAIT = 60.0  # a retry that would have to wait longer than this is not made

Permission = Callable[[Record, Step], str | None]  # says why a step may not be taken now, if it may not


class Sending(Struct):
    """How far an attempt has come."""

    began: float
    sent: bool = False
    held_by: str = ""  # what it waited for last
    throttled: int = 0


class LiveJournal(Journal):
    capacity: Capacity  # the driver sets both when it starts the run
    holding: Holding
    lost_turns: Sequence[int] = ()  # those that the run had read, and goes on without

    def __init__(self, record: Record, appender: Appender, budget: Budget, forbidden: Permission) -> None:
        super().__init__(record)
        self.appender = appender
        self.spending = Spending(budget, record)
        self.monthly_limits: MonthlyLimits | None = None  # set by the driver
        self._forbidden = forbidden
        self._deadlines = Deadlines()
        self._sent: dict[str, tuple[int, Json]] = {}  # the `seq` and body of each request that a later one may extend

    def append(self, type: EventType[E, P], envelope: E, payload: P) -> Event[E, P]:
        event = self.appender.append(type, envelope, payload)
        self.record.add(event)
        return event

    def stop(self, code: Code, detail: str) -> None:
        """The first verdict holds, except that nothing hides an unknown outcome."""
        if self.record.ended or self.appender.failure:
            return
        if self.record.stopped and (code != Code.OUTCOME_UNKNOWN or self.record.stopped.envelope["code"] == code):
            return
        if self.lost_turns and code == Code.EXECUTION_FAILED:
            detail += (
                f"; the run had read turn {', '.join(map(str, self.lost_turns))} of its conversation, since erased"
            )
        self.append(RUN_STOPPED, Verdict(code=code.value), Detail(detail=detail))
        self._deadlines.stop()

    def close_open_steps(self) -> None:
        """Account for the attempts that were under way when the run's last driver vanished."""
        for name, attempts in self.record.steps.items():
            if not (attempts[-1].outcome or attempts[-1].requested):
                reason = _reason_after_a_crash(attempts[-1].started.envelope)
                self._fail({"step": name, "ms": 0}, reason, "the server stopped during this step")

    def abandon(self, step: Step) -> None:
        if self.appender.failure or self.record.ended:
            return
        for name in self.names_within(step):
            last = self.record.steps[name][-1]
            if not (last.outcome or last.requested):
                reason: Reason = "unknown" if "writes" in last.started.envelope else "abandoned"
                ms = round((now() - last.started.at) / 1000, 2)
                self._fail({"step": name, "ms": ms}, reason, "the agent's code cancelled this step")

    def until_stopped(
        self, work: Coroutine[Any, Any, T], seconds: float | None = None, grace: float = 0
    ) -> Coroutine[Any, Any, T]:
        return self._deadlines.wait(work, seconds, grace)

    async def reserve(self, chars: int) -> None:
        if self.capacity.must_wait(self.holding, chars) and not self.record.stopped:
            with suppress(TimeoutError):  # the run was stopped, which its step is about to find
                await self.until_stopped(self.capacity.wait_for_room(self.holding, chars))
        self.capacity.hold(self.holding, chars)

    def release(self, chars: int) -> None:
        self.capacity.hold(self.holding, -chars)

    async def unrecorded(self, step: Step) -> Outcome:
        attempts, body = self.record.steps.get(step.name, []), step.body()
        retries = step.retries - sum(attempt.reason in ("retry", "lost") for attempt in attempts)
        deadline = monotonic() + step.timeout if step.timeout else None
        while True:
            if step.writes and monotonic() > self.capacity.last_write_at and not self.record.stopped:
                self.awaits_next_server = True
                with suppress(TimeoutError):  # the run was stopped, which its step is about to find
                    await self.until_stopped(asyncio.Event().wait())  # the next server sends it
            delay = await self._attempt(step, body, deadline, retries)
            if outcome := self.outcome_of(self.record.steps[step.name][-1]):
                return outcome
            retries -= 1
            try:
                await self.until_stopped(asyncio.sleep(0 if self.record.stopped else delay))
            except TimeoutError:
                raise Stopped from None

    def record_intent(self, step: Step, body: Json, source: Literal["parent", "given"] | None = None) -> None:
        """Append `step.started`, with the body as it is to be sent."""
        intent, model = step.intent(len(self.record.steps.get(step.name, ())) + 1), step.model
        if source:
            intent["source"] = source
        earlier = self._sent.get(step.after) if step.after else None
        memory = step.memory
        if self.quotations and not memory:
            body, memory = self.quotations.marked(body), self.quotations.recorded
        request = Request(request=self.packer.request(body, earlier, remembers=bool(memory)), digest=step.digest)
        if step.tool:
            request["tool"] = step.tool
        if model and step.agent:
            request |= {"digest": digest_of(body), "asked": step.digest, "agent": step.agent.id}
        if memory:
            request["memory"] = memory
        started = self.append(STEP_STARTED, intent, request)
        if step.is_extended:
            if not model:  # users' code may make any number of calls, so only the latest is kept
                self._sent.pop(step.after or "", None)
                body = body | {"function": None}  # never made a reference, since spans read it unexpanded
            self._sent[step.name] = started.seq, body

    def record_reply(self, success: Success, text: Text) -> None:
        self.packer.add(self.append(STEP_FINISHED, success, text).seq, text)
        self.capacity.hold(self.holding, len(text["text"]))

    async def admit(self, step: Step) -> None:
        if limit := self.spending.claim(step.name, step.kind):
            self.stop(Code.BUDGET_EXCEEDED, limit)
        await self._check_monthly_limits(step)
        self._check(step)

    def charge(self, step: Step, usage: Usage | None, began: float) -> None:
        if usage and step.billed and not (self.appender.failure or self.record.ended):
            self.record_intent(step, step.body())
            effort = self._effort(step, Sending(began), priced(usage, step.billed[1]))
            self.record_reply(cast(Success, effort), Text(text=""))
            self._settle(effort)
        else:
            self.spending.release(step.name)

    async def _attempt(self, step: Step, body: Json, deadline: float | None, retries: int) -> float:
        """Record one attempt and its outcome. If it is to be retried, returns the seconds to wait first."""
        streaming = Streaming(step, self.capacity.pacer, self._fragment, self._meter if self.spending.metered else None)
        self._begin(step, body, streaming)
        sending, delay = Sending(monotonic()), 0.0
        facts: Json = {}
        reason: Reason
        unusable: Reply | None = None
        try:
            if step.leaves:
                await self.appender.durable()
                if step.billed and not step.gate:
                    await self._check_monthly_limits(step)
                self._check(step)
            sending.sent = not step.gate
            work = self._send(step, body, streaming, sending, deadline) if step.gate else step.act(body, streaming)
            if deadline:
                work = self.until_stopped(work, deadline - monotonic(), WRITE_GRACE * step.writes)
            reply = await work
        except (TimeoutError, Stopped):
            if self.record.stopped:
                reason, detail = "stopped", "the run was stopped"
            else:
                reason, detail = "timeout", f"timed out after {step.timeout:g} s"
            if sending.held_by and not sending.sent:
                detail += f" while waiting for {sending.held_by}"
            reason = "unknown" if step.writes and sending.sent else reason
        except CallFailed as error:
            reason, detail, unusable = _reason_for(step, error), str(error), error.reply
            if error.too_long:
                facts["too_long"] = True
                self.spending.release(step.name)
            delay = error.wait if error.wait is not None else random.uniform(0.25, 0.5) * 2 ** (step.retries - retries)
            if retries > 0 and delay < min(LONGEST_WAIT, (deadline or inf) - monotonic()):
                reason = step.reason_to_repeat(error) or reason
        except Paused as pause:
            if pause.wait["wait"] == "approval" and not step.nests:  # the attempt stays open until it is decided
                return 0
            reason, detail, facts = "waiting", f"waiting until {iso(pause.wait['until'])}", {"wait": pause.wait}
        except NotAuthorized as error:
            reason, detail, facts = "unauthorized", str(error), {"hub": error.hub}
        except Exception as error:
            if self.appender.failure or isinstance(error, Unavailable):
                raise
            logger.exception("step %s raised", step.name)
            reason, detail = "unknown" if step.writes else "error", f"internal error: {type(error).__name__}"
        else:
            streaming.close()
            self._finish(step, self._effort(step, sending, streaming.usage(reply.usage)), reply, streaming)
            return 0
        finally:
            streaming.close()
            if streaming.offset:
                self.release(streaming.offset)
        # A provider may bill for a request that it began to answer, or that we gave up waiting for.
        paid = unusable or streaming.heard or (sending.sent and reason in ("timeout", "stopped"))
        usage = streaming.usage(unusable.usage if unusable else None) if paid else None
        self._fail(self._effort(step, sending, usage), reason, detail, unusable, **facts)
        return delay

    async def _send(
        self, step: Step, body: Json, streaming: Streaming, sending: Sending, deadline: float | None
    ) -> Reply:
        """Act, in turn. A request that a rate limit turns away did nothing, so it is sent again as the same attempt."""
        assert step.gate
        owner, sending.held_by = self.record.origin.owner, "a place under max_concurrent"
        async with step.gate.place(owner):
            while True:
                await self._check_monthly_limits(step)  # only now, since others may have used it up during the wait
                self._check(step)
                sending.sent = True
                try:
                    reply = await step.act(body, streaming)
                except CallFailed as error:
                    left = (deadline or inf) - monotonic()
                    if not error.throttled or step.has_backup or streaming.heard or (error.wait or 0) >= left:
                        raise
                    sending.sent, sending.held_by = False, f"a rate limit to pass: {error}"
                    sending.throttled += 1
                    await step.gate.wait_out(owner, sending.throttled, error.wait, left)
                else:
                    step.gate.answered()
                    return reply

    def _check(self, step: Step) -> None:
        if why := self._forbidden(self.record, step):
            self.stop(Code.AGENT_NOT_AVAILABLE, why)
        if self.record.stopped:
            raise Stopped

    async def _check_monthly_limits(self, step: Step) -> None:
        if self.monthly_limits and step.billed and step.billed[1]:
            why = await self.monthly_limits.used_up(self.record.origin)
            if why:
                self.stop(Code.QUOTA_EXCEEDED, why)

    def _begin(self, step: Step, body: Json, streaming: Streaming) -> None:
        if limit := self.spending.claim(step.name, step.kind):
            self.stop(Code.BUDGET_EXCEEDED, limit)
        if self.spending.metered:
            self._meter(streaming)
        self._check(step)
        self.record_intent(step, body)

    def _meter(self, streaming: Streaming) -> None:
        if usage := streaming.usage():
            self.spending.estimate(streaming.step, usage)
        if limit := self.spending.overrun():
            self.stop(Code.BUDGET_EXCEEDED, limit)

    def _fragment(self, fragment: Fragment, text: str) -> None:
        if not self.appender.failure:
            self.append(STEP_STREAMED, fragment, Text(text=text))
        self.capacity.hold(self.holding, len(text))

    def _effort(self, step: Step, sending: Sending, usage: Usage | None) -> Effort:
        effort: Effort = {"step": step.name, "ms": int((monotonic() - sending.began) * 1e5) / 100}
        if sending.throttled:
            effort["throttled"] = sending.throttled
        if step.agent and (step.kind == "cache" or step.kind not in FREE_KINDS):
            effort["agent_id"] = step.agent.id
        if usage:
            effort["usage"] = usage
        if usage and step.billed:
            effort["model"] = step.billed[0]
        return effort

    def _finish(self, step: Step, effort: Effort, reply: Reply, streaming: Streaming) -> None:
        success = cast(Success, effort)
        if step.kind == "cache":
            success["cached"] = True
        if step.answering and streaming.heard:
            success["streamed"] = streaming.offset
        text: Text = {"text": reply.text, "data": reply.data} if reply.data else {"text": reply.text}
        self.record_reply(success, text)
        self.spending.chars += len(reply.text)
        self._settle(effort)

    def _fail(self, effort: Effort, reason: Reason, detail: str, reply: Reply | None = None, **facts: object) -> None:
        """`facts` are the other fields of `Failure`."""
        if reason in ("error", "timeout", "stopped", "unauthorized") and self.record.is_in_doubt(effort["step"]):
            reason, detail, facts = "unknown", f"its answer was lost, and then: {detail}", {}
        failure = cast(Failure, {**effort, "reason": reason, **facts})
        detail = redact(detail).encode(errors="replace").decode()
        cause = Cause(detail=detail)
        if reply:
            cause |= {"text": reply.text, "data": reply.data or {}}
            self.spending.chars += len(reply.text)
        self.append(STEP_FAILED, failure, cause)
        if reason == "unknown":
            self.stop(Code.OUTCOME_UNKNOWN, f"step {effort['step']} may have taken effect: {detail}")
        self._settle(effort)

    def _settle(self, effort: Effort) -> None:
        self.spending.settle(effort["step"], effort.get("usage"))
        if self.spending.metered and (limit := self.spending.overrun()):
            self.stop(Code.BUDGET_EXCEEDED, limit)


def _reason_for(step: Step, error: CallFailed) -> Reason:
    if isinstance(error, Incomplete):
        return "incomplete"
    return "unknown" if step.writes and error.unknown else "error"


def _reason_after_a_crash(intent: Intent) -> Reason:
    if "writes" not in intent:
        return "crash"
    return "lost" if "retry_safe" in intent else "unknown"
