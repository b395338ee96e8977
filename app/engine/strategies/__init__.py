"""The strategies. Each is a function from a `Run` to its answer, and is deterministic but for `Run.ask`."""

from collections.abc import Awaitable, Callable

from app.engine.run import Pieces, Run
from app.engine.strategies.solo import solo

STRATEGIES: dict[str, Callable[[Run], Awaitable[Pieces]]] = {
    "solo": solo,
}
