"""What a partner sees of a run: progress, and one tool result. Never prompts, reasoning or tool traffic."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from agentlog.errors import Code
from agentlog.log.event import AnyEvent
from agentlog.log.events import Json
from agentlog.log.events.runs import RUN_ACCEPTED, RUN_PAUSED, RUN_RECOVERED, STEP_FINISHED, STEP_STREAMED
from agentlog.messages import json_in
from agentlog.projections.record import Record

_STATUSES = {RUN_ACCEPTED.name: "accepted", RUN_RECOVERED.name: "recovered"}


class Progress(NamedTuple):
    status: str
    text: str | None = None
    offset: int = 0  # where the text belongs in the answer; 0 again means that the answer starts over


def awaits_approval(event: AnyEvent) -> bool:
    return event.type == RUN_PAUSED.name and event.envelope["wait"] == "approval"


def progress(event: AnyEvent) -> Progress | None:
    kind, facts, content = event.type, event.envelope, event.content
    if kind == STEP_STREAMED.name:
        return Progress("answering", content["text"], facts["offset"]) if content and facts["answering"] else None
    if kind == STEP_FINISHED.name:
        if content is None or (offset := facts.get("streamed")) is None:
            return None
        if "replaces_stream" in content.get("data", {}):  # the reply does not begin with what was streamed
            offset = 0
        rest = content["text"][offset:]
        return Progress("answering", rest, offset) if rest else None
    if kind in _STATUSES:
        return Progress(_STATUSES[kind])
    return Progress("waiting") if awaits_approval(event) else None


def public_agent(display: Json) -> Json:
    return {
        "id": display["id"],
        "name": display["name"],
        "description": display["description"],
        "iconUrl": display["icon_url"],
    }


def tool_error(code: Code, known: Json) -> Json:
    """A failure as a tool result, with whatever else is known of the call."""
    status = {Code.MCP_AUTHORIZATION_REQUIRED: "authorization_required", Code.EXECUTION_CANCELLED: "CANCELLED"}
    failure = {"status": status.get(code, "FAILED"), "errorCode": code.value, "errorDescription": code.description}
    return {
        "content": [{"type": "text", "text": f"{code}: {code.description}"}],
        "structuredContent": {"isError": True, **failure, **known},
        "isError": True,
    }


def _completed(answer: str, ending: Mapping[str, object], known: Json) -> Json:
    content, texts = {"status": "COMPLETED", "answer": answer, **known}, [answer]
    if "structured" in ending:
        content["output"] = json_in(answer)
    if "incomplete" in ending:
        content["answerIncomplete"] = True
        texts.append("[This answer was cut short.]")
    blocks = [{"type": "text", "text": text} for text in texts]
    return {"content": blocks, "structuredContent": content, "isError": False}


def tool_result(record: Record, requirements: Sequence[Json]) -> Json:
    """The result of a run that has ended or paused."""
    final = record.ended or record.paused
    assert final, "the run is still going"
    accepted = record.accepted
    known: Json = {"conversationId": accepted.envelope["conversation"], "runId": accepted.stream}
    if (run_input := accepted.content) is None or final.content is None:
        result = tool_error(Code.RESULT_ERASED, known)
    else:
        known["requestId"] = run_input["request_id"]
        known["agent"] = public_agent(run_input["setup"]["display"])
        known["authorizationRequirements"] = requirements
        if (answer := record.answer) is not None:
            result = _completed(answer, final.content, known)
        elif code := record.code:
            if (partial := record.partial_answer) is not None:
                known["partialAnswer"] = partial
            result = tool_error(code, known)
        else:
            result = tool_error(Code.MCP_AUTHORIZATION_REQUIRED, known | {"executionStarted": True})
    if result["isError"]:
        result["structuredContent"]["sideEffects"] = record.side_effects
    if record.ended and (omitted := record.ended.envelope.get("omitted")):
        result["structuredContent"]["omittedTurns"] = omitted
    result["_meta"] = {"agentlog/receipt": {"runId": final.stream, "seq": final.seq, "hash": final.hash.hex()}}
    return result


def shortened(result: Json, answer_chars: int) -> Json:
    """A result that fits an SSE event: the text copy is cut first, and the answer itself only past `answer_chars`."""
    content = result["structuredContent"]
    if "partialAnswer" in content:
        cut = {"partialAnswer": content["partialAnswer"][:answer_chars], "answerTruncated": True}
        return {**result, "structuredContent": content | cut}
    answer, note = content["answer"], "The whole answer is in structuredContent.answer."
    if len(answer) > answer_chars:
        content = {**content, "answer": answer[:answer_chars], "answerTruncated": True}
        content.pop("output", None)
        note = "For the whole answer, repeat this call with Accept: application/json alone."
    return {
        **result,
        "content": [{"type": "text", "text": f"{answer[:2000]}\n\n[Shortened. {note}]"}, *result["content"][1:]],
        "structuredContent": content,
    }
