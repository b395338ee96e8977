"""Whether what a model sent will do as a reply. These are safety checks, the same for every protocol and every run."""

from agentlog.log.events import Json
from agentlog.messages import Message, ModelRequest
from agentlog.outbound.answer_text import begins_like_a_call, is_call_as_text
from agentlog.outbound.calls import CallFailed, Incomplete, Reply
from agentlog.outbound.decoding import Completion
from agentlog.outbound.encoding import is_blank


def judged(completion: Completion, request: ModelRequest, *, accept_incomplete: bool) -> Reply:
    """Raises `Incomplete` for a reply that was cut or filtered, and `CallFailed` for one that is worth asking again."""
    message, calls = completion.message, completion.message.calls
    data: Json = (
        {"finish_reason": completion.finish_reason, "model": completion.model} if completion.finish_reason else {}
    )
    if completion.reasoning:
        data["reasoning"] = completion.reasoning
    if completion.replaces_stream:
        data["replaces_stream"] = True
    cut = _why_cut(completion, request)
    if (cut or calls) and begins_like_a_call(message.text):
        data["markup"] = message.text
        message = Message("assistant", ("", *calls), message.own)
    reply = Reply(message.text, data | message.reply_data(), completion.usage)

    if cut:
        if calls or is_blank(reply.text) or not accept_incomplete:
            raise Incomplete(f"the model's reply is not whole: {cut}", reply=reply)
        return Reply(reply.text, {**(reply.data or {}), "incomplete": cut}, reply.usage)
    if calls and not request.tools:
        raise CallFailed("the model called a tool, and was given none", retry=True, reply=reply)
    if not calls and is_blank(reply.text):
        raise CallFailed("the model's reply has no answer in it", retry=True, reply=reply)
    if not calls and is_call_as_text(reply.text, [tool.name for tool in request.tools]):
        raise CallFailed("the model wrote a tool call as text, which is never run", retry=True, reply=reply)
    return reply


def _why_cut(completion: Completion, request: ModelRequest) -> str | None:
    if not completion.is_whole:
        return f"it ended with {completion.finish_reason!r}"
    # Several servers call every response `completed`, or give no reason at all, and vLLM says `tool_calls` once a call
    # has begun. Only the count then shows the cut.
    may_hide_a_cut = completion.finish_reason in (None, "completed") or completion.message.calls
    used = completion.usage["completion_tokens"] if completion.usage else None
    if may_hide_a_cut and used and used == request.max_tokens:
        return f"it used all {used} of max_tokens"
    return None
