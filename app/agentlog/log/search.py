"""The one query for runs, behind `agentlog runs`, `replay --all`, `GET /runs` and the console.

No filter may make the database sort the whole table. So an OR is never sent: each alternative is a query of its own
along one index, and their pages are merged here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, product
from typing import NamedTuple, Protocol

from agentlog.log.keys import Keys
from agentlog.log.runs import RUN_COLUMNS, RunRow, find_run, prefix_range, runs_with_prefix
from agentlog.log.store import Store
from agentlog.log.teams import newest_stream

COMMON_PREFIX_RUNS = 500  # with this many matches, walking back in time fills a page sooner than fetching them all


@dataclass(frozen=True)
class RunFilter:
    """A run must match every field that is given."""

    owner: str | None = None  # an app's id, or one of the operator's own callers
    company: str | None = None
    agent: str | None = None  # the name or id of the agent or team that was called
    strategy: str | None = None
    conversation: str | None = None
    session_id: str | None = None  # of the team API; if the id was used again, the latest session
    statuses: tuple[str, ...] = ()  # any of these
    since: int | None = None  # started at or after
    until: int | None = None  # started before
    request_id: str | None = None
    id_prefix: str | None = None
    any_id: str | None = None  # a request id, a conversation's id, or the start of a run's id

    @property
    def needs_keys(self) -> bool:
        """Request ids and session ids are looked up by their keyed digests."""
        return (self.request_id, self.session_id, self.any_id) != (None, None, None)


class HasId(Protocol):
    """An agent or a team of the catalog, which this layer cannot import."""

    @property
    def id(self) -> str: ...


class RunPage(NamedTuple):
    runs: list[RunRow]
    next: str | None  # if there are older runs, the id of the last one here


class _Condition(NamedTuple):
    sql: str
    params: Sequence[object]
    narrow: bool = False  # it matches few runs, which an index finds


async def find_runs(
    store: Store,
    only: RunFilter,
    limit: int,
    before: RunRow | None = None,
    *,
    keys: Keys | None = None,
    callees: Mapping[str, HasId] | None = None,
) -> RunPage:
    """Newest first. To page on, pass the last run of the previous page as `before`.

    `keys` must be given if the filter `needs_keys`. `callees` is the catalog's `named`; without it `agent` is an id.
    """
    conditions = _column_conditions(only, callees or {})
    if before:
        conditions.append(_Condition("(started_at, position) < (?, ?)", [before.started_at, before.position]))
    found: dict[int, RunRow] = {}
    for choice in product(*await _alternatives(store, only, keys)):
        found |= {run.position: run for run in await _select(store, [*conditions, *choice], limit + 1)}
    runs = sorted(found.values(), key=lambda run: (run.started_at, run.position), reverse=True)
    return RunPage(runs[:limit], runs[limit - 1].id if len(runs) > limit else None)


async def owners(store: Store) -> list[str]:
    """Everyone who has started a run."""
    return [owner for (owner,) in await store.query("SELECT owner FROM quotas")]


def _column_conditions(only: RunFilter, callees: Mapping[str, HasId]) -> list[_Condition]:
    callee = callees.get(only.agent or "")
    values = {
        "owner = ?": only.owner,
        "company = ?": only.company,
        "agent = ?": callee.id if callee else only.agent,
        "started_at >= ?": only.since,
        "started_at < ?": only.until,
    }
    conditions = [_Condition(sql, [value]) for sql, value in values.items() if value is not None]
    if only.strategy is not None:
        conditions.append(_partly_indexed("strategy", only.strategy, unindexed="solo"))
    if only.conversation is not None:
        conditions.append(_in_conversation(only.conversation))
    return conditions


async def _alternatives(store: Store, only: RunFilter, keys: Keys | None) -> list[list[_Condition]]:
    """A run must meet one condition of each list. So an empty list matches nothing."""
    groups = []
    if only.statuses:
        groups.append([_partly_indexed("status", status, unindexed="completed") for status in set(only.statuses)])
    if only.id_prefix is not None:
        groups.append(await _by_prefix(store, only.id_prefix))
    if not only.needs_keys:
        return groups
    assert keys, "this filter needs the master key"
    if only.session_id is not None:
        groups.append(await _by_session(store, keys, only.session_id))
    if only.request_id is not None:
        groups.append(await _by_request(store, keys, only.request_id, only.owner))
    if only.any_id is not None:
        by_request = await _by_request(store, keys, only.any_id, only.owner)
        groups.append([*by_request, _in_conversation(only.any_id), *await _by_prefix(store, only.any_id)])
    return groups


def _partly_indexed(column: str, value: str, unindexed: str) -> _Condition:
    """The column's index leaves out its commonest value, and is used only if the query excludes that value too."""
    exclusion = "" if value == unindexed else f" AND {column} <> '{unindexed}'"
    return _Condition(f"{column} = ?{exclusion}", [value])


def _in_conversation(conversation: str) -> _Condition:
    return _Condition("conversation = ?", [conversation], narrow=True)


def _by_ids(run_ids: list[str]) -> list[_Condition]:
    sql = f"position IN (SELECT position FROM events WHERE seq = 1 AND stream IN ({', '.join('?' * len(run_ids))}))"
    return [_Condition(sql, run_ids, narrow=True)] if run_ids else []


async def _by_prefix(store: Store, prefix: str) -> list[_Condition]:
    run_ids = await runs_with_prefix(store, prefix.lower(), COMMON_PREFIX_RUNS)
    if len(run_ids) < COMMON_PREFIX_RUNS:
        return _by_ids(run_ids)
    return [_Condition("id >= ? AND id < ?", prefix_range(prefix.lower()))]


async def _by_request(store: Store, keys: Keys, request_id: str, owner: str | None) -> list[_Condition]:
    """A run's id is a keyed digest of its owner and its requestId, so this finds erased runs too."""
    run_ids = []
    for candidate in [owner] if owner else await owners(store):
        for generation in count():
            run = await find_run(store, keys.run_id(candidate, request_id.strip(), generation))
            if run is None:
                break
            run_ids.append(run.id)
    return _by_ids(run_ids)


async def _by_session(store: Store, keys: Keys, session_id: str) -> list[_Condition]:
    stream = await newest_stream(store, keys.session_prefix(session_id))
    if stream is None:
        return []
    (opened,) = await store.read(stream, limit=1)
    return [_in_conversation(opened.envelope["conversation"])]


async def _select(store: Store, conditions: list[_Condition], limit: int) -> list[RunRow]:
    narrow, broad = [c for c in conditions if c.narrow], [c for c in conditions if not c.narrow]
    source = "runs"
    if narrow and broad:
        # Apply the narrow conditions first. Left to itself, SQLite avoids the sort by walking all of an app's runs.
        source = f"(WITH few AS MATERIALIZED (SELECT * FROM runs WHERE {_all_of(narrow)}) SELECT * FROM few) AS runs"
    where = _all_of(broad or narrow)
    sql = f"SELECT {RUN_COLUMNS} FROM {source} WHERE {where} ORDER BY started_at DESC, position DESC LIMIT ?"
    params = [param for condition in narrow + broad for param in condition.params]
    return [RunRow(*row) for row in await store.query(sql, *params, limit)]


def _all_of(conditions: list[_Condition]) -> str:
    return " AND ".join(condition.sql for condition in conditions) or "TRUE"
