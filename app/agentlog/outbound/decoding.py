"""What every protocol's decoder shares. A decoder takes a response's bytes, in any pieces, and gives a `Completion`.

It needs no connection and no agent. It says what the model sent; whether that will do as an answer is for the caller.
"""

import json
from abc import ABC, abstractmethod
from functools import partial
from typing import Any, Literal

import msgspec
import orjson
from msgspec import Struct

from agentlog import limits
from agentlog.errors import MALFORMED
from agentlog.event_stream import EventStreamParser, ServerEvent
from agentlog.log.events import Json
from agentlog.log.events.runs import Usage
from agentlog.messages import NO_JSON, Message, ToolCall, ends_an_answer, json_in
from agentlog.outbound.answer_text import ReasoningFilter, lone_closing_tag, without_reasoning
from agentlog.outbound.calls import CallFailed, Listener
from agentlog.outbound.model_errors import reported

_EVENT_BYTES = 8 * limits.OUTPUT_BYTES  # JSON may spend six bytes on a character
_STRAY_BYTES = 64 * limits.KIB
_COMPACT: dict[str, Any] = {"ensure_ascii": False, "separators": (",", ":")}


class Completion(Struct):
    message: Message
    finish_reason: str | None  # in the provider's own words
    model: str
    usage: Usage | None
    reasoning: str = ""  # that was left in the text, and has been taken out of it
    replaces_stream: bool = False  # the listener was given text that the answer does not begin with

    @property
    def is_whole(self) -> bool:
        return ends_an_answer(self.finish_reason)


class TextEvent(msgspec.Struct, gc=False, kw_only=True):
    """The base of each protocol's event of plain text. An event with any sign of an error does not fit it."""

    error: None = None
    object: Literal["chat.completion.chunk", None] = None


def _keep_stray(strays: bytearray, line: bytes) -> None:
    """Some servers write an error into the stream as it is, or as a field `error`."""
    strays += line[: _STRAY_BYTES - len(strays)]


class Decoder(ABC):
    """`feed` and `end` raise `CallFailed` if the response reports an error, is malformed or stops halfway."""

    def __init__(self, listener: Listener | None = None, starts_in_reasoning: bool = False) -> None:
        self.done = False  # the model has said that its reply ends here, though its usage may follow
        self.over = False  # nothing more will follow, so reading can stop
        self.finish_reason: str | None = None
        self.model = ""
        self.usage: Usage | None = None
        self.listener = listener
        self._is_stream: bool | None = None
        self._body = bytearray()  # of a response that is no stream
        self._strays = bytearray()
        # Not a method: that would make a cycle, which would keep the listener's whole run in memory after its end.
        self._parser = EventStreamParser(_EVENT_BYTES, partial(_keep_stray, self._strays))
        self._starts_in_reasoning = starts_in_reasoning
        self._filter = ReasoningFilter(starts_in_reasoning)
        self._may_start_in_reasoning = self._trusts_cut_text = False
        self.began_in_reasoning: bool | None = None  # with no opening tag; None if the reply does not tell
        self._chars = 0
        self._reasoning_parts: list[str] = []  # reasoning that came among the parts of the text
        self._has_surrogates = False  # some text held half of a surrogate pair
        self._high_surrogate = ""  # the last fragment ended with it, and the next may complete the pair

    @abstractmethod
    def _event(self, event: Json) -> None:
        """Take one event of a stream, or a whole response."""

    @abstractmethod
    def _text_event(self, data: bytes) -> str | None:
        """Take an event that is nothing but the next piece of the answer, and return that piece to be passed on.

        For any other event, change nothing, and return None or raise msgspec's error. Nearly all events are such
        pieces, and msgspec checks their shape without building the rest of them, in about a third of the time.
        """

    @abstractmethod
    def _assemble(self) -> tuple[str, list[ToolCall], Json]:
        """The reply's text, its calls, and the provider's own fields."""

    def hold_back_text(self, *, trust_cut_text: bool = False) -> None:
        """The reply may start in reasoning. Show nothing before `</think>`, unless it ends whole without one."""
        self._trusts_cut_text = trust_cut_text  # it is an answer even if it does not end whole
        self._may_start_in_reasoning, self._filter = True, ReasoningFilter(starts_in_reasoning=True)

    def feed(self, chunk: bytes) -> None:
        if self._is_stream is None:  # by its first byte, since servers mislabel both kinds
            if not (chunk := chunk.lstrip()):
                return
            self._is_stream = not chunk.startswith((b"{", b"["))
        try:
            if not self._is_stream:
                self._body += chunk
                if len(self._body) > _EVENT_BYTES:
                    raise ValueError
                return
            self._take_all(self._parser.feed(chunk))
        except MALFORMED:
            raise malformed() from None

    def end(self) -> Completion:
        try:
            if self._body:
                self._take(bytes(self._body), None)
            elif not self.over:
                self.feed(b"\n\n")  # a last event may lack its blank line
            if b"error" in self._strays.lower():
                raise reported(self._error_in(bytes(self._strays).removeprefix(b"error:")))
            if not self.done:
                raise unfinished()
            return self._completion()
        except MALFORMED:
            raise malformed() from None

    def _take_all(self, events: list[ServerEvent]) -> None:
        """Pieces of text that arrive together reach the listener as one."""
        pieces: list[str] = []
        for event in events:
            if self.over:
                break
            try:
                piece = None if self.done or event.name == b"error" else self._text_event(event.data)
            except (msgspec.DecodeError, UnicodeDecodeError):
                piece = None
            if piece is not None:
                pieces.append(piece)
                continue
            if pieces:
                self._hear_text("".join(pieces))
                pieces.clear()
            self._take(event.data, event.name)
        if pieces:
            self._hear_text("".join(pieces))

    def _take(self, data: bytes, name: bytes | None) -> None:
        if name == b"error":
            raise reported(self._error_in(data))
        if data.strip() == b"[DONE]":
            self._on_done_marker()
            return
        if not data.strip():
            return
        try:
            event = orjson.loads(data)
        except ValueError:
            event, self._has_surrogates = json.loads(data.decode(errors="replace")), True
        if type(event) is list:  # Gemini wraps an error so
            (event,) = event
        if event.get("error") or "error" in (event.get("object"), event.get("type")):
            raise reported(self._error_in(data))
        self._event(event)

    def _on_done_marker(self) -> None:
        self.over = True

    @staticmethod
    def _error_in(data: bytes) -> object:
        try:
            error = orjson.loads(data)
        except ValueError:
            return data.decode(errors="replace").strip()
        error = error[0] if isinstance(error, list) and error else error
        return error["error"] if isinstance(error, dict) and isinstance(error.get("error"), dict) else error

    def _completion(self) -> Completion:
        text, calls, own = self._assemble()
        if self._has_surrogates:
            text, own = _mended(text), _mended(own)
            calls = [ToolCall(*_mended([call.id, call.name, call.arguments, call.own])) for call in calls]
        text, reasoning, replaces_stream = self._split(text, has_own_fields=any(own.values()))
        reasoning = _mended("".join(self._reasoning_parts)) + reasoning
        if calls or own:
            # Raises if they are too deep to write. The brackets stand for the event or request that will hold them.
            orjson.dumps([[[[[[own, [call.own for call in calls]]]]]]])
        if self.finish_reason is None:
            # With no finish reason, a stream that was cut looks like a whole one, so its calls must parse.
            if any(call.parsed() is None for call in calls):
                raise unfinished()
        elif not calls and self.finish_reason in ("tool_calls", "tool_use"):
            raise CallFailed("the model's tool call did not arrive", retry=True)
        calls = [
            ToolCall(call.id or f"call_{n}", call.name, call.arguments.strip() or "{}", call.own)
            for n, call in enumerate(calls, 1)
        ]
        message = Message("assistant", (text, *calls), own)
        finish_reason, model = _mended(self.finish_reason), _mended(self.model)
        return Completion(message, finish_reason, model, self.usage, reasoning, replaces_stream)

    def _split(self, text: str, *, has_own_fields: bool) -> tuple[str, str, bool]:
        """The answer, the reasoning, and whether the text was split elsewhere while it streamed.

        A server that sends fields of its own has put the reasoning there, and not in the text.
        """
        is_held_back, is_whole = self._may_start_in_reasoning, ends_an_answer(self.finish_reason)
        if lone_closing_tag(text):
            self.began_in_reasoning = True
        # A reply of only tool calls or JSON tells nothing: a server may have held the model to that form.
        elif is_held_back and is_whole and (has_own_fields or (text.strip() and json_in(text) is NO_JSON)):
            self.began_in_reasoning = False
        is_cut_in_reasoning = is_held_back and not (has_own_fields or is_whole or self._trusts_cut_text)
        answer, reasoning = without_reasoning(text, self._starts_in_reasoning or is_cut_in_reasoning)
        if "</think>" not in text:
            return answer, reasoning, False
        streamed, _ = ReasoningFilter(self._starts_in_reasoning or is_held_back).feed(text)
        return answer, reasoning, not answer.startswith(streamed)

    # For subclasses, as output arrives.

    def _finish(self, reason: object) -> None:
        """A bad reason is not undone by a good one after it."""
        if reason in (None, "", "null"):
            return
        if reason in ("error", "network_error", "insufficient_system_resource"):
            raise CallFailed(f"the model gave up: {reason}", retry=True)
        if ends_an_answer(self.finish_reason):
            self.finish_reason = str(reason)[:100]

    def _count(self, chars: int) -> None:
        self._chars += chars
        check_size(self._chars)

    def _hear_text(self, fragment: str) -> None:
        self._count(len(fragment))
        if self.listener is None:
            return
        if self._has_surrogates:
            fragment, self._high_surrogate = self._high_surrogate + fragment, ""
            if "\ud800" <= fragment[-1:] <= "\udbff":
                fragment, self._high_surrogate = fragment[:-1], fragment[-1]
            fragment = _mended(fragment)
        answer, reasoning = self._filter.feed(fragment)
        if reasoning:
            self.listener.unseen(reasoning)
        if self._filter.is_markup:
            self.listener.unseen(answer)
        elif answer:
            self.listener.text(answer)

    def _hear_unseen(self, fragment: str) -> None:
        self._count(len(fragment))
        if self.listener:
            self.listener.unseen(_mended(fragment) if self._has_surrogates else fragment)


def check_size(chars: int) -> None:
    if chars > limits.OUTPUT_BYTES:
        raise CallFailed(f"the model's output is longer than {limits.OUTPUT_BYTES} characters")


def malformed() -> CallFailed:
    return CallFailed("the model sent something that is not a reply", retry=True)


def unfinished() -> CallFailed:
    return CallFailed("the model's stream ended before its answer did", retry=True)


def text_of(value: object) -> str:
    """A field that must be text, if it is there."""
    if value is None or isinstance(value, str):
        return value or ""
    raise TypeError


def arguments_of(value: object) -> str:
    """A call's arguments, which some servers give as an object."""
    return text_of(value) if value is None or isinstance(value, str) else json.dumps(value, **_COMPACT)


def tokens(count: object) -> int:
    """A provider's count, or 0 if it gave none that can be true."""
    return count if type(count) is int and 0 <= count < 2**31 else 0


def usage_of(prompt: object, completion: object, total: object, cached: object, written: object) -> Usage | None:
    """`prompt` includes the tokens that were `cached`, or `written` to the cache.

    Some providers leave reasoning out of `completion`, and yet charge for it. It then shows only in the `total`.
    """
    if tokens(prompt) != prompt or tokens(completion) != completion or not (prompt or completion):
        return None
    read = tokens(prompt)
    usage = Usage(prompt_tokens=read, completion_tokens=max(tokens(completion), tokens(total) - read))
    if hits := min(tokens(cached), read):
        usage["cached_tokens"] = hits
    if writes := min(tokens(written), read - hits):
        usage["cache_write_tokens"] = writes
    return usage


def _mended(value: Any) -> Any:
    """With the halves of each surrogate pair joined, and a replacement character for a half that is alone."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {_mended(key): _mended(item) for key, item in value.items()}
    return [_mended(item) for item in value] if isinstance(value, list) else value
