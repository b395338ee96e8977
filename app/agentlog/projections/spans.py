"""A run as `/runs` shows it: a summary, a span for each attempt, and a task for each step."""

from agentlog.log.event import iso
from agentlog.log.events import Json
from agentlog.projections.record import Attempt, Record

_STATUSES = {"completed": "ok", "failed": "error", "cancelled": "error"}


def summary(record: Record) -> Json:
    admission, task, ended = record.accepted.envelope, record.accepted.content, record.ended
    attempts = [attempt for attempts in record.steps.values() for attempt in attempts]
    error = record.code and ((ended and ended.content and ended.content.get("detail")) or record.code.description)
    return {
        "run_id": record.id,
        "strategy": admission["strategy"],
        "status": _STATUSES.get(record.status, record.status),
        "prompt": task and task["text"],
        "session_id": task and task.get("session_id"),
        "started_at": iso(record.accepted.at),
        "finished_at": ended and iso(ended.at),
        "spans": len(attempts),
        "span_errors": sum(attempt.failed is not None for attempt in attempts),
        "tasks": len(task_list(record)),
        "error": error,
        "code": record.code,
        "app": admission["owner"] if "company" in admission else None,
        "erased": task is None,
    }


def span_list(record: Record) -> list[Json]:
    attempts = (attempt for attempts in record.steps.values() for attempt in attempts)
    return [_span(attempt) for attempt in sorted(attempts, key=lambda attempt: attempt.started.seq)]


def _span(attempt: Attempt) -> Json:
    intent, outcome, failed = attempt.started.envelope, attempt.outcome, attempt.failed
    return {
        "step": intent["step"],
        "agent": intent.get("agent"),
        "kind": intent["kind"],
        "status": _status(attempt),
        "duration_ms": outcome and outcome.envelope["ms"],
        "at": iso(attempt.started.at),
        "error": failed and (failed.content["detail"] if failed.content else failed.envelope["reason"]),
    }


def _status(attempt: Attempt) -> str:
    if attempt.failed:
        return "timeout" if attempt.failed.envelope["reason"] == "timeout" else "error"
    return "ok" if attempt.finished else "running"


def task_list(record: Record) -> list[Json]:
    """Once a supervisor's run has ended, its tasks go by their ids in the plan, and the skipped ones are there too."""
    ending = record.ended and record.ended.content
    planned = [task for entry in (ending.get("rounds", []) if ending else []) for task in entry.get("tasks", ())]
    tasks = [
        {
            "name": name,
            "kind": name.partition("/")[0],
            "status": _status(last),
            "agent": last.started.envelope.get("agent"),
        }
        for name, (*_, last) in record.steps.items()
        if not (planned and name.startswith("task/"))
    ]
    place = max((n for n, task in enumerate(tasks, 1) if task["kind"] == "plan"), default=0)
    tasks[place:place] = [
        {"name": task["task_id"], "kind": "task", "status": task["status"], "agent": task["agent"]} for task in planned
    ]
    return tasks
