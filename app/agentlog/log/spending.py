"""What calls to models have used and cost. It is summed from envelopes, so erasure changes nothing."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import NamedTuple

from agentlog.log.event import DAY, now
from agentlog.log.follower import PAGE
from agentlog.log.reports import PICOS_PER_MILLI, SPENDING, Values
from agentlog.log.store import Store

DIMENSIONS = ("company", "app", "agent", "model", "month", "day")
_EPOCH = date(1970, 1, 1)
_SUMS = ", ".join(f"sum({name})" for name in SPENDING.measures)


@dataclass(frozen=True)
class UsageQuery:
    by: tuple[str, ...] = ()  # of `DIMENSIONS`
    app: str | None = None
    company: str | None = None
    since: date = date.min  # in UTC
    until: date = date.max  # the first day that is left out


class UsageRow(NamedTuple):
    key: tuple[str, ...]  # in the order of `by`; empty where a call has no company, or no recorded model
    calls: int
    prompt_tokens: int
    completion_tokens: int
    picos: int

    @property
    def cost(self) -> str:
        """Exactly, with no exponent."""
        return f"{Decimal(self.picos).scaleb(-12).normalize():f}"


def total_of(rows: Sequence[UsageRow], key: tuple[str, ...] = ()) -> UsageRow:
    return UsageRow(key, *(sum(getattr(row, name) for row in rows) for name in UsageRow._fields[1:]))


async def usage_by(store: Store, query: UsageQuery, names: Mapping[str, str]) -> list[UsageRow]:
    """Sorted by key. `names` are the agents', by id; one that it lacks goes by its id."""
    first, end = (query.since - _EPOCH).days, (query.until - _EPOCH).days
    only = {column: value for column in ("app", "company") if (value := getattr(query, column)) is not None}
    wanted = {"day" if name == "month" else name for name in query.by}
    # The stored rows come in the shape of the recent ones, with one value standing in for each unwanted column.
    key = ", ".join(column if column in wanted else f"min({column})" for column in SPENDING.key)
    sql = f"""
        SELECT {key}, {_SUMS} FROM spending WHERE day >= ? AND day < ? {"".join(f" AND {name} = ?" for name in only)}
        {"GROUP BY " + ", ".join(wanted) if wanted else ""}"""
    if store.format == 1:  # it has no such table
        stored: list[Values] = []
        recent = await store.follower.unstored(SPENDING)
    else:
        stored, recent = await store.follower.read(SPENDING, sql, first, end, *only.values())
    groups = defaultdict(list)
    for day, app, company, agent, model, calls, prompt, completion, millis, picos in stored + recent:
        facts = {"app": app, "company": company, "agent": names.get(agent, agent), "model": model}
        if first <= day < end and only.items() <= facts.items():
            facts["day"] = (_EPOCH + timedelta(day)).isoformat()
            facts["month"] = facts["day"][:7]
            row = UsageRow((), calls, prompt, completion, millis * PICOS_PER_MILLI + picos)
            groups[tuple(facts[name] for name in query.by)].append(row)
    return [total_of(rows, group) for group, rows in sorted(groups.items())]


class MonthToDate:
    """This month's cost of each app and company, in memory. A question first adds what was committed since the last."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = asyncio.Lock()
        self._first_day = self._position = 0
        self._picos: Counter[tuple[str, str]] = Counter()

    async def picos(self, kind: str, entry_id: str) -> int:
        """`kind` is `app` or `company`."""
        today = now() // DAY
        first_day = today - (_EPOCH + timedelta(today)).day + 1
        settled = await self._store.settled()
        async with self._lock:
            if first_day > self._first_day or settled - self._position > PAGE:
                await self._load(first_day)
            elif settled > self._position:
                settled = await self._store.settled()  # so that those who wait for the lock need not fold again
                self._add(await self._store.follower.fold(SPENDING, self._position, settled))
                self._position = settled
        return self._picos[kind, entry_id]

    async def _load(self, first_day: int) -> None:
        sql = f"SELECT min(day), app, company, '', '', {_SUMS} FROM spending WHERE day >= ? GROUP BY app, company"
        stored, recent, self._position = await self._store.follower.snapshot(SPENDING, sql, first_day)
        self._first_day, self._picos = first_day, Counter()
        self._add(stored + recent)

    def _add(self, rows: list[Values]) -> None:
        for day, app, company, *_, millis, picos in rows:
            if day >= self._first_day:
                for payer in (("app", app), ("company", company)):
                    self._picos[payer] += millis * PICOS_PER_MILLI + picos
