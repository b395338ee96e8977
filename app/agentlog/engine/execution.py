"""Running a strategy over a journal, to its conclusion. Live runs, recovery, replay and forks all come here."""

from msgspec import Struct

from agentlog.catalog.setup import Setup
from agentlog.engine.agents import AgentSteps
from agentlog.engine.journal import Journal, ReplayJournal
from agentlog.engine.run import Asker, Pieces, Run
from agentlog.engine.steps import NoAnswer, Paused, Stopped
from agentlog.engine.strategies import STRATEGIES
from agentlog.errors import Code
from agentlog.log.events.runs import Result
from agentlog.projections.memory import Memory
from agentlog.projections.record import Record
from agentlog.projections.turns import Turns


class Conclusion(Struct):
    code: Code | None  # None: there is an answer
    result: Result
    memory: Memory | None = None


async def execute(journal: Journal, asker: Asker, setup: Setup, turns: Turns) -> Conclusion | Paused:
    memory = Memory(turns, setup)
    prompt = journal.record.accepted.payload["text"]
    run = Run(journal, asker, setup, prompt, memory, notes=list(setup.notes), uses=setup.uses)
    code, result = None, Result()
    try:
        result = _answered(run, await STRATEGIES[setup.strategy](run))
    except NoAnswer as error:
        code, result = Code.EXECUTION_FAILED, {"detail": str(error)}
        if run.failures and all(failure.too_long for failure in run.failures):
            code = Code.CONTEXT_TOO_LONG
    except Paused as pause:
        if not journal.record.stopped:
            return pause
    except Stopped:
        pass
    journal.stop_if_in_doubt()
    if run.cut and run.cut.cut:  # an earlier reply that a strategy would settle for is not the answer that was asked
        code, result = Code.ANSWER_INCOMPLETE, {"detail": run.cut.error or "", "cut": run.cut.cut}
    if verdict := journal.record.stopped:
        code, result = Code(verdict.envelope["code"]), {"detail": verdict.payload["detail"]}
    if run.rounds:
        result["rounds"] = journal.packer.account(run.rounds)
    if run.notes or run.remarks:
        result["notes"] = [*run.notes, *sorted(run.remarks)]
    return Conclusion(code, result, memory)


def _answered(run: Run, answer: Pieces) -> Result:
    result = Result(answer=run.journal.packer.parts(answer))
    if run.incomplete and not run.incomplete.isdisjoint(answer):
        result["incomplete"] = True
    if run.structured and len(answer) == 1 and answer[0] in run.structured:
        result["structured"] = True
    return result


async def unmatched_write(record: Record, setup: Setup, turns: Turns) -> str | None:
    """A step that sent a write, and that the run would not take again: its name or its request has changed.

    Such a run could send the same write as a new step. This replays the whole record first, because a live run's
    parallel branches could reach a new write before another had reached its recorded one.
    """
    writes = [name for name, attempts in record.steps.items() if any(attempt.sent_a_write for attempt in attempts)]
    if not writes:
        return None
    journal = ReplayJournal(record)
    await execute(journal, AgentSteps(), setup, turns)
    return next((name for name in writes if name not in journal.matched), None)
