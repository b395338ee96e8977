"""How the signing key changes hands. Each key's checkpoints count only up to the one at which it handed over."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from agentlog.audit.chain import Tampered, moment
from agentlog.audit.checkpoints import Signer, as_shape, link_to, signed_by
from agentlog.errors import MALFORMED
from agentlog.log.event import now
from agentlog.log.events.audit import CHECKPOINTS, KEYS, Checkpoint, Handover
from agentlog.log.evidence import stream_rows
from agentlog.log.store import Store


def _statement(handover: Handover) -> bytes:
    stated = handover["at"], handover["checkpoint"], handover["link"], handover["old"], handover["new"]
    return "\n".join(["agentlog handover 1", *map(str, stated)]).encode(errors="replace")


def hand_over(old: Signer, new: Signer, last: Checkpoint) -> Handover:
    handover = Handover(
        at=now(),
        checkpoint=last["number"],
        link=link_to(last),
        old=old.key,
        new=new.key,
        signature="",
        countersignature="",
    )
    statement = _statement(handover)
    return handover | {"signature": old.sign(statement), "countersignature": new.sign(statement)}


class Handovers:
    """A verified chain of them, oldest first. It is empty if the key has never been replaced."""

    def __init__(self, given: Iterable[Any] = ()) -> None:
        """Raises `Tampered`."""
        try:
            self.chain = [as_shape(Handover, handover) for handover in given]
            for handover in self.chain:
                moment(handover["at"])  # refuses a time that could not be shown
        except MALFORMED:
            raise Tampered("a handover of the signing key is malformed") from None
        for handover in self.chain:
            signatures = (handover["old"], handover["signature"]), (handover["new"], handover["countersignature"])
            if not all(signed_by(key, signature, _statement(handover)) for key, signature in signatures):
                raise Tampered("a handover of the signing key is not signed by both keys")
        for earlier, later in pairwise(self.chain):
            if earlier["new"] != later["old"] or earlier["checkpoint"] >= later["checkpoint"]:
                raise Tampered("a handover of the signing key is missing or out of place")

    @classmethod
    async def stored(cls, store: Store) -> "Handovers":
        return cls(row.event().envelope["handover"] for row in await stream_rows(store, KEYS))

    @property
    def latest_key(self) -> str | None:
        return self.chain[-1]["new"] if self.chain else None

    def retirement_of(self, key: str) -> Handover | None:
        return next((handover for handover in self.chain if handover["old"] == key), None)

    def check(self, checkpoint: Checkpoint) -> None:
        """Raises `Tampered` unless the checkpoint has the key that was in force at its number."""
        number = checkpoint["number"]
        ending = next((handover for handover in self.chain if number <= handover["checkpoint"]), None)
        if self.chain and checkpoint["key"] != (ending["old"] if ending else self.latest_key):
            raise Tampered("it is signed with a key that was not in force then", (CHECKPOINTS, number))
        if ending and number == ending["checkpoint"] and link_to(checkpoint) != ending["link"]:
            raise Tampered("it is not the checkpoint at which its key handed over", (CHECKPOINTS, number))
