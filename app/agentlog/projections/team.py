"""What a caller of the team API sees of a run: its result, and its events. Never system prompts or definitions."""

from agentlog.errors import Code
from agentlog.log.event import AnyEvent, iso
from agentlog.log.events import Json
from agentlog.log.events.runs import RUN_ACCEPTED, RUN_ENDED
from agentlog.messages import json_in
from agentlog.projections.record import Record

_PUBLIC_FIELDS = (
    "strategy", "step", "agent", "kind", "attempt", "offset", "answering", "ms", "usage", "cached", "reason",
    "status", "code", "hub", "throttled", "wait", "decision",
)  # fmt: skip
_HTTP_STATUSES = {None: 200, Code.BUDGET_EXCEEDED: 422, Code.CONTEXT_TOO_LONG: 422, Code.RESULT_ERASED: 410}


def token_counts(prompt: int, completion: int) -> Json:
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def failure_of(record: Record) -> Code | None:
    """Why an ended run has no answer to give."""
    # Check both ends, because an erasure may commit between two pages of a read.
    erased = record.accepted.content is None or (record.ended is not None and record.ended.content is None)
    return Code.RESULT_ERASED if erased else record.code


def http_status(record: Record) -> int:
    return _HTTP_STATUSES.get(failure_of(record), 500)


def result(record: Record) -> Json:
    """The body that `/run` gives for a run that has ended."""
    assert record.ended, "the run is still going"
    code = failure_of(record)
    if code == Code.RESULT_ERASED:
        return {"error": code.description, "code": code, "run_id": record.id, "side_effects": record.side_effects}
    if code is None:
        strategy, prompt = record.accepted.envelope["strategy"], record.accepted.payload["text"]
        return {
            "strategy": strategy,
            "prompt": prompt,
            "rounds": record.rounds,
            "final": record.answer,
            **({"output": json_in(record.answer or "")} if "structured" in record.ended.payload else {}),
            "meta": _meta(record),
        }
    detail = record.ended.payload.get("detail", code.description)
    error = f"budget exceeded: {detail}" if code == Code.BUDGET_EXCEEDED else "adapter error"
    return {
        "error": error,
        "detail": detail,
        "code": code,
        "run_id": record.id,
        "side_effects": record.side_effects,
        **({"partial_answer": record.partial_answer} if code == Code.ANSWER_INCOMPLETE else {}),
        "rounds": record.rounds,
        "meta": _meta(record),
    }


def _usage(record: Record) -> tuple[Json, int]:
    """The result's `usage`, and the number of calls as a budget counts them."""
    # Steps record the backend that answered, and its usage is reported under the agent that it belongs to.
    agents = [agent for each in record.setups for agent in each["agents"]]
    names = {backend["id"]: agent["name"] for agent in agents for backend in (agent, *agent.get("backends", ()))}
    tokens = {agent["name"]: [0, 0] for agent in agents}
    called, cache_hits, estimated = set(), 0, False
    for name, attempts in record.steps.items():
        for attempt in attempts:
            outcome = attempt.outcome
            if not outcome or "agent_id" not in outcome.envelope:
                continue
            if "cached" in outcome.envelope:
                cache_hits += 1
                continue
            if "too_long" not in outcome.envelope:
                called.add(name)
            if usage := outcome.envelope.get("usage"):
                counts = tokens[names[outcome.envelope["agent_id"]]]
                counts[0] += usage["prompt_tokens"]
                counts[1] += usage["completion_tokens"]
                estimated |= "estimated" in usage
    summed: Json = {
        "total": token_counts(*map(sum, zip(*tokens.values(), strict=True))),
        "agents": {name: token_counts(*counts) for name, counts in tokens.items()},
        "cache_hits": cache_hits,
    }
    return summed | ({"estimated": True} if estimated else {}), len(called)


def _meta(record: Record) -> Json:
    assert record.ended
    setup, ending = record.accepted.payload["setup"], record.ended.envelope
    usage, calls = _usage(record)
    meta: Json = {
        "elapsed_seconds": round(ending["ms"] / 1000, 5),
        "agents": list(usage["agents"]),
        "strategy": setup["strategy"],
        "run_id": record.id,
        "usage": usage,
    }
    limits = {name: limit for name, limit in (setup.get("budget") or {}).items() if limit is not None}
    if limits:
        spent = {"calls": calls, "tokens": ending["tokens"], "cost": ending["cost"]}
        meta["budget"] = {**limits, **spent, "seconds": meta["elapsed_seconds"]}
    if omitted := ending.get("omitted"):
        meta["omitted_turns"] = omitted
    if "incomplete" in record.ended.payload:
        meta["incomplete"] = True
    if notes := record.ended.payload.get("notes"):
        meta["notes"] = notes
    return meta


def public_event(record: Record, event: AnyEvent) -> Json:
    """An event as followers see it. Only listed fields are shown, so a new one is private by default."""
    shown: Json = {"run_id": event.stream, "seq": event.seq, "type": event.type, "at": iso(event.at)}
    shown |= {name: event.envelope[name] for name in _PUBLIC_FIELDS if name in event.envelope}
    if RUN_ENDED.matches(event):
        shown["result"] = result(record)
    elif event.content is None:
        shown["erased"] = True
    elif RUN_ACCEPTED.matches(event):
        run_input = event.payload
        names = [agent["name"] for agent in run_input["setup"]["agents"]]
        shown |= {"prompt": run_input["text"], "agents": names, "session_id": run_input.get("session_id")}
    else:
        shown |= {name: event.payload[name] for name in ("text", "detail") if name in event.payload}
    return shown


def history_record(record: Record, index: int, prompt_chars: int | None, final_chars: int | None) -> Json:
    assert record.ended
    entry = {
        "run_id": record.id,
        "index": index,
        "timestamp": iso(record.ended.at),
        "strategy": record.accepted.envelope["strategy"],
        "elapsed_seconds": round(record.ended.envelope["ms"] / 1000, 5),
    }
    if failure_of(record):
        return without_text(entry)
    run_input = record.accepted.payload
    return entry | {
        "rounds": len(record.ended.payload.get("rounds", ())),
        "session_id": run_input.get("session_id"),
        "prompt": run_input["text"][:prompt_chars],
        "final": (record.answer or "")[:final_chars],
    }


def without_text(entry: Json) -> Json:
    """A history record once its run is erased. It is never longer than the original, so it can overwrite it."""
    kept = {
        name: entry[name] for name in ("run_id", "index", "timestamp", "strategy", "elapsed_seconds") if name in entry
    }
    return kept | {"prompt": "", "final": "", "erased": True}
