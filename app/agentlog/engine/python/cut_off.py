"""How the code that is being replayed was cut off. Its replay must end at the same point, with no clock to say when."""

from typing import Self

from msgspec import Struct

from agentlog.engine.journal import Journal


class CutOff(Struct, frozen=True):
    """All are false in a live run."""

    by_timeout: bool = False
    by_interruption: bool = False  # a crash, a verdict such as a cancellation, or the code that asked it
    # The run is unfinished or was stopped. Several steps may have been under way, so the first that is found to have no
    # outcome must not end the others.
    run_broke_off: bool = False

    @classmethod
    def of(cls, journal: Journal, step_name: str) -> Self:
        if journal.acts:
            return cls()
        record = journal.record
        attempts = record.steps.get(step_name)
        failed = attempts[-1].failed if attempts else None
        return cls(
            by_timeout=bool(failed and failed.payload.get("data", {}).get("timed_out")),
            by_interruption=bool(failed and failed.envelope["reason"] in ("crash", "stopped", "abandoned")),
            run_broke_off=bool(record.stopped or not record.ended),
        )

    @property
    def ends_with_last_step(self) -> bool:
        """The code may have stood in a wait of its own that never ends, so a replay cannot wait for its return."""
        return self.by_timeout or self.by_interruption
