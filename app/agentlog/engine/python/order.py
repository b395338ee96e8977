"""Matching the calls of users' code to the steps on the record, and giving their results in the recorded order."""

import asyncio
from collections import Counter, defaultdict, deque

from agentlog.engine.python.turnstile import Turnstile
from agentlog.log.event import SECOND, AnyEvent
from agentlog.projections.record import Attempt, Record

POLL_SECONDS = 0.05
SLACK_SECONDS = 2.0  # code has this long to make its next recorded call, and twice as long as it took the first time


class Strayed(Exception):
    """The code has not made the call that comes next on its record."""

    def __init__(self, expected: str) -> None:
        self.expected = expected


def own_steps(record: Record, prefix: str) -> dict[str, list[Attempt]]:
    """Those named `{prefix}/{label}/{number}`."""
    start = len(prefix) + 1
    return {name: record.steps[name] for name in record.names_under(prefix) if name.count("/", start) == 1}


def result_places(steps: dict[str, list[Attempt]]) -> dict[str, int]:
    """For each step that has a result, the `seq` at which the code was given it."""
    places = {}
    for name, (*_, last) in steps.items():
        if last.outcome and last.reason in (None, "error", "timeout"):
            is_streamed = last.outcome.payload.get("data", {}).get("streamed")  # the code read it before its end
            places[name] = last.started.seq if is_streamed else last.outcome.seq
    return places


class StepNames:
    """A call is the step with its label, its request and its occurrence among identical calls.

    The number in a name is only the order in which such steps were first recorded. So the name, which outlives erasure,
    says nothing of the arguments.
    """

    def __init__(self, record: Record, prefix: str) -> None:
        self._prefix = prefix
        self._recorded: defaultdict[tuple[str, str], deque[str]] = defaultdict(deque)
        self._highest: Counter[str] = Counter()
        numbered = []
        for name, attempts in own_steps(record, prefix).items():
            label, _, digits = name[len(prefix) + 1 :].partition("/")
            numbered.append((int(digits), label, attempts[0].started.payload["digest"], name))
        for number, label, digest, name in sorted(numbered):
            self._recorded[label, digest].append(name)
            self._highest[label] = number

    @property
    def an_uncalled(self) -> str | None:
        return next((names[0] for names in self._recorded.values()), None)

    def next(self, label: str, digest: str) -> str:
        if known := self._recorded.get((label, digest)):
            if len(known) == 1:
                del self._recorded[label, digest]
            return known.popleft()
        self._highest[label] += 1
        return f"{self._prefix}/{label}/{self._highest[label]}"


class ResultOrder:
    """Each recorded result waits for those before it. A step with none waits for all, so it cannot act too soon."""

    def __init__(self, record: Record, prefix: str, turnstile: Turnstile) -> None:
        self._record, self._turnstile = record, turnstile
        steps = own_steps(record, prefix)
        places = result_places(steps)
        self._abandoned = {name for name, attempts in steps.items() if attempts[-1].reason == "abandoned"}
        self.due = deque(sorted(places, key=places.__getitem__))
        self._recorded = frozenset(places)
        self._called: set[str] = set()
        self._waiting: dict[str, asyncio.Future[None]] = {}  # each is woken once, since thousands may wait together
        self._poll: asyncio.TimerHandle | None = None
        self._last_at = 0  # when the result that was given last had been recorded

    def has_result(self, name: str) -> bool:
        return name in self._recorded

    async def wait_for_turn(self, name: str) -> None:
        """Raises `Strayed`."""
        if not self.due:
            return
        self._called.add(name)
        if self.due[0] != name:
            turn = self._waiting[name] = asyncio.get_running_loop().create_future()
            if not self._poll:
                self._watch()
            try:
                await turn
            finally:
                self._waiting.pop(name, None)
                if not self._waiting:
                    self._watch()
        self._turnstile.close()
        await self._turnstile.wait()

    def leave(self, name: str) -> None:
        """The step's caller has its result, or no longer wants it."""
        if name in self._recorded:
            outcome = self._record.steps[name][-1].outcome
            self._last_at = max(self._last_at, outcome.at if outcome else 0)
            self.due.remove(name)
            for each in [self.due[0]] if self.due else list(self._waiting):
                if (turn := self._waiting.pop(each, None)) and not turn.done():
                    turn.set_result(None)
            self._watch()

    def _watch(self, idle: float = 0) -> None:
        """While steps wait, poll for the call that is due, and raise `Strayed` in them all if it does not come.

        `idle` is counted in polls and not by the clock, so that a breakpoint or a busy loop uses none of it up.
        """
        if self._poll:
            self._poll.cancel()
            self._poll = None
        if not self._waiting:
            return
        expected = self.due[0]
        if idle and expected not in self._called and idle > self.seconds_to_wait_for(expected):
            for turn in self._waiting.values():
                if not turn.done():
                    turn.set_exception(Strayed(expected))
        else:
            self._poll = asyncio.get_running_loop().call_later(POLL_SECONDS, self._watch, idle + POLL_SECONDS)

    def seconds_to_wait_for(self, expected: str) -> float:
        """Code may wait on timers of its own between steps.

        If it has yet to give a step up, that may be by a timeout around many steps, which began with the first of them.
        """
        started = self._record.steps[expected][0].started
        elapsed = self.seconds_into_attempt(started)
        since_last_result = min(elapsed, max(0, started.at - self._last_at) / SECOND)
        return SLACK_SECONDS + max(2 * since_last_result, 0 if self._abandoned.isdisjoint(self._waiting) else elapsed)

    def seconds_into_attempt(self, event: AnyEvent) -> float:
        """Time that the run spent paused or down does not count."""
        marks = (mark.at for mark in self._record.marks if mark.seq < event.seq)
        return max(0, event.at - max([self._record.accepted.at, *marks])) / SECOND
