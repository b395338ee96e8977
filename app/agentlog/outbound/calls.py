"""What every call to something else has in common: how it reports progress, success and failure."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from msgspec import Struct

from agentlog.log.events import Json
from agentlog.log.events.runs import Usage
from agentlog.redaction import redact

QUOTED_CHARS = 2000


class Reply(Struct):
    text: str
    data: Json | None = None
    usage: Usage | None = None


class CallFacts(NamedTuple):
    """What the receiver of a call is told about the run that makes it."""

    run: str
    conversation: str
    app: str | None
    key: str  # the step's idempotency key


class Listener(Protocol):
    """Hears a reply as it arrives."""

    def text(self, fragment: str) -> None: ...

    def unseen(self, fragment: str) -> None:
        """Output that is paid for and not shown, such as reasoning."""

    def read_later(self, resume: Callable[[], None]) -> bool:
        """True if the rest can wait. It then calls `resume` when it wants more."""


class NullListener:
    """A listener for when nobody is following."""

    def text(self, fragment: str) -> None: ...

    def unseen(self, fragment: str) -> None: ...

    def read_later(self, resume: Callable[[], None]) -> bool:
        return False


class CallFailed(Exception):
    """A call that brought no result.

    `retry`: trying again may help, after `wait` seconds if given. `throttled`: it met a rate limit that will pass.
    `too_long`: the request exceeds the model's context. `unknown`: it may have taken effect.
    `unsent`: something proves that nothing ran, so even a write may be retried.
    `reply`: what a model sent that will not do, for the record.
    """

    def __init__(
        self,
        detail: str,
        *,
        retry: bool = False,
        wait: float | None = None,
        unknown: bool = False,
        throttled: bool = False,
        too_long: bool = False,
        unsent: bool = False,
        reply: Reply | None = None,
    ) -> None:
        super().__init__(redact(detail))
        self.retry, self.wait, self.unknown, self.unsent = retry, wait, unknown, unsent
        self.throttled, self.too_long, self.reply = throttled, too_long, reply


class Incomplete(CallFailed):
    """A model's reply was cut short or filtered. Asking again would cost as much, and most likely end the same."""


class NotAuthorized(Exception):
    """A hub wants authorization first. The call was not executed. `scopes` are those that it found lacking."""

    def __init__(self, hub: str, scopes: tuple[str, ...] = ()) -> None:
        super().__init__(f"hub {hub!r} requires authorization")
        self.hub, self.scopes = hub, scopes


def quoted(text: str) -> str:
    """Another server's words, for an error. Secrets go before it is cut, since half of one would not be known."""
    return redact(text)[:QUOTED_CHARS]


def estimate_tokens(text: str) -> int:
    """For when a provider has not counted: four bytes a token is near enough in English and in Chinese."""
    return (len(text.encode()) + 3) // 4
