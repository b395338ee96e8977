"""All that the checker may go by: what the clients, the model and the hubs saw."""

import asyncio
import random
import re
from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from time import monotonic
from typing import Any, NamedTuple

# A tag is one word, so that the search index holds it too. That keeps only what a word does not share with the word
# before it, so files are searched for the tag's random end, its mark.
MARK = "zq[g-z]{10}"
TAG = re.compile(rf"job\d+{MARK}")


def new_tag(number: int, rng: random.Random) -> str:
    return f"job{number}zq{''.join(rng.choices('ghijklmnopqrstuvwxyz', k=10))}"


class Promise(StrEnum):
    KEPT = "every acknowledged event is still there"
    ONE_RUN = "each requestId has one run and one outcome"
    STREAMS = "no stream has a gap or a repeat"
    WHOLE = "every COMPLETED answer is the model's whole reply"
    ONE_WRITE = "no write arrives twice, and none in doubt is hidden"
    ASKED = "every write is one that the model finished asking for"
    APPROVED = "every write that needs an approval has one"
    ERASED = "nothing erased is left"
    ENDS = "everything ends"
    REVOKED = "revocation reaches every node within a second"
    SOUND = "no node crashes or gives an answer outside its contract"
    VERIFIES = "verify passes"
    REPLAYS = "replay --all passes"


class Finding(NamedTuple):
    broken: Promise
    detail: str


class Sighting(NamedTuple):
    """One event, as a client was shown it."""

    seq: int
    data: str


class Outcome(NamedTuple):
    code: str
    answer: str | None
    body: Any  # all else that must be the same each time


class Write(NamedTuple):
    tool: str
    arguments: dict[str, Any]


@dataclass
class Shown:
    """What one client was shown, across its resumptions."""

    start: str = ""  # its first cursor, since an MCP stream begins where its run was last resumed
    events: list[Sighting] = field(default_factory=list)


@dataclass(eq=False)
class Job:
    """One request, however often it is sent. Its tag is its requestId, and is in all that is said or done for it."""

    tag: str
    door: str  # mcp, task, chat, team, or fork for a fork that may write
    app: str | None
    request: dict[str, Any]
    predates_upgrade: bool = False
    was_paused: bool = False  # for an authorization
    deliveries: list[Shown] = field(default_factory=list)
    run_ids: set[str] = field(default_factory=set)
    outcomes: list[Outcome] = field(default_factory=list)
    afterwards: dict[str, list[Sighting]] = field(default_factory=dict)  # from each start, when the faults are over

    replies: set[str] = field(default_factory=set)  # whole ones, of the model and the `http` agent
    asked: list[Write] = field(default_factory=list)  # in the model's whole replies
    approved: list[dict[str, Any]] = field(default_factory=list)  # the arguments that a person has approved so far
    writes: list[Write] = field(default_factory=list)  # as they arrived
    unapproved: list[Write] = field(default_factory=list)  # those of them that nobody had approved by then
    has_unanswered_write: bool = False

    forks: list["Job"] = field(default_factory=list)  # those that may write; they are erased with it
    is_erased: bool = False
    after_erasure: Outcome | None = None

    @property
    def code(self) -> str:
        return self.outcomes[0].code if self.outcomes else "none"

    @property
    def mark(self) -> str:
        return re.findall(MARK, self.tag)[0]


@dataclass
class Phase:
    """How far the drill has come."""

    is_released: bool = False  # the servers are still the released version, which lacks the newer features
    is_calm: bool = False  # the faults are over
    is_erasing: bool = False

    async def rest(self, seconds: float) -> None:
        """Sleep, but not past the end of the faults."""
        end = monotonic() + seconds
        while not self.is_calm and monotonic() < end:
            await asyncio.sleep(0.05)


@dataclass
class Evidence:
    jobs: dict[str, Job] = field(default_factory=dict)  # by tag
    forks: set[str] = field(default_factory=set)  # acknowledged ones, by their runs' ids
    revisions: list[str] = field(default_factory=list)  # acknowledged changes to the catalog
    counts: Counter[str] = field(default_factory=Counter)  # of faults, and of what the clients did
    findings: list[Finding] = field(default_factory=list)  # those that show on the spot

    # Fetched from the servers afterwards.
    runs: list[dict[str, Any]] = field(default_factory=list)
    streams: dict[str, list[tuple[int, str]]] = field(default_factory=dict)  # the `seq` and type of each run's events
    trail: str = ""
    stored: dict[str, set[str]] = field(default_factory=dict)  # the marks in each file, and in the database

    def found(self, broken: Promise, detail: str) -> None:
        self.findings.append(Finding(broken, detail))

    def job_in(self, text: str) -> Job:
        return self.jobs[TAG.findall(text)[0]]
