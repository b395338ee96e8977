"""The event types, each as `EventType[envelope, payload]`.

An envelope outlives erasure, so it never holds what a user or a model wrote. A payload may.
"""

from typing import Any, Literal, NotRequired, TypedDict

from app.log.event import EventType

Json = dict[str, Any]

# Text is stored once. A number among the parts stands for the `text` of the run's event with that `seq`.
Parts = list[str | int]


class Nothing(TypedDict):
    pass


class Actor(TypedDict):
    actor: str


class Detail(TypedDict):
    detail: str


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    cost: NotRequired[float]  # where the agent has a price
    estimated: NotRequired[bool]  # the provider reported none


# A run's stream is named by its id. It begins with RUN_ACCEPTED and has exactly one RUN_ENDED.


class Admission(TypedDict):
    owner: str  # an app's id, or a name with a colon for the operator's own callers
    strategy: str
    conversation: str
    turn: int
    input: NotRequired[str]  # keyed digest of what a retry must repeat; the run's id is that of its requestId
    company: NotRequired[str]
    agent: NotRequired[str]  # the id of the agent or team that was called
    call: NotRequired[str]  # keyed digest of the MCP session and JSON-RPC id, by which a cancellation names it
    session: NotRequired[str]  # the stream of its team-API session
    parent: NotRequired[str]  # the run that it was forked from
    on_behalf: NotRequired[str]  # the app whose hub grants a fork uses


class Task(TypedDict):
    text: str
    setup: Json  # the definitions that the run is pinned to: `catalog.setup.Setup`
    request_id: NotRequired[str]
    session_id: NotRequired[str]
    memory: NotRequired[list[Json]]  # a fork's own copy of what its parent remembered


class Verdict(TypedDict):
    code: str


class Pause(TypedDict):
    hub: str


class Ending(TypedDict):
    status: Literal["completed", "failed", "cancelled"]
    code: NotRequired[str]
    ms: float  # time at work: not queued, paused or down
    tokens: int
    cost: float


class Result(TypedDict, total=False):
    answer: Parts
    rounds: list[Json]  # the strategy's account of itself, with `{"$text": parts}` in place of known text
    notes: list[str]
    detail: str  # why there is no answer


RUN_ACCEPTED = EventType[Admission, Task]("run.accepted")
RUN_RECOVERED = EventType[Nothing, Nothing]("run.recovered")
RUN_STOPPED = EventType[Verdict, Detail]("run.stopped")  # no step starts after it; the last verdict holds
RUN_PAUSED = EventType[Pause, Nothing]("run.paused")
RUN_RESUMED = EventType[Nothing, Nothing]("run.resumed")
RUN_ENDED = EventType[Ending, Result]("run.ended")


class Intent(TypedDict):
    step: str  # its place in the run, such as `round/2/critic`
    kind: str  # an agent kind, `cache` or `tool`
    attempt: int
    agent: NotRequired[str]  # by name
    writes: NotRequired[bool]  # it may change something elsewhere, and is never sent twice
    source: NotRequired[Literal["parent", "given"]]  # in a fork: nothing was sent, and the outcome came from there


class Request(TypedDict):
    request: Json  # with references; `projections.requests` expands it
    digest: str  # of the expanded request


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


class Success(Effort, total=False):
    cached: bool
    streamed: int  # for answering steps that stream: characters already given out in fragments


# `retry` and `crash` are followed by another attempt, `unauthorized` by a pause. The others are final.
Reason = Literal["error", "timeout", "stopped", "unknown", "retry", "crash", "unauthorized"]


class Failure(Effort):
    reason: Reason
    hub: NotRequired[str]  # the one that wants authorization


STEP_STARTED = EventType[Intent, Request]("step.started")
STEP_STREAMED = EventType[Fragment, Text]("step.streamed")
STEP_FINISHED = EventType[Success, Text]("step.finished")
STEP_FAILED = EventType[Failure, Detail]("step.failed")

# Ends a stream, and blanks the payload and salt of every event before it.
STREAM_ERASED = EventType[Actor, Nothing]("stream.erased")


# Stream `log`: the life of the store itself.


class KeyCheck(TypedDict):
    key: str  # a digest by which the master key is recognised


LOG_CREATED = EventType[KeyCheck, Nothing]("log.created")
BACKUP_TAKEN = EventType[Nothing, Nothing]("backup.taken")  # in the copy only
BACKUP_RESTORED = EventType[Nothing, Nothing]("backup.restored")


# Stream `catalog`: every administrative change.


class Entry(Actor):
    kind: str  # agents, teams, skills, hubs, companies or apps
    id: str


class Fields(TypedDict):
    fields: Json  # only those that changed; None removes one. Secrets appear as keyed digests.


class Entries(TypedDict):
    entries: dict[str, dict[str, Json]]  # by kind and id: what the file now says, where that changed


ENTRY_CHANGED = EventType[Entry, Fields]("entry.changed")
SKILL_PUBLISHED = EventType[Entry, Fields]("skill.published")
CONFIG_APPLIED = EventType[Actor, Entries]("config.applied")


# Streams `mcp-session/{id}`. Each event repeats the facts, so the last one tells all.


class McpSession(TypedDict):
    app: str
    protocol: str
    epoch: int  # the app's, when it opened; see `CatalogState.epoch`


MCP_SESSION_OPENED = EventType[McpSession, Nothing]("mcp-session.opened")
MCP_SESSION_USED = EventType[McpSession, Nothing]("mcp-session.used")  # at most hourly
MCP_SESSION_CLOSED = EventType[McpSession, Nothing]("mcp-session.closed")


class OfRun(TypedDict):
    run: str


# Streams `delivery/{call}`: a retry joined a run under way, which a cancellation of that call now means too.
DELIVERY_OPENED = EventType[OfRun, Nothing]("delivery.opened")

# Stream `cancellations`: for whichever node drives the run.
CANCELLATION_REQUESTED = EventType[OfRun, Detail]("cancellation.requested")


# Streams `session/...`: a session of the team API.


class OfConversation(TypedDict):
    conversation: str


class SessionName(TypedDict):
    session_id: str


class Agents(TypedDict):
    agents: list[Json]


class Closing(TypedDict):
    reason: Literal["deleted", "expired", "evicted"]


SESSION_OPENED = EventType[OfConversation, SessionName]("session.opened")
SESSION_EXTENDED = EventType[Actor, Agents]("session.extended")
SESSION_CLOSED = EventType[Closing, Nothing]("session.closed")


# Stream `erasures`: tells every node to drop what it holds in memory or in files.


class Erasure(Actor):
    runs: int


ERASURE_COMPLETED = EventType[Erasure, Nothing]("erasure.completed")
