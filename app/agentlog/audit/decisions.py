"""What a verified run proves about the decisions that people took on it."""

from collections.abc import Iterator, Sequence

from agentlog.audit.chain import Tampered, moment
from agentlog.errors import MALFORMED
from agentlog.log.event import AnyEvent, Row
from agentlog.log.events.decisions import APPROVAL_DECIDED, OUTCOME_REVIEWED
from agentlog.projections.decisions import in_words


def decisions_in(rows: Sequence[Row]) -> Iterator[str]:
    """A sentence for each. Raises `Tampered` for one that is not about the request that it names."""
    for row in rows:
        if row.type in (APPROVAL_DECIDED.name, OUTCOME_REVIEWED.name):
            try:
                yield _sentence(row.event(), rows)
            except MALFORMED:
                raise Tampered("it is not a decision on the request that it names", (row.stream, row.seq)) from None


def _sentence(decision: AnyEvent, rows: Sequence[Row]) -> str:
    facts, request = decision.envelope, ""
    if digest := (decision.content or {}).get("digest"):
        asked = rows[facts.get("request", facts.get("doubt")) - 1].event()
        if (asked.envelope["step"], asked.payload["digest"]) != (facts["step"], digest):
            raise ValueError
        request = f" That is about the request in event {asked.seq}, whose digest is {digest}."
    return f"As recorded at {moment(decision.at)}, {in_words(decision)}.{request}"
