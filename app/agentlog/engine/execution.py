"""Running a strategy over a journal, to its conclusion. Live runs, recovery, replay and forks all come here."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentlog.catalog.setup import Setup
from agentlog.engine.journal import Journal
from agentlog.engine.run import Asker, Run
from agentlog.engine.steps import NoAnswer, Paused, Stopped
from agentlog.engine.strategies import STRATEGIES
from agentlog.errors import Code
from agentlog.log.events import Json
from agentlog.log.events.runs import Result
from agentlog.projections.requests import in_window


@dataclass(slots=True)
class Conclusion:
    code: Code | None  # None: there is an answer
    result: Result


async def execute(journal: Journal, asker: Asker, setup: Setup, memory: Sequence[Json]) -> Conclusion | Paused:
    run = Run(journal, asker, setup, journal.record.accepted.payload["text"], memory and in_window(memory, setup))
    code, result = None, Result()
    try:
        result["answer"] = journal.parts(await STRATEGIES[setup.strategy](run))
    except NoAnswer as error:
        code, result = Code.EXECUTION_FAILED, {"detail": str(error)}
    except Paused as pause:
        if not journal.record.stopped:
            return pause
    except Stopped:
        pass
    if verdict := journal.record.stopped:
        code, result = Code(verdict.envelope["code"]), {"detail": verdict.payload["detail"]}
    if run.rounds:
        result["rounds"] = journal.pack(run.rounds)
    if run.notes:
        result["notes"] = run.notes
    return Conclusion(code, result)
