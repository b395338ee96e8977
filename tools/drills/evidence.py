"""All that the checker may go by: what the clients and the hub saw."""

import re
from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

TAG = re.compile(r"job-\d+")


class Promise(StrEnum):
    KEPT = "every acknowledged event is still there"
    ONE_RUN = "each requestId has one run and one outcome"
    STREAMS = "no stream has a gap or a repeat"
    ONE_WRITE = "no write arrives twice, and none in doubt is hidden"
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


@dataclass
class Job:
    """One request, however often it is sent. Its tag is its requestId, and is in its message and so in its writes."""

    tag: str
    app: str | None  # None for the team API
    request: dict[str, Any]
    deliveries: list[list[Sighting]] = field(default_factory=list)  # each from the start, across its resumptions
    run_ids: set[str] = field(default_factory=set)
    outcomes: list[dict[str, Any]] = field(default_factory=list)
    afterwards: list[Sighting] | None = None  # one more delivery, when the faults are over

    @property
    def code(self) -> str:
        outcome = self.outcomes[0].get("structuredContent", self.outcomes[0]) if self.outcomes else {"code": "none"}
        return outcome.get("errorCode") or outcome.get("code") or "COMPLETED"


@dataclass
class Evidence:
    jobs: list[Job] = field(default_factory=list)
    writes: Counter[str] = field(default_factory=Counter)  # arrivals, by tag
    unanswered_writes: set[str] = field(default_factory=set)
    revisions: list[str] = field(default_factory=list)  # acknowledged changes to the catalog
    counts: Counter[str] = field(default_factory=Counter)  # of faults, and of what the clients did
    findings: list[Finding] = field(default_factory=list)  # those that show on the spot

    # Fetched from the servers afterwards.
    runs: list[dict[str, Any]] = field(default_factory=list)
    streams: dict[str, list[tuple[int, str]]] = field(default_factory=dict)  # the `seq` and type of each run's events
    trail: str = ""

    def found(self, broken: Promise, detail: str) -> None:
        self.findings.append(Finding(broken, detail))
