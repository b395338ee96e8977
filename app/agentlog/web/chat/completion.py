"""One client's view of a run, as a chat completion or its chunks. It holds what the run's MCP result does."""

from agentlog.catalog.entries import App
from agentlog.errors import Code
from agentlog.log.event import SECOND, AnyEvent
from agentlog.log.events import Json
from agentlog.log.events.runs import is_about_a_step
from agentlog.projections.partner import progress
from agentlog.runtime.runtime import Runtime
from agentlog.web.chat.errors import error_body
from agentlog.web.chat.request import ChatRequest
from agentlog.web.mcp.delivery import result_for
from agentlog.web.sse import RunFeed, encode

_SHOWN_ELSEWHERE = ("status", "answer", "agent", "isError", "errorCode", "errorDescription")
_WARNINGS = {
    "made": " An action was carried out, and asking again could repeat it.",
    "possible": " An action may have been carried out, and asking again could repeat it.",
}


def frame(value: Json) -> bytes:
    return b"data: %b\n\n" % encode(value)


def _run_error(code: Code, about: Json) -> Json:
    """A chat UI shows only the message, so that is where its user must learn of a write."""
    return error_body(code, code.description + _WARNINGS.get(about["sideEffects"], ""), agentlog=about)


class CompletionFeed(RunFeed):
    """Until `open`, it keeps its text back, and is done as soon as it has any."""

    __slots__ = ("_app", "_chat", "_is_open", "_live", "_runtime", "_sent", "_sent_chars", "_start", "is_over")

    def __init__(self, runtime: Runtime, app: App, chat: ChatRequest, start: int, *, live: bool) -> None:
        """`live` passes text on as it is written. Otherwise the answer comes in one piece."""
        super().__init__()
        self._runtime, self._app, self._chat, self._start, self._live = runtime, app, chat, start, live
        self._sent: list[str] = []
        self._sent_chars = 0
        self._is_open = self.is_over = False

    def show(self, event: AnyEvent) -> bytes:
        self.is_over = bool(self.record.ended or (self.record.needs_caller and event.seq >= self._start))
        text = None if self.is_over else self._next_text(event)
        if not self._is_open:
            self.done = self.is_over or bool(text)
            return b""
        self.done = self.is_over
        if self.is_over:
            return self._last_frames()
        return self._delta({"content": text}) if text else b""

    def can_wait(self, event: AnyEvent) -> bool:
        return is_about_a_step(event) and not (self._live and progress(event))

    def _next_text(self, event: AnyEvent) -> str | None:
        update = progress(event) if self._live else None
        if not (update and update.text):
            return None
        if update.offset != self._sent_chars:  # the answer has begun again, and no chunk can be taken back
            self._live = False
            return None
        self._sent.append(update.text)
        self._sent_chars += len(update.text)
        return update.text

    def open(self) -> bytes:
        """Begin the stream. Returns its frames so far."""
        self._is_open, self.done = True, self.is_over
        first = self._delta({"role": "assistant", "content": "".join(self._sent)})
        return first + self._last_frames() if self.is_over else first

    def whole(self) -> Json:
        """The response of a run that is over: a completion, or an error."""
        result = result_for(self._runtime, self._app, self.record)
        content = result["structuredContent"]
        about = {name: value for name, value in content.items() if name not in _SHOWN_ELSEWHERE}
        about["receipt"] = result["_meta"]["agentlog/receipt"]
        if result["isError"]:
            return _run_error(Code(content["errorCode"]), about)
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": content["answer"], "refusal": None},
            "logprobs": None,
            "finish_reason": "length" if content.get("answerIncomplete") else "stop",
        }
        return self._head("chat.completion") | {"choices": [choice], "usage": self._usage(), "agentlog": about}

    def interruption(self) -> bytes:
        """The last frame of a stream whose run goes on, and so may yet write."""
        effects = "made" if self.record.side_effects == "made" else "possible"
        return frame(_run_error(Code.UNAVAILABLE, {"runId": self.record.id, "sideEffects": effects}))

    def _last_frames(self) -> bytes:
        whole, sent = self.whole(), "".join(self._sent)
        if "error" in whole:
            return frame(whole)
        (choice,), about = whole["choices"], whole["agentlog"]
        answer = choice["message"]["content"]
        if not answer.startswith(sent):
            about |= {"answer": answer, "sideEffects": self.record.side_effects}
            return frame(_run_error(Code.ANSWER_RESTARTED, about))
        frames = [self._delta({"content": answer[len(sent) :]})] if len(answer) > len(sent) else []
        frames.append(self._delta({}, choice["finish_reason"], agentlog=about))
        if self._chat.include_usage:
            frames.append(frame(self._head("chat.completion.chunk") | {"choices": [], "usage": whole["usage"]}))
        return b"".join([*frames, b"data: [DONE]\n\n"])

    def _delta(self, delta: Json, finish_reason: str | None = None, **fields: object) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return frame(self._head("chat.completion.chunk") | {"choices": [choice], **fields})

    def _head(self, kind: str) -> Json:
        created = self.record.accepted.at // SECOND
        return {"id": f"chatcmpl-{self.record.id}", "object": kind, "created": created, "model": self._chat.model}

    def _usage(self) -> Json:
        """Of every model call in the run."""
        prompt = completion = 0
        for attempts in self.record.steps.values():
            for attempt in attempts:
                if attempt.outcome and (usage := attempt.outcome.envelope.get("usage")):
                    prompt, completion = prompt + usage["prompt_tokens"], completion + usage["completion_tokens"]
        return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
