"""One draft is handed along and rewritten, until a whole round leaves it as it was."""

from agentlog.engine.run import Pieces, Run
from agentlog.engine.strategies.common import briefing, in_order, nobody_answered, quoted, you_are
from agentlog.log.events import Json

ROUNDS = 2
REWRITE = " Improve the draft. Reply with the whole new draft and nothing else. If it needs no change, repeat it."


async def relay(run: Run) -> Pieces:
    order, rounds = in_order(run), run.setup.rounds or ROUNDS
    draft: str | None = None
    for n in range(1, rounds + 1):
        entry: Json = {"round": n, "kind": "relay", "steps": [], "converged": False}
        run.rounds.append(entry)
        before, answered = draft, False
        for place, agent in enumerate(order, 1):
            step, message = f"round/{n}/{place}/{agent.name}", [run.prompt]
            if draft is not None:
                message = briefing(run, quoted(run, [("draft", draft)]), you_are(agent) + REWRITE)
            reply = await run.ask(step, agent, message, answering=(n, place) == (rounds, len(order)))
            entry["steps"].append({"step": place, "agent": agent.name, "response": reply.shown})
            if reply.error is None and (reply.text.strip() or draft is None):
                draft, answered = reply.text, True
            elif reply.error is None:
                run.notes.append(f"{agent.name} replied with nothing in round {n}, so the draft was kept")
        if draft is None:
            raise nobody_answered((step["agent"], step["response"]) for step in entry["steps"])
        if not answered:
            run.notes.append(f"no agent answered in round {n}, so the relay ended there")
            break
        if before is not None and draft.strip() == before.strip():
            entry["converged"] = True
            break
    assert draft is not None
    return [draft]
