"""All answer at once, round after round, each seeing the earlier rounds. Then a judge concludes."""

from agentlog.catalog.agents import AnyAgent
from agentlog.engine.run import Pieces, Run
from agentlog.engine.strategies.common import briefing, conclusion, judge_of, nobody_answered, quoted, you_are
from agentlog.log.events import Json

ROUNDS = 3
ARGUE = " Challenge what is wrong above, keep what is right, and give your best answer."
CONCLUDE = "\n\nYou are the judge. Weigh the arguments above, and give only the final answer."


async def debate(run: Run) -> Pieces:
    said: list[tuple[str, list[str]]] = []  # by whom, and as it is quoted
    answered: dict[str, str] = {}

    def transcript(without: str | None = None) -> list[str]:
        return [piece for name, pieces in said if name != without for piece in pieces]

    def message(agent: AnyAgent) -> Pieces:
        hidden = agent.name if run.setup.context.hide_own else None
        return briefing(run, transcript(hidden), you_are(agent) + ARGUE) if said else [run.prompt]

    for n in range(1, (run.setup.rounds or ROUNDS) + 1):
        shown: Json = {}
        run.rounds.append({"round": n, "kind": "debate", "responses": shown})
        if replies := await run.ask_all(f"round/{n}", message, shown):
            answered = replies
            said += [(name, quoted(run, [(f"{name}, round {n}", text)])) for name, text in replies.items()]
        elif said:
            run.notes.append(f"no agent answered in round {n}, so the debate ended there")
            break
        else:
            raise nobody_answered(shown.items())
    judge = judge_of(run, answered)
    verdict = await run.ask("judge", judge, briefing(run, transcript(), CONCLUDE), answering=True)
    run.rounds.append({"step": "judge", "agent": judge.name, "response": verdict.shown})
    return conclusion(judge, verdict)
