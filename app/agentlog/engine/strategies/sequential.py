"""One after another, each seeing the task and the replies before its own. The last reply is the answer."""

from agentlog.engine.run import Pieces, Run
from agentlog.engine.strategies.common import in_order, nobody_answered, quoted, you_are


async def sequential(run: Run) -> Pieces:
    order = in_order(run)
    replies: list[tuple[str, str]] = []
    for n, agent in enumerate(order, 1):
        message = [run.prompt]
        if replies:
            message = run.render("continue", task=message, work=quoted(run, replies), you_are=you_are(run, agent))
        reply = await run.ask(f"step/{n}/{agent.name}", agent, message, answering=n == len(order))
        run.rounds.append({"step": n, "agent": agent.name, "response": reply.shown})
        if reply.error is None:
            replies.append((agent.name, reply.text))
        elif replies and n == len(order):
            run.notes.append(f"the last step failed, so the answer is that of {replies[-1][0]}")
    if not replies:
        raise nobody_answered((entry["agent"], entry["response"]) for entry in run.rounds)
    return [replies[-1][1]]
