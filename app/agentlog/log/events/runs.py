"""The events of runs."""

from typing import Literal, NotRequired, TypedDict

from agentlog.log.event import AnyEvent, EventType
from agentlog.log.events import Detail, Json, Nothing, OfRun

# Text is stored once. A number among the parts stands for the `text` of the run's event with that `seq`.
Parts = list[str | int]


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: NotRequired[int]  # those of the prompt that the provider read from its cache
    cache_write_tokens: NotRequired[int]  # and those that it wrote there
    cost: NotRequired[float]  # where the agent has a price
    estimated: NotRequired[bool]  # the provider reported none


# A run's stream is named by its id. It begins with RUN_ACCEPTED and has exactly one RUN_ENDED.


class OriginFacts(TypedDict):
    """See `log.origin.Origin`."""

    origin: Literal["partner", "operator", "fork"]
    owner: str
    company: NotRequired[str]
    parent: NotRequired[str]
    forked_by: NotRequired[str]
    on_behalf: NotRequired[str]  # the app that an operator named, or whose hub grants a fork uses


class Admission(OriginFacts):
    strategy: str
    conversation: str
    turn: int
    input: NotRequired[str]  # keyed digest of what a retry must repeat; the run's id is that of its requestId
    agent: NotRequired[str]  # the id of the agent or team that was called
    call: NotRequired[str]  # keyed digest of the MCP session and JSON-RPC id, by which a cancellation names it
    session: NotRequired[str]  # the stream of its team-API session
    subject: NotRequired[str]  # keyed digest of whom it is about: `log.subjects`
    fingerprint: NotRequired[str]  # of a chat completion's request: `log.chats`


class PastCall(TypedDict):
    """A tool call of an earlier turn."""

    agent: str  # by id
    outcome: int  # the `seq` of its outcome, which names it within its turn
    name: str
    arguments: str
    result: str
    status: Literal["ok", "error", "unknown"]


class Turn(TypedDict):
    """An earlier turn, as it is remembered. It is read from that turn's own events, unless it came with a run."""

    turn: int
    question: str
    answer: str | None
    calls: list[PastCall]
    rooms: NotRequired[dict[str, int]]  # as in `Ending`


class RunInput(TypedDict):
    text: str
    setup: Json  # all that the run is pinned to: `catalog.setup.Setup`. It is stored as `log.definitions` says.
    request_id: NotRequired[str]
    traceparent: NotRequired[str]  # the caller's, by W3C Trace Context
    session_id: NotRequired[str]
    subject: NotRequired[str]
    labels: NotRequired[dict[str, str]]
    turns: NotRequired[list[Turn]]  # a fork's copy of what its parent remembered, or a history that was given
    memory: NotRequired[list[Json]]  # what a fork of format 1 has in place of `turns`
    fork: NotRequired[Json]  # what a fork needs in order to go on after a wait: see `audit.fork`
    original: NotRequired[Json]  # in a case of `eval`: the ids of the recorded run, which users' code is shown


class Verdict(TypedDict):
    code: str


class Wait(TypedDict):
    """What a paused run waits for. It holds no task, slot or memory meanwhile; `engine.waits` ends the wait."""

    wait: Literal["authorization", "approval", "sleep"]
    until: int
    hub: NotRequired[str]  # the one that wants authorization


class CallPlace(TypedDict):
    """Where a tool call is among its run's events."""

    agent: str  # by id
    reply: int  # the `seq` of the model's reply that made it
    index: int  # among that reply's calls
    outcome: int  # the `seq` of its outcome
    chars: int  # how much of it would be sent
    writes: bool


class Ending(TypedDict):
    status: Literal["completed", "failed", "cancelled"]
    code: NotRequired[str]
    ms: float  # time at work: not queued, paused or down
    tokens: int
    cost: float
    wrote: NotRequired[bool]  # it has no answer, and is remembered because it made a write, or may have
    calls: NotRequired[list[CallPlace]]  # those that later turns can remember
    omitted: NotRequired[int]  # the turns up to this one were left out, to fit a model's context
    rooms: NotRequired[dict[str, int]]  # what the conversation has found of its models' contexts: `projections.memory`


class Result(TypedDict, total=False):
    answer: Parts
    rounds: list[Json]  # the strategy's account of itself, with `{"$text": parts}` in place of known text
    notes: list[str]
    detail: str  # why there is no answer
    cut: str  # the step whose reply would have been the answer, had it been whole
    incomplete: bool  # the answer has a reply that is not whole, and that its agent accepts
    structured: bool  # the answer is JSON that fits its agent's `output_schema`


RUN_ACCEPTED = EventType[Admission, RunInput]("run.accepted", 2)
RUN_RECOVERED = EventType[Nothing, Nothing]("run.recovered")
RUN_STOPPED = EventType[Verdict, Detail]("run.stopped")  # no step starts after it; the last verdict holds
RUN_PAUSED = EventType[Wait, Nothing]("run.paused", 2)
RUN_RESUMED = EventType[Nothing, Nothing]("run.resumed")
RUN_ENDED = EventType[Ending, Result]("run.ended")


METERED = "metered"  # the kind of step that holds only the usage of a model's call inside the step above it


class Intent(TypedDict):
    step: str  # its place in the run, such as `round/2/critic`
    kind: str  # an agent kind, `cache`, `tools`, `tool`, `approval` or `sleep`
    attempt: int
    agent: NotRequired[str]  # by name
    writes: NotRequired[bool]  # it may change something elsewhere, and must not take effect twice
    retry_safe: NotRequired[bool]  # a write that its receiver deduplicates by the step's idempotency key
    source: NotRequired[Literal["parent", "given"]]  # in a fork: nothing was sent, and the outcome came from there


class Recollection(TypedDict):
    """The remembered messages of a request: the last so many of these turns, each cut to `chars`."""

    turns: list[list[int]]  # ranges, each with its first and its last
    messages: int
    chars: int | None
    no_answer: NotRequired[str]  # stands for an answer that is missing or blank
    calls: NotRequired[list[list[int]]]  # each remembered tool call, as its turn and the `seq` of its outcome
    result_chars: NotRequired[int]  # their results are cut to this


class Request(TypedDict):
    request: Json  # the body as it was sent, with references; `log.references` expands it
    digest: str  # of that body
    asked: NotRequired[str]  # for a model, the digest of the request before it was encoded
    agent: NotRequired[str]  # for a model, the id of the agent or backend
    memory: NotRequired[Recollection]
    tool: NotRequired[str]  # the name of the hub's tool
    recipe: NotRequired[Json]  # never stored: what an event of format 1 has in place of `request`


class Fragment(TypedDict):
    step: str
    offset: int  # characters before it in this attempt
    answering: bool  # partners may see it


class Text(TypedDict):
    text: str
    data: NotRequired[Json]  # what came with the text, such as tool calls and a provider's own fields


class Effort(TypedDict):
    step: str
    ms: float
    agent_id: NotRequired[str]
    usage: NotRequired[Usage]
    model: NotRequired[str]  # beside `usage`: here, so that sums by model outlive erasure
    throttled: NotRequired[int]  # how often a rate limit turned the request away, and was waited out


class Success(Effort, total=False):
    cached: bool
    streamed: int  # for answering steps that stream: characters already given out in fragments


# `retry`, `crash` and `lost` are followed by another attempt, `unauthorized` and `waiting` by a pause. The others are
# final. `lost` is for a `retry_safe` write that may have taken effect, and `retry` for any write only if it did not.
Reason = Literal[
    "error",
    "timeout",
    "incomplete",
    "stopped",
    "unknown",
    "retry",
    "crash",
    "lost",
    "unauthorized",
    "waiting",
    "abandoned",
]


class Failure(Effort):
    reason: Reason
    hub: NotRequired[str]  # the one that wants authorization
    wait: NotRequired[Wait]  # for `waiting`
    too_long: NotRequired[bool]  # for `error`: the request exceeded the model's context


class Cause(Detail, total=False):
    """Why an attempt failed and, if a model sent a reply that would not do, that reply."""

    text: str
    data: Json


STEP_STARTED = EventType[Intent, Request]("step.started", 2)
STEP_STREAMED = EventType[Fragment, Text]("step.streamed")
STEP_FINISHED = EventType[Success, Text]("step.finished")
STEP_FAILED = EventType[Failure, Cause]("step.failed")

# Streams `definition/{digest}`, of one event each. The digest is the SHA-256 of its payload.
DEFINITION_STORED = EventType[Nothing, Json]("definition.stored")

# Streams `delivery/{call}`: a retry joined a run under way, which a cancellation of that call now means too.
DELIVERY_OPENED = EventType[OfRun, Nothing]("delivery.opened")

CANCELLATIONS = "cancellations"  # a stream, for the audit trail and for whichever node drives the run


class Cancellation(OfRun):
    actor: NotRequired[str]


CANCELLATION_REQUESTED = EventType[Cancellation, Detail]("cancellation.requested")


class Progress(TypedDict):
    seq: int  # of the run's last event


# Streams `handover/{run}`: a server that was told to stop left the run unfinished, so its recovery follows no crash.
RUN_HANDED_OVER = EventType[Progress, Nothing]("handover.made")


def is_about_a_step(event: AnyEvent) -> bool:
    """Such an event neither pauses its run nor ends it."""
    return event.type.startswith("step.")
