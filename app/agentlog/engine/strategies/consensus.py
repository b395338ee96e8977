"""All propose, then all vote. The proposal with the most votes wins; without a sole leader, a judge decides."""

import re
from collections import Counter
from collections.abc import Collection

from agentlog.catalog.agents import AnyAgent
from agentlog.engine.run import Pieces, Run
from agentlog.engine.strategies.common import conclusion, judge_of, nobody_answered, quoted, you_are
from agentlog.log.events import Json

_DECORATION = " \t\r\n*_`\"'“”‘’「」[]<>.。!！"


async def consensus(run: Run) -> Pieces:
    shown: Json = {}
    run.rounds.append({"step": "propose", "responses": shown})
    if not (proposals := await run.ask_all("propose", lambda agent: [run.prompt], shown)):
        raise nobody_answered(shown.items())

    proposed, names = quoted(run, proposals.items()), ", ".join(proposals)

    def ballot(agent: AnyAgent) -> Pieces:
        return run.render("vote", task=[run.prompt], work=proposed, you_are=you_are(run, agent), names=names)

    shown = {}
    run.rounds.append({"step": "vote", "votes": shown})
    replies = await run.ask_all("vote", ballot, shown)
    votes = {voter: read_vote(reply, proposals) for voter, reply in replies.items()}
    run.notes += [
        f"the vote of {voter} names no single proposal, and was not counted" for voter in votes if not votes[voter]
    ]
    counts = dict(Counter(filter(None, votes.values())).most_common())
    leaders = [name for name, count in counts.items() if count == max(counts.values())]

    if len(leaders) == 1:
        run.rounds.append({"step": "final", "winner": leaders[0], "votes": counts, "response": proposals[leaders[0]]})
        return [proposals[leaders[0]]]
    judge = judge_of(run, proposals)
    verdict = await run.ask("judge", judge, run.render("decide", task=[run.prompt], work=proposed), answering=True)
    run.rounds.append({"step": "final", "judge": judge.name, "votes": counts, "response": verdict.shown})
    return conclusion(judge, verdict)


def read_vote(reply: str, names: Collection[str]) -> str | None:
    """The name that is the whole reply, or that follows `vote:`. Naming two is no vote."""
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    gap = f"[{re.escape(_DECORATION)}]{{0,8}}?"
    marked = re.findall(rf"(?:vote|投票){gap}[:：]{gap}({longest_first})(?![\w-]|\.\w)", reply, re.IGNORECASE)
    spellings = {name.casefold(): name for name in names}
    written = marked or [reply.strip() if reply.strip() in names else reply.strip(_DECORATION)]
    chosen = {word if word in names else spellings.get(word.casefold()) for word in written}
    return chosen.pop() if len(chosen) == 1 else None
