"""Hearing one attempt's output: it is metered, and recorded in fragments: the first at once, the rest in turns."""

import asyncio
from collections.abc import Callable

import orjson

from agentlog.engine.budget import priced
from agentlog.engine.pacing import Pacer
from agentlog.engine.steps import Step
from agentlog.log.events.runs import Fragment, Usage
from agentlog.outbound.calls import estimate_tokens

FRAGMENT_CHARS = 100_000  # small enough for one SSE event, however it is escaped


class Streaming:
    __slots__ = (
        "_on_output", "_output_bytes", "_pacer", "_pending", "_prompt_tokens", "_record", "_resume", "_scheduled",
        "_step", "offset",
    )  # fmt: skip

    def __init__(
        self,
        step: Step,
        pacer: Pacer,
        record: Callable[[Fragment, str], None],
        on_output: Callable[["Streaming"], None] | None,
    ) -> None:
        self._step, self._pacer, self._record, self._on_output = step, pacer, record, on_output
        self._pending: list[str] = []
        self._scheduled = False  # it has a turn coming
        self._resume: Callable[[], None] | None = None
        self._output_bytes = 0
        self._prompt_tokens: int | None = None
        self.offset = 0  # characters recorded so far

    def text(self, fragment: str) -> None:
        if fragment:
            if self.offset:
                self._schedule()
            elif not self._pending:  # not at once, so that it takes along the rest of what the same read brought
                asyncio.get_running_loop().call_soon(self._flush)
            self._pending.append(fragment)
            self.unseen(fragment)

    def unseen(self, fragment: str) -> None:
        self._output_bytes += len(fragment.encode())
        if self._on_output:
            self._on_output(self)

    def read_later(self, resume: Callable[[], None]) -> bool:
        if self._step.answering and not self.offset:  # someone may be waiting for its first word
            return False
        self._schedule()
        if is_busy := self._pacer.is_busy:
            self._resume = resume
        return is_busy

    def begin_turn(self) -> None:
        if resume := self._resume:
            self._resume = None
            resume()

    def end_turn(self) -> bool:
        self._scheduled = False
        self._flush()
        self._scheduled = self._resume is not None
        return self._scheduled

    @property
    def step(self) -> str:
        return self._step.name

    @property
    def heard(self) -> bool:
        return self._output_bytes > 0

    def usage(self, reported: Usage | None = None) -> Usage | None:
        """What a model's attempt has used: as its provider counted or, failing that, by estimate."""
        step = self._step
        if step.billed is None or step.kind == "cache":
            return None
        if reported is None:
            if not step.model:
                return None
            if self._prompt_tokens is None:
                asks = step.model.request.in_full()
                said = [asks[name] for name in ("system", "messages", "tools")]
                self._prompt_tokens = estimate_tokens(orjson.dumps(said).decode())
            completion_tokens = (self._output_bytes + 3) // 4
            reported = {"prompt_tokens": self._prompt_tokens, "completion_tokens": completion_tokens, "estimated": True}
        return priced(reported, step.billed[1])

    def close(self) -> None:
        """What is still pending goes out with the step's outcome, unless it is too much for one event."""
        if self._pending and sum(map(len, self._pending)) > FRAGMENT_CHARS:
            self._flush()
        self._pending = []
        self.begin_turn()  # so that no connection stays paused

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._pacer.schedule(self)

    def _flush(self) -> None:
        text, self._pending = "".join(self._pending), []
        for start in range(0, len(text), FRAGMENT_CHARS):
            piece = text[start : start + FRAGMENT_CHARS]
            self._record({"step": self._step.name, "offset": self.offset, "answering": self._step.answering}, piece)
            self.offset += len(piece)
