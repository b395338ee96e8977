"""Slowing down guesses at secrets and tokens, in a way that lets nobody lock their holder out.

Each app has an allowance of wrong secrets, and all tokens share one. Once it is spent, a request waits, and is then
refused whether it is right or wrong, so that the answer tells a guesser nothing. Two kinds of right secret never wait:
one that is too long to be guessed, and one that has worked from the same address before.
"""

import asyncio
import ipaddress
from collections.abc import Callable
from time import monotonic
from typing import TypeVar

from aiohttp import web

from agentlog import limits
from agentlog.audit.refusals import Refusals
from agentlog.errors import Code, Refused

T = TypeVar("T")

TOKENS = ":tokens"  # the target of every guess at a token; no app's id has a colon
ALLOWANCES = 4096  # ids share these by their hash, so that made-up ones take no memory and look like real ones
REMEMBERED = 10_000  # right attempts, and as many wrong ones


class Guesses:
    def __init__(self, refusals: Refusals) -> None:
        self._refusals = refusals
        self._refilled_at: dict[int, float] = {}  # when each allowance is whole again
        # Hashes of attempts, oldest first. Repeating one is no guess, as when a client has kept an old secret.
        self._right: dict[int, None] = {}
        self._wrong: dict[int, None] = {}

    async def check(
        self, request: web.Request, api: str, target: str, secret: str, identify: Callable[[], T | None]
    ) -> T | None:
        """Whom `identify` finds for the secret. Raises `Refused` instead, while there are too many guesses."""
        holder = identify()
        if not secret or (holder is not None and len(secret) >= limits.STRONG_SECRET_CHARS):
            return holder
        attempt, allowance = hash((target, secret, _client_address(request))), hash(target) % ALLOWANCES
        if attempt in self._right or attempt in self._wrong:
            return holder
        if self._is_spent(allowance):
            await asyncio.sleep(limits.GUESS_SECONDS)
            if self._is_spent(allowance):
                self._refusals.note(request.remote, api, Code.RATE_LIMITED)
                raise Refused(Code.RATE_LIMITED, retry_after=1)
            holder = identify()  # it may have been revoked meanwhile
        if holder is None:
            self._refilled_at[allowance] = max(self._refilled_at.get(allowance, 0), monotonic()) + limits.GUESS_SECONDS
        _remember(self._wrong if holder is None else self._right, attempt)
        return holder

    def _is_spent(self, allowance: int) -> bool:
        return self._refilled_at.get(allowance, 0) - monotonic() > (limits.GUESS_BURST - 1) * limits.GUESS_SECONDS


def _remember(attempts: dict[int, None], attempt: int) -> None:
    attempts[attempt] = None
    if len(attempts) > REMEMBERED:
        del attempts[next(iter(attempts))]


def _client_address(request: web.Request) -> str | None:
    """A peer on this machine or network is taken for a proxy, and the last address that it names for its client's."""
    forwarded = request.headers.getall("X-Forwarded-For", ())
    if forwarded and request.remote and not ipaddress.ip_address(request.remote).is_global:
        return forwarded[-1].rpartition(",")[2].strip()
    return request.remote
