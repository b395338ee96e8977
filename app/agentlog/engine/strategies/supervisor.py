"""A leader plans, workers do the tasks as each becomes ready, and the leader reports."""

import asyncio
from itertools import cycle

from agentlog.catalog.agents import AnyAgent
from agentlog.engine.run import Pieces, Run, together
from agentlog.engine.steps import Outcome
from agentlog.engine.strategies.common import SAME_LANGUAGE, briefing, conclusion, paragraphs, quoted, you_are
from agentlog.engine.strategies.plan import Plan, Subtask, read_plan
from agentlog.log.events import Json

OPENING = "A team is working on this task: "
PLAN = (
    "\n\nYou lead these workers. Split the task into a few subtasks that each make sense alone. "
    "A subtask sees the results of those in its depends_on, and the rest run in parallel. "
    "Describe them in the language of the task. Reply with JSON only, in this form: "
    '{"tasks": [{"id": <text>, "description": <text>, "agent": <a worker\'s name>, "depends_on": [<ids>]}]}'
)
WORK = f" Do only your subtask, and reply with its result. {SAME_LANGUAGE}\n\nYour subtask:\n"
REPORT = "\n\nYou lead this team. From the results above, give the final answer. Say so if a part could not be done."


async def supervisor(run: Run) -> Pieces:
    agents, names = run.setup.by_name, run.setup.workers
    leader = agents.get("supervisor") or run.setup.agents[0]
    workers = [agents[name] for name in names or agents if names or name != leader.name] or [leader]

    roster = "\n\nWorkers: " + "; ".join(map(_introduction, workers))
    planned = await run.ask("plan", leader, [OPENING, run.prompt, roster + PLAN])
    run.rounds.append({"step": "plan", "agent": leader.name, "response": planned.shown})

    work = Work(run, read_plan(planned.text, run.prompt), workers)
    run.notes += work.plan.notes
    try:
        await together(work.do(n, task) for n, task in enumerate(work.plan.tasks, 1))
    finally:
        run.rounds.append(work.account())

    report = await run.ask("report", leader, briefing(run, work.results(), REPORT), answering=True)
    run.rounds.append({"step": "report", "agent": leader.name, "response": report.shown})
    return conclusion(leader, report)


def _introduction(worker: AnyAgent) -> str:
    about = ", ".join(filter(None, [worker.role, worker.description, *worker.capabilities]))
    return f"{worker.name} ({about})" if about else worker.name


def _assign(plan: Plan, workers: list[AnyAgent]) -> dict[str, AnyAgent]:
    """A task goes to the worker that it names, else to the least busy capable one, else to each in turn."""
    exact, turns = {worker.name: worker for worker in workers}, cycle(workers)
    any_case = {name.casefold(): worker for name, worker in exact.items()}
    assigned: dict[str, AnyAgent] = {}
    for task in plan.tasks:
        needed = set(map(str.casefold, task.capabilities))
        capable = [worker for worker in workers if needed and needed <= set(map(str.casefold, worker.capabilities))]
        busy = [worker.name for worker in assigned.values()]
        named = exact.get(task.agent) or any_case.get(task.agent.casefold())
        fitting = named or min(capable, key=lambda worker: busy.count(worker.name), default=None)
        worker = assigned[task.id] = fitting or next(turns)
        if task.agent and not named:
            plan.notes.append(f"task {task.id!r} names {task.agent!r}, who is no worker, so {worker.name} took it")
        elif needed and not fitting:
            plan.notes.append(f"no worker has the capabilities for task {task.id!r}, so {worker.name} took it")
    return assigned


class Work:
    """A plan being carried out. Steps are named by a task's place in it, since ids are a model's words."""

    def __init__(self, run: Run, plan: Plan, workers: list[AnyAgent]) -> None:
        self.run, self.plan, self.assigned = run, plan, _assign(plan, workers)
        self.outcomes: dict[str, Outcome] = {}
        self.skipped: set[str] = set()
        self._settled = {task.id: asyncio.Event() for task in plan.tasks}

    async def do(self, n: int, task: Subtask) -> None:
        try:
            for name in task.depends_on:
                await self._settled[name].wait()
            if not all(name in self.outcomes for name in task.depends_on):
                return  # the run has halted
            if failed := [name for name in task.depends_on if self.outcomes[name].error is not None]:
                self.skipped.add(task.id)
                self.outcomes[task.id] = Outcome(error=f"it depends on {', '.join(failed)}, which did not succeed")
                return
            run, worker = self.run, self.assigned[task.id]
            inputs = quoted(run, ((f"result of {name}", self.outcomes[name].text) for name in task.depends_on))
            message = [OPENING, run.prompt, *inputs, you_are(worker) + WORK, task.description]
            self.outcomes[task.id] = await run.ask(f"task/{n}", worker, message)
        finally:
            self._settled[task.id].set()

    def results(self) -> list[str]:
        """For the leader. Why a task failed is left out: it may name addresses, and partners see the report."""
        pieces = []
        for task in self.plan.tasks:
            outcome, worker = self.outcomes[task.id], self.assigned[task.id]
            result = self.run.passed_on(outcome.text) if outcome.error is None else "(This could not be done.)"
            pieces += [f"\n\n[{task.id}, by {worker.name}: ", task.description, "]\n", result]
        return pieces

    def account(self) -> Json:
        assigned: dict[str, list[str]] = {}
        outputs: dict[str, list[str]] = {}
        tasks = []
        for task in self.plan.tasks:
            name, outcome = self.assigned[task.id].name, self.outcomes.get(task.id)
            assigned.setdefault(name, []).append(task.description)
            if outcome is None:
                status, outcome = "stopped", Outcome(error="the run was stopped")
            elif outcome.error is None:
                status = "ok"
                outputs.setdefault(name, []).append(outcome.text)
            else:
                status = "skipped" if task.id in self.skipped else "error"
            result = {"output": outcome.text} if outcome.error is None else {"error": outcome.error}
            tasks.append({"task_id": task.id, "status": status, "agent": name, **result, "duration_ms": outcome.ms})
        return {
            "step": "work",
            "subtasks": [task.description for task in self.plan.tasks],
            "assigned": assigned,
            "results": {name: self.run.joined(paragraphs(texts)) for name, texts in outputs.items()},
            "tasks": tasks,
            "plan_info": {"format": self.plan.format, "notes": self.plan.notes},
        }
