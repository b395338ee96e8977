"""The events of what people decide about a run: approvals, and reviews of unknown outcomes."""

from typing import Literal, NotRequired, TypedDict

from agentlog.log.event import EventType
from agentlog.log.events import Actor, Nothing, OfRun

# In the run's own stream.


class OfAttempt(TypedDict):
    step: str
    request: int  # the `seq` of the `step.started` that holds what is to be approved


class ApprovalTerms(OfAttempt):
    app: str  # whose waits it counts among: the run's app, or else its owner
    until: int


# An approval is `withdrawn` when its run ends first.
Ruling = Literal["approved", "rejected", "expired", "withdrawn"]


class Decision(OfAttempt):
    decision: Ruling
    actor: NotRequired[str]  # the person
    wakes: NotRequired[bool]  # the run was paused, and is due to go on from now
    relayed: NotRequired[int]  # the `seq` of the `decision.relayed` that brought it from another node


class Grounds(TypedDict):
    reason: str
    digest: NotRequired[str]  # of the exact request that it is about


class Review(Actor):
    doubt: int  # the `seq` of the write's `step.started`, or of `run.stopped` where no one step is in doubt
    step: NotRequired[str]
    happened: bool


APPROVAL_REQUESTED = EventType[ApprovalTerms, Nothing]("approval.requested")
APPROVAL_DECIDED = EventType[Decision, Grounds]("approval.decided")  # the outcome of its step
OUTCOME_REVIEWED = EventType[Review, Grounds]("outcome.reviewed")  # after `run.ended`

# A run's stream has one appender, so a decision on a run that another node is driving is relayed to that node. It goes
# into a stream that is erased with the run, and the stream `relays`, which every node follows, says that it is there.
RELAYS = "relays"


class Relay(OfRun):
    seq: int


def relay_stream(run_id: str) -> str:
    return f"relay/{run_id}"


DECISION_RELAYED = EventType[Decision, Grounds]("decision.relayed")
RELAY_ANNOUNCED = EventType[Relay, Nothing]("relay.announced")
