"""Agents as MCP tools: listing them, and turning a call into a run."""

import unicodedata

import orjson

from agentlog import limits
from agentlog.catalog.entries import App
from agentlog.catalog.setup import SOLO, Setup
from agentlog.catalog.state import Offer
from agentlog.engine.admission import Admitted, Submission
from agentlog.errors import Code, Refused
from agentlog.json_schemas import embedded
from agentlog.log.events import Json
from agentlog.log.origin import Origin
from agentlog.log.subjects import checked_labels, checked_subject
from agentlog.projections.partner import public_agent, tool_error
from agentlog.protocol import LABELS, SUBJECT
from agentlog.tracing import note_traceparent
from agentlog.web.mcp.rpc import INVALID_PARAMS, RpcError
from agentlog.web.service import Service

PREFIX = "agent_"
NAMED_ARGUMENTS, NAME_CHARS = 10, 64  # how much a result repeats of the arguments that it refuses
INPUT_SCHEMA = {
    "type": "object",
    "properties": {
        "requestId": {
            "type": "string",
            "minLength": 1,
            "description": "Your unique id for this request, up to 128 bytes. Repeat it to retry safely.",
        },
        "message": {"type": "string", "minLength": 1, "description": "What to ask the agent, up to 16 KiB."},
        "conversationId": {"type": "string", "description": "From an earlier result, to continue that conversation."},
    },
    "required": ["requestId", "message"],
    "additionalProperties": False,
}
_TEXTS = ("status", "answer", "partialAnswer", "requestId", "conversationId", "runId", "errorCode", "errorDescription")
OUTPUT_SCHEMA: Json = {  # failed results must match it too, because some clients validate them and throw
    "type": "object",
    "properties": {
        **{name: {"type": "string"} for name in _TEXTS},
        **{
            name: {"type": "boolean"} for name in ("isError", "executionStarted", "answerTruncated", "answerIncomplete")
        },
        "sideEffects": {"type": "string", "enum": ["none", "possible", "made"]},
        "omittedTurns": {"type": "integer"},
        "agent": {"type": "object"},
        "authorizationRequirements": {"type": "array", "items": {"type": "object"}},
    },
    "required": ["status"],
}


class CallRefused(Exception):
    """A call that started no run. It is answered with this tool result."""

    def __init__(self, result: Json) -> None:
        self.result = result


class InvalidArguments(Refused):
    def __init__(self, names: list[str]) -> None:
        super().__init__(Code.INVALID_ARGUMENTS)
        self.names = [name[:NAME_CHARS] for name in names[:NAMED_ARGUMENTS]]


class Tools:
    def __init__(self, service: Service) -> None:
        self._service, self._runtime = service, service.runtime
        self._described: dict[str, tuple[Offer, bytes]] = {}  # by id, for offers that look the same to every app

    def listing(self, app: App, params: Json) -> orjson.Fragment:
        """The app's tools, as a JSON array. Only those with hubs are described anew each time."""
        if params.get("cursor") not in (None, ""):
            raise RpcError(INVALID_PARAMS, "cursor is not valid: the list has one page, so leave it out.")
        tools = []
        for offer_id, offer in self._runtime.catalog.offers(app).items():
            if (known := self._described.get(offer_id)) and known[0] is offer:
                tools.append(known[1])
            elif not offer.drifted:
                tools.append(self._describe(app, offer))
                if not offer.setup.hubs:
                    self._described[offer_id] = offer, tools[-1]
        return orjson.Fragment(b"[%b]" % b",".join(tools))

    def _describe(self, app: App, offer: Offer) -> bytes:
        display = offer.display
        return orjson.dumps(
            {
                "name": PREFIX + display.id,
                "title": display.name,
                "description": display.description or display.name,
                "inputSchema": INPUT_SCHEMA,
                "outputSchema": _output_schema(offer.setup),
                "_meta": {
                    "easyposAgent": public_agent(vars(display)),
                    "authorizationRequirements": self._runtime.hubs.requirements(app, offer.setup.hubs),
                },
            }
        )

    async def call(self, app: App, params: Json, call: str | None, *, listens: bool = True) -> Admitted:
        """Start or join a run. Raises `RpcError`, `CallRefused` or, for a transport error, `Refused`.

        `call` is the digest by which a cancellation finds the run. A caller that `listens` will wait for the result.
        """
        name = params.get("name")
        if not (isinstance(name, str) and name.startswith(PREFIX)):
            raise RpcError(INVALID_PARAMS, "Unknown tool. Use a name from tools/list.")
        runtime, request_id = self._runtime, None
        offer = runtime.catalog.offers(app).get(name.removeprefix(PREFIX))
        try:
            request_id, message, conversation = _arguments(params.get("arguments"))
            if offer is None:
                runtime.refusals.note(None, "partner", Code.AGENT_NOT_AVAILABLE, app.id)
                raise Refused(Code.AGENT_NOT_AVAILABLE)
            # What a retry must repeat. Its digest is on the record, so this form is frozen.
            identity = f"{name} {conversation or ''} {unicodedata.normalize('NFC', message.strip())}"
            subject, labels = _subject_and_labels(params.get("_meta"))
            if subject or labels:
                identity = orjson.dumps([subject, labels]).decode() + identity
            if isinstance(meta := params.get("_meta"), dict):  # MCP's own place for it, which outranks the header
                note_traceparent(meta.get("traceparent"))
            admitted = await runtime.submit(
                Submission(
                    origin=Origin.partner(app.id, app.company),
                    message=message,
                    setup=offer.setup,
                    request_id=request_id,
                    input=identity,
                    conversation=conversation,
                    call=call,
                    subject=subject,
                    labels=labels,
                )
            )
            joins = not admitted.fresh and listens
            if joins and self._service.streams.listeners[admitted.run_id] >= limits.RETRY_LISTENERS:
                raise Refused(Code.REQUEST_IN_PROGRESS)
        except Refused as refusal:
            if refusal.http_status:
                raise
            raise CallRefused(self._refusal_result(app, offer, request_id, refusal)) from None
        return admitted

    def _refusal_result(self, app: App, offer: Offer | None, request_id: str | None, refusal: Refused) -> Json:
        known: Json = {"requestId": request_id} if request_id else {}
        if offer:
            known["agent"] = public_agent(vars(offer.display))
            known["authorizationRequirements"] = self._runtime.hubs.requirements(app, offer.setup.hubs)
        result = tool_error(refusal.code, known)
        if isinstance(refusal, InvalidArguments):  # not in `errorDescription`, which never varies
            result["structuredContent"]["invalidArguments"] = refusal.names
            result["content"][0]["text"] += f" Unknown, missing or wrong: {', '.join(refusal.names)}."
        return result


def _subject_and_labels(meta: object) -> tuple[str | None, dict[str, str]]:
    if not isinstance(meta, dict):
        return None, {}
    subject, labels = meta.get(SUBJECT), meta.get(LABELS)
    try:
        return None if subject is None else checked_subject(subject), {} if labels is None else checked_labels(labels)
    except ValueError:
        raise Refused(Code.INVALID_METADATA) from None


def _output_schema(setup: Setup) -> Json:
    """Only an agent that answers alone is sure to give the answer itself."""
    schema = setup.agents[0].output_schema if setup.strategy == SOLO else None
    if schema is None:
        return OUTPUT_SCHEMA
    output = {"output": embedded(schema, "#/properties/output")}
    return OUTPUT_SCHEMA | {"properties": OUTPUT_SCHEMA["properties"] | output}


def _arguments(given: object) -> tuple[str, str, str | None]:
    """An unknown argument is refused: a misspelt `conversationId` would otherwise lose the conversation."""
    given = given if isinstance(given, dict) else {}
    request_id, message, conversation = (
        given.get("requestId", ""),
        given.get("message", ""),
        given.get("conversationId"),
    )
    invalid = [name for name in given if name not in ("requestId", "message", "conversationId")]
    if not (isinstance(request_id, str) and 0 < len(request_id.strip().encode()) <= limits.REQUEST_ID_BYTES):
        invalid.append("requestId")
    if not (isinstance(message, str) and len(message.encode()) <= limits.MESSAGE_BYTES and message.strip()):
        invalid.append("message")
    if not isinstance(conversation, str | None):
        invalid.append("conversationId")
    if invalid:
        raise InvalidArguments(invalid)
    if conversation and not (len(conversation) == 32 and conversation.isascii() and conversation.isalnum()):
        conversation = "-"  # matches no conversation, and has no space to confuse the idempotency digest
    return request_id.strip(), message, conversation or None
