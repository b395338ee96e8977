"""The strategies. Each is a function from a `Run` to its answer, and is deterministic but for `Run.ask`."""

from collections.abc import Awaitable, Callable

from agentlog.engine.run import Pieces, Run
from agentlog.engine.strategies.broadcast import broadcast
from agentlog.engine.strategies.consensus import consensus
from agentlog.engine.strategies.debate import debate
from agentlog.engine.strategies.relay import relay
from agentlog.engine.strategies.sequential import sequential
from agentlog.engine.strategies.solo import solo
from agentlog.engine.strategies.supervisor import supervisor

STRATEGIES: dict[str, Callable[[Run], Awaitable[Pieces]]] = {
    "solo": solo,
    "broadcast": broadcast,
    "sequential": sequential,
    "debate": debate,
    "supervisor": supervisor,
    "consensus": consensus,
    "relay": relay,
}
