"""One agent answers by itself."""

from agentlog.engine.run import Pieces, Run
from agentlog.engine.steps import NoAnswer


async def solo(run: Run) -> Pieces:
    reply = await run.ask("answer", run.setup.agents[0], [run.prompt], answering=True)
    if reply.error is not None:
        raise NoAnswer(reply.error)
    return [reply.text]
