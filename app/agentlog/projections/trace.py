"""A run as the commands print it with `--json`, and what each of its steps sent and got back."""

from agentlog.log.events import Json
from agentlog.log.references import digest_of
from agentlog.projections.record import Attempt, Record
from agentlog.projections.requests import exact_request
from agentlog.projections.summary import summary_json
from agentlog.projections.turns import Turns
from agentlog.projections.view import RunView, StepView


def trace_json(run: RunView) -> Json:
    return summary_json(run) | {
        "ms": run.elapsed_ms,
        "parent": run.parent,
        "answer": run.answer,
        "partial_answer": run.partial_answer,
        "detail": run.detail,
        "notes": run.notes,
        "steps": [step_json(step) for step in run.steps],
        "marks": [
            {"type": mark.type, "seq": mark.seq, "offset_ms": mark.offset_ms, "detail": mark.detail}
            for mark in run.marks
        ],
    }


def step_json(step: StepView) -> Json:
    return {
        "step": step.name,
        "attempt": step.attempt,
        "seq": step.seq,
        "kind": step.kind,
        "agent": step.agent,
        "status": step.status,
        "offset_ms": step.offset_ms,
        "ms": step.elapsed_ms,
        "prompt_tokens": step.prompt_tokens,
        "completion_tokens": step.completion_tokens,
        "cached_tokens": step.cached_tokens,
        "estimated": step.estimated,
        "cost": step.cost,
        "writes": step.writes,
        "tool": step.tool,
        "calls": step.calls,
        "text": step.text,
        "error": step.error,
    }


def _response(attempt: Attempt) -> Json | None:
    """A failed attempt has one too, if a model's reply would not do."""
    payload: Json = dict(attempt.outcome.payload) if attempt.outcome else {}
    return {name: payload[name] for name in ("text", "data") if name in payload} or None


def exchange(record: Record, attempt: Attempt, memory: Turns) -> Json:
    """`exact` says that the request has its recorded digest, and `sent` that it was acted on. Raises `Erased`."""
    request = exact_request(record, attempt, memory)
    return {
        "request": request,
        "exact": digest_of(request) == attempt.started.payload["digest"],
        "sent": "source" not in attempt.started.envelope and attempt.started.envelope["kind"] != "cache",
        "response": _response(attempt) or _decision(attempt),
        "error": attempt.failed.payload["detail"] if attempt.failed else None,
    }


def _decision(attempt: Attempt) -> Json | None:
    if not (decided := attempt.decided):
        return None
    data = {"decision": decided.envelope["decision"], "actor": decided.envelope.get("actor")}
    return {"text": decided.payload["reason"], "data": data}
