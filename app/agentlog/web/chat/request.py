"""Reading the body of a chat completion."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, TypeVar

from agentlog import limits
from agentlog.errors import Code, Refused
from agentlog.log.events import Json
from agentlog.log.events.runs import Turn
from agentlog.log.subjects import checked_labels, checked_subject
from agentlog.web.chat.errors import BadParameter

T = TypeVar("T")

_READ = {"model", "messages", "stream", "stream_options", "user", "metadata"}
# An agent has its own settings for these. Chat UIs send them unasked, so they are passed over, and named in a header.
_IGNORED = {
    "temperature", "top_p", "frequency_penalty", "presence_penalty", "seed", "max_tokens", "max_completion_tokens",
    "reasoning_effort", "verbosity", "parallel_tool_calls", "service_tier", "store", "safety_identifier",
    "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
}  # fmt: skip
# Any other parameter is refused, unless it asks for nothing: it has one of these values or, if not listed, is empty.
_DEFAULTS: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "modalities": (["text"],),
    "response_format": ({"type": "text"},),
    "tool_choice": ("auto", "none"),
    "function_call": ("auto", "none"),
    "web_search_options": (),  # an empty one turns searching on
}
NO_QUESTION = "[no message]"  # before a greeting that opens a history, since providers want a user to speak first


class ChatMessage(NamedTuple):
    role: str
    text: str


@dataclass(slots=True)
class ChatRequest:
    model: str
    messages: list[ChatMessage]  # the last is the user's
    stream: bool
    include_usage: bool
    user: str | None
    labels: dict[str, str] | None
    ignored: list[str]

    def sides(self) -> list[str]:
        """Questions and answers in alternation, ending with the new question.

        A caller's system message is part of the question that it stands next to, and has only a user's authority.
        """
        groups = groupby(self.messages, lambda message: message.role == "assistant")
        texts = ["\n\n".join([message.text for message in group]) for _, group in groups]
        return [NO_QUESTION, *texts] if self.messages[0].role == "assistant" else texts

    def before_last_answer(self) -> list[ChatMessage]:
        """The messages of the request that the last answer replied to."""
        roles = [message.role == "assistant" for message in self.messages]
        starts = (n for n in range(len(roles) - 1, 0, -1) if roles[n] and not roles[n - 1])
        return self.messages[: next(starts, 0)]


def given_turns(sides: list[str]) -> list[Turn]:
    """The history as a new conversation remembers it. The numbers end at 0, since its own turns begin at 1."""
    pairs = list(zip(sides[::2], sides[1::2], strict=False))
    return [Turn(turn=n, question=q, answer=a, calls=[]) for n, (q, a) in enumerate(pairs, 1 - len(pairs))]


def parse_request(body: object) -> ChatRequest:
    """Raises `Refused`."""
    if not isinstance(body, dict):
        raise Refused(Code.INVALID_REQUEST)
    ignored = []
    for name, value in body.items():
        if name in _IGNORED and value is not None:
            ignored.append(name)
        elif name not in _READ and value is not None and value not in _DEFAULTS.get(name, ([], {})):
            raise _unsupported(name)
    model, stream, options = body.get("model"), body.get("stream"), body.get("stream_options") or {}
    if not isinstance(model, str):
        raise BadParameter("model", "must be the name of an agent or a team")
    if not isinstance(stream, bool | None):
        raise BadParameter("stream", "must be true or false")
    if not isinstance(options, dict):
        raise BadParameter("stream_options", "must be an object")
    user, labels = _metadata(body, "user", checked_subject), _metadata(body, "metadata", checked_labels)
    messages = _messages(body.get("messages"))
    return ChatRequest(model, messages, bool(stream), bool(options.get("include_usage")), user, labels, ignored)


def _unsupported(name: str) -> BadParameter:
    why = "is not supported: an agent takes text, uses its own tools, and gives one answer in its own format"
    return BadParameter(name, why, Code.UNSUPPORTED_PARAMETER)


def _metadata(body: Json, name: str, checked: Callable[[object], T]) -> T | None:
    try:
        return None if body.get(name) in (None, "") else checked(body[name])
    except ValueError as error:
        raise BadParameter(name, f"is not valid ({error})", Code.INVALID_METADATA) from None


def _messages(given: object) -> list[ChatMessage]:
    if not (isinstance(given, list) and 0 < len(given) <= limits.CHAT_MESSAGES):
        raise BadParameter("messages", f"must be a list of 1 to {limits.CHAT_MESSAGES} messages")
    messages = [_message(message, f"messages[{n}]") for n, message in enumerate(given)]
    last = next((message for message in reversed(messages) if message.role != "system"), None)
    if not (last and last.role == "user" and last.text.strip()):
        raise BadParameter("messages", "must end with a user's message that is not blank")
    if len(last.text.encode()) > limits.MESSAGE_BYTES:
        raise BadParameter("messages", f"must end with a message of at most {limits.MESSAGE_BYTES} bytes")
    return messages


def _message(given: object, place: str) -> ChatMessage:
    if not isinstance(given, dict):
        raise BadParameter(place, "must be an object")
    role, content = given.get("role"), given.get("content")
    if role not in ("user", "assistant", "system", "developer"):
        raise _unsupported(f"{place}.role")
    for name in ("tool_calls", "function_call", "audio"):
        if given.get(name):
            raise _unsupported(f"{place}.{name}")
    if isinstance(content, list):
        content = "\n".join([_text_part(part, f"{place}.content[{n}]") for n, part in enumerate(content)])
    if not isinstance(content, str):
        raise BadParameter(f"{place}.content", "must be text")
    return ChatMessage("system" if role == "developer" else role, content)


def _text_part(part: object, place: str) -> str:
    if not isinstance(part, dict):
        raise BadParameter(place, "must be an object")
    if part.get("type") != "text":
        raise _unsupported(f"{place}.{part.get('type')}")
    if not isinstance(text := part.get("text"), str):
        raise BadParameter(f"{place}.text", "must be text")
    return text
