"""The strategies. Each is a function from a `Run` to its answer, and is deterministic but for `Run.ask`."""

from collections.abc import Awaitable, Callable

from app.engine.run import Pieces, Run
from app.engine.strategies.broadcast import broadcast
from app.engine.strategies.consensus import consensus
from app.engine.strategies.debate import debate
from app.engine.strategies.relay import relay
from app.engine.strategies.sequential import sequential
from app.engine.strategies.solo import solo
from app.engine.strategies.supervisor import supervisor

STRATEGIES: dict[str, Callable[[Run], Awaitable[Pieces]]] = {
    "solo": solo,
    "broadcast": broadcast,
    "sequential": sequential,
    "debate": debate,
    "supervisor": supervisor,
    "consensus": consensus,
    "relay": relay,
}
