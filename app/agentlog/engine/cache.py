"""Model replies, kept for requests that come again. The least recently used go first."""

from collections import OrderedDict

from agentlog import limits
from agentlog.outbound.calls import Reply

Key = tuple[str, ...]


def _size(reply: Reply) -> int:
    return len(reply.text) + 1000


class ResponseCache:
    def __init__(self) -> None:
        self._replies: OrderedDict[Key, Reply] = OrderedDict()
        self._chars = 0

    def get(self, key: Key) -> Reply | None:
        if key in self._replies:
            self._replies.move_to_end(key)
        return self._replies.get(key)

    def put(self, key: Key, text: str) -> None:
        if key not in self._replies:
            self._replies[key] = reply = Reply(text)
            self._chars += _size(reply)
        while self._chars > limits.CACHE_CHARS:
            self._chars -= _size(self._replies.popitem(last=False)[1])

    def clear(self) -> None:
        self._replies.clear()
        self._chars = 0
