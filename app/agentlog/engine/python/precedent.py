"""A fork or a case gives the results that it reuses in the order of the run that they come from.

Its code may have changed, so a step waits only for steps that have been called. One that had no result, such as
the loser of a race, waits for all others, so that the code can give it up again.
"""

import asyncio
import heapq
from collections import defaultdict
from math import inf

from agentlog.engine.python.order import own_steps, result_places
from agentlog.engine.python.turnstile import Turnstile
from agentlog.projections.record import Record


class PrecedentOrder:
    def __init__(self, precedent: Record, prefix: str, turnstile: Turnstile) -> None:
        steps = own_steps(precedent, prefix)
        self._places: dict[str, float] = {**dict.fromkeys(steps, inf), **result_places(steps)}
        self._place_of_new_steps = precedent.last.seq + 1
        self._turnstile = turnstile
        self._called: dict[str, float] = {}  # the place of each step whose caller is still waiting
        self._heap: list[tuple[float, str]] = []  # of those; one that has left is dropped when it comes to the top
        self._waiting: defaultdict[float, list[asyncio.Future[None]]] = defaultdict(list)  # by place

    def had_result(self, name: str) -> bool:
        return self._places.get(name, inf) < inf

    def enter(self, name: str) -> None:
        place = self._called[name] = self._places.get(name, self._place_of_new_steps)
        heapq.heappush(self._heap, (place, name))

    async def wait_for_turn(self, name: str) -> None:
        while name in self._places:
            self._turnstile.close()
            await self._turnstile.wait()
            if self._heap[0][0] == self._called[name]:
                return
            self._waiting[self._called[name]].append(turn := asyncio.get_running_loop().create_future())
            await turn

    def leave(self, name: str) -> None:
        del self._called[name]
        while self._heap and self._heap[0][1] not in self._called:
            heapq.heappop(self._heap)
        for turn in self._waiting.pop(self._heap[0][0], ()) if self._heap else ():
            if not turn.done():
                turn.set_result(None)
