"""What a tool loop asks the dispatcher to call. A replay needs this, and none of the hub client."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from agentlog.catalog.entries import SkillVersion
from agentlog.catalog.pins import Shape
from agentlog.outbound.calls import CallFailed


class Target(Struct, frozen=True):
    """A tool, with all that the run relies on when it calls it."""

    hub: str
    name: str
    writes: bool
    retry_safe: bool
    agent: str | None  # the id of the agent that must still have one of the skills; None in a fork
    skills: Sequence[SkillVersion]  # the run's skills that give this tool
    shapes: Mapping[str, Shape]  # of all the agent's tools at its hub


class Caller(Struct, frozen=True):
    """The run on whose behalf a hub is called."""

    app: str  # whose grants and session it uses
    since: int  # when it was accepted; an older listing of a hub's tools is not trusted
    is_stopped: Callable[[], bool]


class Drifted(CallFailed):
    """A tool is no longer as it was pinned. Nothing was sent, and the run must stop."""
