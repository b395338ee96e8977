"""Running a strategy over a journal, to its conclusion. Live runs, recovery, replay and forks all come here."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.catalog.setup import Setup
from app.engine.journal import Journal
from app.engine.run import Asker, Run
from app.engine.steps import NoAnswer, Paused, Stopped
from app.engine.strategies import STRATEGIES
from app.errors import Code
from app.log.events import Json
from app.log.events.runs import Result
from app.projections.requests import in_window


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
