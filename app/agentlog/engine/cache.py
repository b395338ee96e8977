"""Model replies, kept for requests that come again. The least recently used go first."""

from collections import OrderedDict
from collections.abc import Callable

from agentlog import limits
from agentlog.engine.steps import Step
from agentlog.log.events import Json
from agentlog.outbound.calls import Listener, Reply

Key = tuple[str, ...]


def _size(reply: Reply) -> int:
    return len(reply.text) + 1000


class ResponseCache:
    def __init__(self) -> None:
        self._replies: OrderedDict[Key, Reply] = OrderedDict()
        self._chars = 0

    def serve(self, step: Step, key: Key, is_worth_keeping: Callable[[Reply], bool]) -> None:
        """Make the step take its reply from here or, if there is none yet, leave it here."""
        hit, call = self._get(key), step.act

        async def act(body: Json, listener: Listener) -> Reply:
            reply = hit or await call(body, listener)
            if not hit and is_worth_keeping(reply):
                self._put(key, reply.text)
            return reply

        step.act = act
        if hit:
            step.kind, step.leaves, step.timeout = "cache", False, None

    def _get(self, key: Key) -> Reply | None:
        if key in self._replies:
            self._replies.move_to_end(key)
        return self._replies.get(key)

    def _put(self, key: Key, text: str) -> None:
        if key not in self._replies:
            self._replies[key] = reply = Reply(text)
            self._chars += _size(reply)
        while self._chars > limits.CACHE_CHARS:
            self._chars -= _size(self._replies.popitem(last=False)[1])

    def clear(self) -> None:
        self._replies.clear()
        self._chars = 0
