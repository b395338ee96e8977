"""A run as people look at it: its steps in time, and what each sent and got back."""

from collections.abc import Sequence
from typing import Any

from agentlog.log.event import AnyEvent, iso, now
from agentlog.log.events import Json
from agentlog.projections.record import Attempt, Record
from agentlog.projections.requests import exact_request, request_digest


def trace(record: Record) -> Json:
    """Texts are None once the run is erased."""
    accepted, admission, final = record.accepted, record.accepted.envelope, record.ended or record.paused
    task: Any = accepted.content or {}
    result: Any = (record.ended and record.ended.content) or {}
    end = final.at if final else max(now(), record.last.at)
    attempts = sorted((a for tries in record.steps.values() for a in tries), key=lambda a: a.started.seq)
    steps = [_step(attempt, accepted.at, end) for attempt in attempts]
    return {
        "run_id": record.id,
        "status": record.status,
        "code": record.code,
        "erased": record.erased,
        "strategy": admission["strategy"],
        "owner": admission["owner"],
        "company": admission.get("company"),
        "agent": task.get("setup", {}).get("display", {}).get("name"),
        "conversation": admission["conversation"],
        "turn": admission["turn"],
        "parent": admission.get("parent"),
        "request_id": task.get("request_id"),
        "started_at": iso(accepted.at),
        "ms": (end - accepted.at) / 1000,
        "tokens": sum(step["prompt_tokens"] + step["completion_tokens"] for step in steps),
        "cost": sum(step["cost"] for step in steps),
        "prompt": task.get("text"),
        "answer": record.answer if result else None,
        "detail": result.get("detail"),
        "notes": result.get("notes", []),
        "steps": steps,
        "marks": [_mark(event, accepted.at) for event in record.marks],
    }


def exchange(record: Record, attempt: Attempt, memory: Sequence[Json]) -> Json:
    """`exact` says that the request has the digest that was recorded when it was sent. Raises `Erased`."""
    request = exact_request(record, attempt, memory)
    return {
        "request": request,
        "exact": request_digest(request) == attempt.started.payload["digest"],
        "response": attempt.finished.payload if attempt.finished else None,
        "error": attempt.failed.payload["detail"] if attempt.failed else None,
    }


def _step(attempt: Attempt, start: int, end: int) -> Json:
    started, outcome = attempt.started, attempt.outcome
    effort: Any = outcome.envelope if outcome else {}
    said: Any = (outcome and outcome.content) or {}
    usage, source = effort.get("usage", {}), started.envelope.get("source")
    calls = said.get("data", {}).get("message", {}).get("tool_calls") or ()
    status = effort.get("reason") or ("cached" if effort.get("cached") else "ok" if outcome else "running")
    return {
        "step": started.envelope["step"],
        "attempt": started.envelope["attempt"],
        "seq": started.seq,
        "kind": started.envelope["kind"],
        "agent": started.envelope.get("agent"),
        "status": {"parent": "reused", "given": "given"}[source] if source else status,
        "offset_ms": (started.at - start) / 1000,
        "ms": 0 if source else effort.get("ms", (end - started.at) / 1000),
        "prompt_tokens": usage.get("prompt_tokens", 0),
        "completion_tokens": usage.get("completion_tokens", 0),
        "estimated": usage.get("estimated", False),
        "cost": usage.get("cost", 0),
        "writes": started.envelope.get("writes", False),
        "tool": (started.content and started.content["request"].get("name")) or None,
        "calls": [call["function"]["name"] for call in calls],
        "text": said.get("text"),
        "error": said.get("detail"),
    }


def _mark(event: AnyEvent, start: int) -> Json:
    detail = (event.content or {}).get("detail") or event.envelope.get("code") or event.envelope.get("hub")
    return {"type": event.type, "seq": event.seq, "offset_ms": (event.at - start) / 1000, "detail": detail}
