"""What an evaluation found. Its cases hold whole answers, so they wait in a file and not in memory."""

import pickle
from array import array
from collections import Counter
from collections.abc import Iterator
from typing import IO

from agentlog.errors import UserError
from agentlog.evaluation.cases import VERDICTS, Case


class EvalReport:
    def __init__(self, scratch_file: IO[bytes], baselines: int) -> None:
        self._file = scratch_file
        self._offsets = array("q", [0]) * baselines
        self._numbers = {verdict: array("q") for verdict in VERDICTS}
        self.skipped: Counter[str] = Counter()  # runs of the log, by the reason
        self.not_passed = self.model_calls = 0
        self.cost = 0.0  # of those calls

    def add(self, number: int, case: Case) -> None:
        """`number` is that of its baseline. All are added before any is read."""
        try:
            self._offsets[number] = self._file.tell()
            pickle.dump(case, self._file)
            self._file.flush()
        except OSError as error:
            raise UserError(f"cannot keep the report in a temporary file: {error.strerror}") from None
        self._numbers[case.verdict].append(number)
        self.not_passed += not case.passed

    def cases(self) -> Iterator[Case]:
        """The gravest first, and then in the order of their baselines."""
        for numbers in self._numbers.values():
            for number in sorted(numbers):
                self._file.seek(self._offsets[number])
                yield pickle.load(self._file)

    @property
    def counts(self) -> dict[str, int]:
        return {verdict: len(numbers) for verdict, numbers in self._numbers.items()}

    @property
    def total(self) -> int:
        return sum(self.counts.values())
