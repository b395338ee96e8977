"""An app's quota of runs, which the store claims in the commit that accepts one."""

from dataclasses import dataclass
from typing import NamedTuple


class Quota(NamedTuple):
    owner: str
    concurrent: int
    per_day: int | None
    new: bool = True  # a resumed run takes a slot, but was charged for its day when it was accepted


@dataclass(slots=True)
class QuotaUse:
    """A row of the table `quotas`."""

    day: int = 0
    today: int = 0
    running: int = 0
    total: int = 0

    def claim(self, quota: Quota, day: int) -> bool:
        today = self.today if day == self.day else 0
        if self.running >= quota.concurrent or (quota.per_day is not None and today >= quota.per_day):
            return False
        self.day, self.today, self.running = day, today + quota.new, self.running + 1
        return True
