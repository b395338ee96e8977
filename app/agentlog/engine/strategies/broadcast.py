"""All answer at once. Their replies, together, are the next round's message and at last the answer."""

from agentlog.catalog.agents import AnyAgent
from agentlog.engine.run import Pieces, Run, paragraphs
from agentlog.engine.strategies.common import nobody_answered
from agentlog.log.events import Json


async def broadcast(run: Run) -> Pieces:
    rounds = run.setup.rounds or 1
    replies: dict[str, str] = {}

    def message(agent: AnyAgent) -> Pieces:
        return paragraphs(map(run.passed_on, replies.values())) or [run.prompt]

    for n in range(1, rounds + 1):
        shown: Json = {}
        run.rounds.append({"round": n, "kind": "broadcast", "responses": shown})
        if latest := await run.ask_all(f"round/{n}", message, shown, concluding=n == rounds):
            replies = latest
        elif replies:
            run.notes.append(f"no agent answered in round {n}, so the answer is that of round {n - 1}")
            break
        else:
            raise nobody_answered(shown.items())
    return paragraphs(replies.values())
