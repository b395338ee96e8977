"""Requests per minute."""

import math
from time import monotonic

from agentlog.catalog.entries import App
from agentlog.errors import Code, Refused


class RateLimiter:
    """A bucket for each app that holds a minute's requests. Nodes that share a store share each limit equally."""

    def __init__(self) -> None:
        self._buckets: dict[str, tuple[float, float]] = {}

    def spend(self, app: App, nodes: int, requests: int = 1) -> None:
        if (limit := app.limits.requests_per_minute) is None:
            return
        share, now = limit / nodes, monotonic()
        size = max(1, share)
        left, then = self._buckets.get(app.id, (size, now))
        left = min(size, left + (now - then) * share / 60)
        if left < requests:
            raise Refused(Code.RATE_LIMITED, retry_after=math.ceil((requests - left) * 60 / share))
        self._buckets[app.id] = left - requests, now
