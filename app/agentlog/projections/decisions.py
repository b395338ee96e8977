"""Approvals and unknown outcomes, as the people who decide them see them."""

import re

from agentlog.log.event import AnyEvent, iso
from agentlog.log.events import Json
from agentlog.projections.record import Attempt, Record
from agentlog.projections.requests import exact_request
from agentlog.projections.turns import Turns

_ID = re.compile(r"([0-9a-f]{32})\.([1-9][0-9]{0,8})")


def parse_id(text: str) -> tuple[str, int] | None:
    """The id of an approval or of an unknown outcome is its run's, and the `seq` of what is to be decided."""
    parts = _ID.fullmatch(text)
    return (parts[1], int(parts[2])) if parts else None


def approval_json(record: Record, attempt: Attempt, turns: Turns) -> Json:
    assert attempt.requested
    decided = attempt.decided
    return _subject(record, attempt.started.seq, attempt, turns) | {
        "requested_at": iso(attempt.requested.at),
        "expires_at": iso(attempt.requested.envelope["until"]),
        "status": decided.envelope["decision"] if decided else "waiting",
        **_who_decided(decided),
    }


def doubt_json(record: Record, seq: int, turns: Turns) -> Json:
    attempt, review = record.doubts[seq], record.reviews.get(seq)
    cause = attempt.failed if attempt else record.stopped
    assert cause
    return _subject(record, seq, attempt, turns) | {
        "at": iso(cause.at),
        "detail": cause.content and cause.content["detail"],
        "happened": review and review.envelope["happened"],
        **_who_decided(review),
    }


def _subject(record: Record, seq: int, attempt: Attempt | None, turns: Turns) -> Json:
    """`arguments` are a tool's own, or else all that the step asks."""
    asked = exact_request(record, attempt, turns) if attempt and not record.erased else {}
    tool = attempt.started.payload.get("tool") if attempt and asked else None
    return {
        "id": f"{record.id}.{seq}",
        "run_id": record.id,
        "started_by": record.origin.starter,
        "forked_from": record.origin.parent,
        "app": record.origin.app,
        "company": record.origin.company,
        "step": attempt and attempt.started.envelope["step"],
        "agent": attempt and attempt.started.envelope.get("agent"),
        "hub": asked.get("hub") if tool else None,
        "tool": tool,
        "arguments": asked.get("arguments") if tool else asked or None,
    }


def _who_decided(event: AnyEvent | None) -> Json:
    return {
        "decided_by": event and event.envelope.get("actor"),
        "decided_at": event and iso(event.at),
        "reason": event and event.content and event.content["reason"],
    }


def in_words(event: AnyEvent) -> str:
    """A decision or a review, from its envelope alone."""
    facts = event.envelope
    subject = f"step {facts['step']}" if "step" in facts else "what the run may have done"
    if "happened" in facts:
        return f"{subject} {'took' if facts['happened'] else 'did not take'} effect, says {facts['actor']}"
    if "actor" in facts:
        return f"{subject} was {facts['decision']} by {facts['actor']}"
    return f"{subject} expired" if facts["decision"] == "expired" else f"{subject} was withdrawn"
