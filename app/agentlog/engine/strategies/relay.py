"""One draft is handed along and rewritten, until a whole round leaves it as it was."""

from agentlog.engine.run import Pieces, Run
from agentlog.engine.strategies.common import in_order, nobody_answered, you_are
from agentlog.log.events import Json


async def relay(run: Run) -> Pieces:
    order, rounds = in_order(run), run.setup.rounds or 1
    draft: str | None = None
    for n in range(1, rounds + 1):
        entry: Json = {"round": n, "kind": "relay", "steps": [], "converged": False}
        run.rounds.append(entry)
        before, answered = draft, False
        for place, agent in enumerate(order, 1):
            step, message = f"round/{n}/{place}/{agent.name}", [run.prompt]
            if draft is not None:
                work = run.render("draft", text=[run.passed_on(draft)])
                message = run.render("rewrite", task=[run.prompt], work=work, you_are=you_are(run, agent))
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
