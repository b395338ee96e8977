"""What a tool loop asks the dispatcher to call. A replay needs this, and none of the hub client."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from app.catalog.entries import SkillVersion
from app.catalog.pins import Shape


@dataclass(frozen=True, slots=True)
class Target:
    """A tool, with all that the run relies on when it calls it."""

    hub: str
    name: str
    writes: bool
    skills: Sequence[SkillVersion]  # those that give it
    shapes: Mapping[str, Shape]  # of all the agent's tools at its hub
