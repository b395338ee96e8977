"""A leader plans, workers do the tasks as each becomes ready, and the leader reports."""

import asyncio
from itertools import cycle

from agentlog.catalog.agents import AnyAgent
from agentlog.engine.run import Pieces, Run, paragraphs, together
from agentlog.engine.steps import Outcome
from agentlog.engine.strategies.common import conclusion, you_are
from agentlog.engine.strategies.plan import Plan, Subtask, read_plan
from agentlog.log.events import Json


async def supervisor(run: Run) -> Pieces:
    agents, names, leader = run.setup.by_name, run.setup.workers, run.setup.leader
    others = [name for name in agents if name != leader.name]
    workers = [agents[name] for name in names or others] or [leader]

    roster = "; ".join(map(_introduction, workers))
    planned = await run.ask("plan", leader, run.render("plan", task=[run.prompt], workers=roster))
    run.rounds.append({"step": "plan", "agent": leader.name, "response": planned.shown})

    work = Work(run, read_plan(planned.text, run.prompt), workers)
    run.notes += work.plan.notes
    try:
        await together(work.do(n, task) for n, task in enumerate(work.plan.tasks, 1))
    finally:
        run.rounds.append(work.account())

    report = await run.ask(
        "report", leader, run.render("report", task=[run.prompt], work=work.results()), answering=True
    )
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
            inputs = []
            for name in task.depends_on:
                inputs += run.render("input", id=name, text=[run.passed_on(self.outcomes[name].text)])
            message = run.render(
                "work", task=[run.prompt], work=inputs, you_are=you_are(run, worker), subtask=[task.description]
            )
            self.outcomes[task.id] = await run.ask(f"task/{n}", worker, message)
        finally:
            self._settled[task.id].set()

    def results(self) -> list[str]:
        """For the leader. Why a task failed is left out: it may name addresses, and partners see the report."""
        pieces = []
        for task in self.plan.tasks:
            outcome, worker = self.outcomes[task.id], self.assigned[task.id]
            text = [self.run.passed_on(outcome.text)] if outcome.error is None else self.run.render("no_result")
            pieces += self.run.render("result", id=task.id, name=worker.name, subtask=[task.description], text=text)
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
