"""A run as the team API's `/runs` shows it: a summary, a span for each attempt, and a task for each step."""

from agentlog.log.event import iso
from agentlog.log.events import Json
from agentlog.projections.summary import RunOutline
from agentlog.projections.view import RunView, StepView

_STATUSES = {"completed": "ok", "failed": "error", "cancelled": "error"}


def run_entry(run: RunOutline) -> Json:
    return {
        "run_id": run.id,
        "strategy": run.strategy,
        "status": _STATUSES.get(run.status, run.status),
        "prompt": run.prompt,
        "session_id": run.session_id,
        "started_at": iso(run.started_at),
        "finished_at": iso(run.finished_at) if run.ended and run.finished_at else None,
        "spans": run.attempts,
        "span_errors": run.failed_attempts,
        "tasks": sum(_is_task(run, name) for name in run.step_names) + len(run.plan),
        "error": (run.detail or run.code.description) if run.code else None,
        "code": run.code,
        "app": run.app,
        "subject": run.subject,
        "labels": run.labels,
        "erased": run.erased,
    }


def run_detail(run: RunView) -> Json:
    spans = [_span(step) for step in run.steps]
    return run_entry(run) | {"span_list": spans, "task_list": _tasks(run), "notes": run.notes}


def _span(step: StepView) -> Json:
    return {
        "step": step.name,
        "agent": step.agent,
        "kind": step.kind,
        "status": _status(step),
        "duration_ms": step.recorded_ms,
        "at": iso(step.started_at),
        "error": step.failure if step.error is None else step.error,
    }


def _status(step: StepView) -> str:
    if step.failure:
        return "timeout" if step.failure == "timeout" else "error"
    return "running" if step.recorded_ms is None else "ok"


def _is_task(run: RunOutline, step_name: str) -> bool:
    """Once a supervisor's run has ended, its plan replaces its `task/` steps, because it has the skipped tasks too."""
    return not (run.plan and step_name.startswith("task/"))


def _tasks(run: RunView) -> list[Json]:
    tasks: list[Json] = [
        {"name": step.name, "kind": step.name.partition("/")[0], "status": _status(step), "agent": step.agent}
        for step in run.latest_attempts
        if _is_task(run, step.name)
    ]
    after_plan = max((n for n, task in enumerate(tasks, 1) if task["kind"] == "plan"), default=0)
    planned = [{"name": task.id, "kind": "task", "status": task.status, "agent": task.agent} for task in run.plan]
    return tasks[:after_plan] + planned + tasks[after_plan:]
