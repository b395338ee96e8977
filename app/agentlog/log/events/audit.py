"""The events by which the log accounts for itself."""

from typing import Literal, NotRequired, TypedDict

from agentlog.log.event import EventType
from agentlog.log.events import Actor, Nothing

LOG = "log"  # a stream: the life of the store


class KeyCheck(TypedDict):
    key: str  # a digest by which the master key is recognised


LOG_CREATED = EventType[KeyCheck, Nothing]("log.created")
BACKUP_TAKEN = EventType[Nothing, Nothing]("backup.taken")  # in the copy only
BACKUP_RESTORED = EventType[Nothing, Nothing]("backup.restored")


CHECKPOINTS = "checkpoints"  # a stream


class Checkpoint(TypedDict):
    """A signed statement of which events the log holds at the positions above `after`, up to `until`."""

    number: int
    at: int
    after: int
    until: int
    events: int
    root: str  # of the tree over their hashes
    previous: str  # the digest of the statement before it
    key: str  # Ed25519, public
    signature: str


CHECKPOINT_SIGNED = EventType[Checkpoint, Nothing]("checkpoint.signed")


KEYS = "keys"  # a stream: each replacement of the master key


class Handover(TypedDict):
    """A statement by two signing keys that the new one takes over from the old after this checkpoint."""

    at: int
    checkpoint: int  # its number
    link: str  # the digest of its statement
    old: str
    new: str
    signature: str  # by the old key
    countersignature: str


class Rotation(Actor, KeyCheck):
    handover: Handover
    retired_token: str  # the digest of the admin token that was derived from the old key


KEY_ROTATED = EventType[Rotation, Nothing]("key.rotated")

# Ends any stream, and blanks the payload and salt of every event before it.
STREAM_ERASED = EventType[Actor, Nothing]("stream.erased")


class Reasoned(TypedDict, total=False):
    reason: str  # in an admin's words; it is never erased


HOLDS = "holds"  # a stream


class HoldFacts(Actor):
    hold: Literal["run", "conversation", "subject", "company"]
    target: str  # an id, or a subject's keyed digest
    app: NotRequired[str]  # whose subject it is; without one, the operator's own callers'
    root: NotRequired[str]  # the subject's `Keys.subject_root`, if apps that are created later get the hold too
    company: NotRequired[str]  # with `root`: only this company's apps do
    conversation: NotRequired[str]  # of a run, with its turn: the earlier turns are needed to read it
    turn: NotRequired[int]


HOLD_PLACED = EventType[HoldFacts, Reasoned]("hold.placed")
HOLD_RELEASED = EventType[HoldFacts, Reasoned]("hold.released")

ERASURES = "erasures"  # a stream, which tells every node to drop what it holds in memory or in files


class ErasedRuns(Actor):
    run_ids: list[str]


class Erasure(ErasedRuns):
    runs: int


ERASURE_STARTED = EventType[Actor, Reasoned]("erasure.started")  # one that is not completed is taken up at start
ERASURE_LISTED = EventType[ErasedRuns, Nothing]("erasure.listed")  # those that its completion has no room to name
ERASURE_COMPLETED = EventType[Erasure, Nothing]("erasure.completed")

READS = "reads"  # a stream: who was shown the content of runs that they did not start

ReadAction = Literal["show", "follow", "search", "export", "fork", "continue"]


class Reading(Actor):
    action: ReadAction
    run_ids: list[str]


RUNS_READ = EventType[Reading, Nothing]("runs.read")

REFUSALS = "refusals"  # a stream: refused authentications and authorisations, in sums


class RefusalGroup(TypedDict):
    door: str
    reason: str
    who: str | None
    count: int
    since: str
    addresses: list[str]  # the first few


class RefusalCount(TypedDict):
    count: int


class RefusalGroups(TypedDict):
    refusals: list[RefusalGroup]


REQUESTS_REFUSED = EventType[RefusalCount, RefusalGroups]("requests.refused")
