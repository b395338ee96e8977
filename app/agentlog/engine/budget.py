"""What a run has spent, against its budget. Calls in flight count by estimate until their usage is known."""

from agentlog import limits
from agentlog.catalog.agents import Price
from agentlog.catalog.entries import Budget
from agentlog.log.events.runs import Usage
from agentlog.projections.record import Record

# The kinds of step that are no call to an agent, and so do not count towards `max_calls`.
FREE_KINDS = ("approval", "cache", "sleep", "tool", "tools", "clock", "function", "group", "request")


def priced(usage: Usage, price: Price | None) -> Usage:
    if price is None:
        return usage
    cost = usage["prompt_tokens"] * price.input + usage["completion_tokens"] * price.output
    if price.cached_input is not None:
        cost += usage.get("cached_tokens", 0) * (price.cached_input - price.input)
    if price.cache_write is not None:
        cost += usage.get("cache_write_tokens", 0) * (price.cache_write - price.input)
    return {**usage, "cost": cost / 1e6}


class Spending:
    __slots__ = ("_calls", "_in_flight", "budget", "chars", "cost", "metered", "tokens")

    def __init__(self, budget: Budget, record: Record) -> None:
        self.budget = budget
        self.metered = budget.max_tokens is not None or budget.max_cost is not None
        self.tokens, self.cost = 0, 0.0
        self.chars = record.reply_chars if record.steps else 0
        self._calls: set[str] = set()  # by step, so that a retry is no new call
        self._in_flight: dict[str, Usage] = {}
        for name, attempts in record.steps.items():
            for attempt in attempts:
                if attempt.started.envelope["kind"] not in FREE_KINDS:
                    self._calls.add(name)
                if attempt.failed and "too_long" in attempt.failed.envelope:
                    self.release(name)
                if attempt.outcome:
                    self.settle(name, attempt.outcome.envelope.get("usage"))

    def claim(self, step: str, kind: str) -> str | None:
        """Count a call that is about to start, or say which limit it would break."""
        if kind not in FREE_KINDS and step not in self._calls:
            if self.budget.max_calls is not None and len(self._calls) >= self.budget.max_calls:
                return f"max_calls of {self.budget.max_calls} reached"
            self._calls.add(step)
        return f"the run has produced over {limits.RUN_CHARS} characters" if self.chars > limits.RUN_CHARS else None

    def release(self, step: str) -> None:
        """A request that was too long is no call: the shorter one that follows takes its place."""
        self._calls.discard(step)

    def estimate(self, step: str, usage: Usage) -> None:
        self._in_flight[step] = usage

    def settle(self, step: str, usage: Usage | None) -> None:
        self._in_flight.pop(step, None)
        if usage:
            self.tokens += usage["prompt_tokens"] + usage["completion_tokens"]
            self.cost += usage.get("cost", 0)

    def overrun(self) -> str | None:
        """The limit on tokens or cost that has been passed, if one has."""
        flying, budget = self._in_flight.values(), self.budget
        tokens = self.tokens + sum(usage["prompt_tokens"] + usage["completion_tokens"] for usage in flying)
        if budget.max_tokens is not None and tokens > budget.max_tokens:
            return f"max_tokens of {budget.max_tokens} exceeded"
        if budget.max_cost is not None and self.cost + sum(usage.get("cost", 0) for usage in flying) > budget.max_cost:
            return f"max_cost of {budget.max_cost} exceeded"
        return None
