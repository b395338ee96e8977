"""A run that has ended, as spans by the GenAI conventions: one for the run, and under it one for each attempt."""

import os
import time
from hashlib import sha256

import orjson
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, Span, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator, RandomIdGenerator
from opentelemetry.trace import Span as AnySpan
from opentelemetry.trace import SpanContext, SpanKind, StatusCode, TraceFlags, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agentlog import __version__, limits
from agentlog.catalog.agents import PROVIDERS
from agentlog.catalog.setup import SOLO
from agentlog.engine.kinds import AGENT_KINDS
from agentlog.log.events import Json
from agentlog.log.events.runs import METERED
from agentlog.projections.record import Attempt, Record
from agentlog.projections.requests import exact_request
from agentlog.projections.turns import Turns

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
PROBE = "export probe"
TOOL_KINDS = ("tool", "function")
CODES_MODEL = "model"  # the kind of step in which a Python agent's own client calls a model


class _Ids(IdGenerator):
    """Ids come from the log, so a span that is sent again after a crash is the same span."""

    run_id, seq = "", 0

    def generate_trace_id(self) -> int:
        return int(self.run_id, 16)

    def generate_span_id(self) -> int:
        return int.from_bytes(sha256(f"{self.run_id}/{self.seq}".encode()).digest()[:8])


class SpanMaker:
    def __init__(self) -> None:
        self.captures_text = os.environ.get(CAPTURE, "").strip().lower() in ("true", "span_only", "span_and_event")
        ours = Resource.create({SERVICE_NAME: "agentlog", "service.version": __version__})
        self._ids, self._resource = _Ids(), ours.merge(OTELResourceDetector().detect())
        provider = TracerProvider(resource=self._resource, id_generator=self._ids)
        self._tracer = provider.get_tracer("agentlog", __version__)

    def spans_of(self, record: Record, turns: Turns | None) -> list[ReadableSpan]:
        """Those that the sampler keeps. They have text only if the run's memory is given, as `turns`."""
        assert record.ended
        self._ids.run_id, self._ids.seq = record.id, 1
        caller = record.accepted.content.get("traceparent") if record.accepted.content else None
        parent = TraceContextTextMapPropagator().extract({"traceparent": caller} if caller else {}, Context())
        name, attributes = _of_run(record, with_text=turns is not None)
        root = self._span(parent, name, SpanKind.INTERNAL, attributes, record.accepted.at, record.ended.at)
        spans, within = [root], set_span_in_context(root)
        for attempt in (attempt for attempts in record.steps.values() for attempt in attempts):
            self._ids.seq, last = attempt.started.seq, attempt.outcome or attempt.decided or record.ended
            name, kind, attributes = _of_attempt(record, attempt)
            if turns is not None:
                attributes |= _text_of(record, attempt, turns)
            spans.append(self._span(within, name, kind, attributes, attempt.began_at, last.at))
        return [span for span in spans if isinstance(span, Span) and span.get_span_context().trace_flags.sampled]

    def probe(self) -> ReadableSpan:
        """A span that any working collector takes. An empty request would not do: one that is overloaded takes that."""
        ids, at = RandomIdGenerator(), time.time_ns()
        context = SpanContext(ids.generate_trace_id(), ids.generate_span_id(), False, TraceFlags(TraceFlags.SAMPLED))
        return ReadableSpan(PROBE, context, resource=self._resource, start_time=at, end_time=at)

    def _span(self, parent: Context, name: str, kind: SpanKind, attributes: Json, start: int, end: int) -> AnySpan:
        known = {key: value for key, value in attributes.items() if value is not None}
        span = self._tracer.start_span(name, parent, kind, known, start_time=start * 1000)
        if "error.type" in known:
            span.set_status(StatusCode.ERROR)
        span.end(max(start, end) * 1000)
        return span


def _of_run(record: Record, *, with_text: bool) -> tuple[str, Json]:
    """The run's tokens are not under `gen_ai.usage`, which backends would add to those of its model calls."""
    assert record.ended
    admission, ending, given = record.accepted.envelope, record.ended.envelope, record.accepted.content
    display = (given["setup"].get("display") if given else None) or {}
    operation, callee = ("invoke_agent", "agent") if admission["strategy"] == SOLO else ("invoke_workflow", "workflow")
    attributes = {
        "gen_ai.operation.name": operation,
        f"gen_ai.{callee}.name": display.get("name"),
        "gen_ai.agent.id": admission.get("agent"),
        "gen_ai.conversation.id": admission["conversation"],
        "agentlog.run.id": record.id,
        "agentlog.owner": admission["owner"],
        "agentlog.company": admission.get("company"),
        "agentlog.strategy": admission["strategy"],
        "agentlog.status": ending["status"],
        "agentlog.tokens": ending["tokens"],
        "agentlog.cost": ending["cost"],
        "error.type": ending.get("code"),
    }
    if with_text:
        attributes["gen_ai.input.messages"] = _messages("user", record.accepted.payload["text"])
        if (answer := record.answer) is not None:
            attributes["gen_ai.output.messages"] = _messages("assistant", answer, finish_reason="stop")
    return f"{operation} {display.get('name', admission['strategy'])}", attributes


def _of_attempt(record: Record, attempt: Attempt) -> tuple[str, SpanKind, Json]:
    intent, request, outcome = attempt.started.envelope, attempt.started.content, attempt.outcome
    kind, usage = intent["kind"], outcome and outcome.envelope.get("usage")
    attributes: Json = {
        "gen_ai.agent.name": intent.get("agent"),
        "gen_ai.conversation.id": record.accepted.envelope["conversation"],
        "agentlog.step": intent["step"],
        "agentlog.attempt": intent["attempt"],
        "agentlog.writes": intent.get("writes"),
        "error.type": None if attempt.reason == "waiting" else attempt.reason,
    }
    if kind in PROVIDERS or kind in (CODES_MODEL, METERED):
        operation, target = "chat", _model_of(record, attempt)
        attributes |= {"gen_ai.provider.name": kind if kind in PROVIDERS else None, "gen_ai.request.model": target}
    elif kind in TOOL_KINDS:
        operation, target = "execute_tool", request and request.get("tool", request["request"].get("function"))
        attributes["gen_ai.tool.name"] = target
        reply = attempt.finished and attempt.finished.content
        if reply and reply.get("data", {}).get("isError"):
            attributes["error.type"] = "tool_error"
    elif kind in AGENT_KINDS:
        operation, target = "invoke_agent", intent.get("agent")
    else:
        return kind, SpanKind.INTERNAL, attributes
    attributes["gen_ai.operation.name"] = operation
    if usage:
        attributes |= {
            "gen_ai.usage.input_tokens": usage["prompt_tokens"],
            "gen_ai.usage.output_tokens": usage["completion_tokens"],
            "gen_ai.usage.cache_read.input_tokens": usage.get("cached_tokens"),
            "gen_ai.usage.cache_creation.input_tokens": usage.get("cache_write_tokens"),
            "agentlog.cost": usage.get("cost"),
        }
    name = f"{operation} {target}" if target else operation
    return name, SpanKind.INTERNAL if kind in TOOL_KINDS else SpanKind.CLIENT, attributes


def _model_of(record: Record, attempt: Attempt) -> str | None:
    """An outcome names its model only beside its usage. Otherwise the run's setup does, until it is erased."""
    if attempt.outcome and (model := attempt.outcome.envelope.get("model")):
        return model
    given, request = record.accepted.content, attempt.started.content
    if not (given and request):
        return None
    models = (model for agent in given["setup"]["agents"] for model in agent.get("backends", [agent]))
    return next((model.get("model") for model in models if model.get("id") == request.get("agent")), None)


def _text_of(record: Record, attempt: Attempt, turns: Turns) -> Json:
    kind, reply = attempt.started.envelope["kind"], attempt.finished and attempt.finished.payload["text"]
    if kind not in (*TOOL_KINDS, *AGENT_KINDS, CODES_MODEL):
        return {}
    request = exact_request(record, attempt, turns)
    if kind in TOOL_KINDS:
        arguments = request.get("arguments")
        text = arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()
        return {"gen_ai.tool.call.arguments": _cut(text), "gen_ai.tool.call.result": reply and _cut(reply)}
    return {
        "agentlog.request": _cut(orjson.dumps(request).decode()),  # as it was sent, in the provider's own encoding
        "gen_ai.output.messages": _messages("assistant", reply, finish_reason="stop") if reply else None,
    }


def _messages(role: str, text: str, **fields: str) -> str:
    return orjson.dumps([{"role": role, "parts": [{"type": "text", "content": _cut(text)}], **fields}]).decode()


def _cut(text: str) -> str:
    return text[: limits.SPAN_TEXT_CHARS]
