"""All answer at once, round after round, each seeing the earlier rounds. Then a judge concludes."""

from agentlog.catalog.agents import AnyAgent
from agentlog.engine.run import Pieces, Run
from agentlog.engine.strategies.common import conclusion, judge_of, nobody_answered, you_are
from agentlog.log.events import Json


async def debate(run: Run) -> Pieces:
    said: list[tuple[str, list[str]]] = []  # by whom, and as it is quoted
    answered: dict[str, str] = {}

    def transcript(without: str | None = None) -> list[str]:
        return [piece for name, pieces in said if name != without for piece in pieces]

    def message(agent: AnyAgent) -> Pieces:
        if not said:
            return [run.prompt]
        work = transcript(without=agent.name if run.setup.context.hide_own else None)
        return run.render("argue", task=[run.prompt], work=work, you_are=you_are(run, agent))

    for n in range(1, (run.setup.rounds or 1) + 1):
        shown: Json = {}
        run.rounds.append({"round": n, "kind": "debate", "responses": shown})
        if replies := await run.ask_all(f"round/{n}", message, shown):
            answered = replies
            for name, text in replies.items():
                said.append((name, run.render("argument", name=name, round=str(n), text=[run.passed_on(text)])))
        elif said:
            run.notes.append(f"no agent answered in round {n}, so the debate ended there")
            break
        else:
            raise nobody_answered(shown.items())
    judge = judge_of(run, answered)
    verdict = await run.ask(
        "judge", judge, run.render("conclude", task=[run.prompt], work=transcript()), answering=True
    )
    run.rounds.append({"step": "judge", "agent": judge.name, "response": verdict.shown})
    return conclusion(judge, verdict)
