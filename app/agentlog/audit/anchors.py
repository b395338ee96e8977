"""What an auditor brings from elsewhere. A log or an export can vouch for itself only so far."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from agentlog.audit.chain import Findings, Tampered, moment
from agentlog.audit.checkpoints import is_signed
from agentlog.audit.handovers import Handovers
from agentlog.log.event import Row
from agentlog.log.events.audit import Checkpoint

RECEIPT = "agentlog/receipt"


class Receipt(NamedTuple):
    run: str
    seq: int
    hash: str

    @classmethod
    def of(cls, value: Any) -> "Receipt":
        """From the receipt itself, or the result or JSON-RPC response that carries it. Raises `ValueError`."""
        for name in ("result", "_meta", RECEIPT):
            if isinstance(value, dict):
                value = value.get(name, value)
        match value:
            case {"runId": str(run), "seq": int(seq), "hash": str(link)} if 0 < seq < 2**63:
                return cls(run, seq, link.lower())
        raise ValueError("it is not a receipt, which has runId, seq and hash")

    def check(self, row: Row | None, findings: Findings) -> None:
        if row is None:
            raise Tampered("the receipt names it, and it is not here", (self.run, self.seq))
        if row.hash.hex() != self.hash:
            raise Tampered("it is not the event that the receipt was given for", (self.run, self.seq))
        findings.proved.append(f"The receipt matches: run {self.run} is, up to event {self.seq}, as its caller saw it.")


@dataclass(frozen=True)
class Anchors:
    public_key: str | None = None
    checkpoint: Checkpoint | None = None
    receipt: Receipt | None = None
    own_key: str | None = None  # what the master key at hand signs with

    def check_key(self, key: str, findings: Findings, handovers: Handovers) -> None:
        """`key` is the one that the evidence is signed with, in which the handovers end."""
        if self.checkpoint and not is_signed(self.checkpoint):
            raise Tampered("the checkpoint that you gave does not match its own signature")
        sources = {
            "the public key that you gave": self.public_key,
            "the key of the checkpoint that you gave": self.checkpoint["key"] if self.checkpoint else None,
            "this installation's key": self.own_key,
        }
        known = {source: expected for source, expected in sources.items() if expected}
        for source, expected in known.items():
            if key != expected and not handovers.retirement_of(expected):
                raise Tampered(f"it is signed with the key {key}, which is not {source}")
        if self.checkpoint:
            handovers.check(self.checkpoint)
        findings.key = key
        if current := [source for source, expected in known.items() if expected == key]:
            findings.proved.append(f"It is signed with {current[0]}.")
        elif known:
            source, retired = next(iter(known.items()))
            handover = handovers.retirement_of(retired)
            assert handover
            findings.proved.append(f"It is signed with a successor of {source}, since {moment(handover['at'])}.")
            findings.unproved.append(
                "That the handover was not made by someone who stole the old key. Give --public-key, with the new one."
            )
        else:
            findings.unproved.append(
                "Who signed it: anyone can make a key. Give --public-key, with a key that you got by another route."
            )
