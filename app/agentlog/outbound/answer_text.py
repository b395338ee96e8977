"""Telling a model's answer from what a careless server leaves in the same text: reasoning, and tool calls as markup."""

import re
from collections.abc import Collection

from agentlog.messages import NO_JSON, json_in

_REASONING = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "reasoning", "seed:think")},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",  # gpt-oss
}
_CALL_MARKUP = (
    "<tool_call>", "<tool_calls>", "<tool_use>", "<function=", "<function_calls>", "<invoke ", "<minimax:tool_call>",
    "<seed:tool_call>", "<|tool_call", "<|python_tag|>", "<｜tool▁call", "<｜DSML｜", "<｜｜DSML｜", "[TOOL_CALLS]",
)  # fmt: skip
_OPENINGS = (*_REASONING, *_CALL_MARKUP)
_FIRST_CHARS = frozenset(("", *(tag[0] for tag in _OPENINGS)))
_TAG_CHARS = max(map(len, _OPENINGS))
_SPACE = re.compile(r"\s*")
_MOST_SPACE = 1000  # characters of space kept before an answer; some models write only space until they are stopped
# Some chat templates write the opening tag themselves, so that the reply has only the closing one. An answer that
# speaks of the tag has it in quotes, or as a word between spaces.
_CLOSING_ALONE = re.compile(r"""(?<![ `'"])</think>|</think>(?![ `'".,])""")


class ReasoningFilter:
    """Sorts text as it arrives. Only tags at its very start count, so that an answer can speak of them."""

    __slots__ = ("_closing", "_decided", "_held", "_reasoned", "is_markup")

    def __init__(self, starts_in_reasoning: bool) -> None:
        self._held = ""  # it may yet turn out to be a tag
        self._closing = "</think>" if starts_in_reasoning else ""  # inside reasoning, the tag that ends it
        self._decided = self._reasoned = False
        self.is_markup = False  # the answer begins like a tool call

    def feed(self, fragment: str) -> tuple[str, str]:
        """What is now known to be answer, and what to be reasoning."""
        if self._decided:
            return fragment, ""
        if not (self._held or self._closing or fragment[:1] in _FIRST_CHARS or fragment[0].isspace()):
            self._decided = True  # as nearly every reply is, by its first character
            return fragment, ""
        text, at = self._held + fragment, 0
        reasoning: list[str] = []
        while True:
            if self._closing:
                end = text.find(self._closing, at)
                if end < 0:
                    undecided = max(at, len(text) - len(self._closing))
                    self._held = text[undecided:]
                    return "", "".join([*reasoning, text[at:undecided]])
                reasoning.append(text[at:end])
                at, self._closing, self._reasoned = end + len(self._closing), "", True
            start = _SPACE.match(text, at).end()  # type: ignore[union-attr]
            head = text[start : start + _TAG_CHARS]
            opening = next((tag for tag in _REASONING if head.startswith(tag)), None)
            if opening is None:
                break
            at, self._closing = start + len(opening), _REASONING[opening]
        rest = text[start if self._reasoned else max(at, start - _MOST_SPACE) :]
        self.is_markup = head.startswith(_CALL_MARKUP)
        self._decided = self.is_markup or not any(tag.startswith(head) for tag in _OPENINGS)
        self._held = "" if self._decided else rest
        return (rest if self._decided else ""), "".join(reasoning)

    def rest(self) -> tuple[str, str]:
        """What was still held when the text ended."""
        return ("", self._held) if self._closing else (self._held, "")


def lone_closing_tag(text: str) -> re.Match[str] | None:
    """The `</think>` that ends the reasoning in a whole text, if that has no opening tag."""
    closing = _CLOSING_ALONE.search(text) if "</think>" in text else None
    return closing if closing and "<think>" not in text[: closing.start()] and json_in(text) is NO_JSON else None


def without_reasoning(text: str, starts_in_reasoning: bool) -> tuple[str, str]:
    """The answer and the reasoning in a whole text."""
    if not starts_in_reasoning and (closing := lone_closing_tag(text)):
        return text[closing.end() :].lstrip(), text[: closing.start()].rstrip()
    sorter = ReasoningFilter(starts_in_reasoning)
    (answer, reasoning), (last_answer, last_reasoning) = sorter.feed(text), sorter.rest()
    return answer + last_answer, reasoning + last_reasoning


def begins_like_a_call(text: str) -> bool:
    return text.lstrip().startswith(_CALL_MARKUP)


def is_call_as_text(text: str, tools: Collection[str]) -> bool:
    """Whether a whole reply is a tool call that the server failed to read. `tools` are the names that were offered."""
    ends_like_a_call = text.rstrip().endswith((">", "}", "]", ")"))
    if begins_like_a_call(text):
        return ends_like_a_call or "{" in text
    if not tools:
        return False
    if ends_like_a_call and any(tag in text for tag in _CALL_MARKUP):
        return True
    value = json_in(text)
    call = value[0] if isinstance(value, list) and value else value
    return isinstance(call, dict) and str(call.get("name")) in tools and ("arguments" in call or "parameters" in call)
