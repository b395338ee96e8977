"""The one query for runs, behind every command, API and page that takes filters.

No filter may make the database sort the whole table. So an OR is never sent: each alternative is a query of its own
along one index, and their pages are merged here.
"""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, product
from types import MappingProxyType
from typing import NamedTuple, Protocol

from agentlog.log.content_search import CANDIDATES, ContentSearch, Coverage, index_coverage
from agentlog.log.contents import facet, label_facet
from agentlog.log.event import HOUR
from agentlog.log.keys import Keys
from agentlog.log.origin import FORK_OWNER
from agentlog.log.phrases import Match
from agentlog.log.reports import CALLERS, PARTICIPANTS
from agentlog.log.runs import RUN_COLUMNS, RunRow, find_run, prefix_range, runs_with_prefix
from agentlog.log.store import Store, placeholders
from agentlog.log.teams import newest_stream
from agentlog.log.versions import version_events, with_skill

LAST = 2**62  # beyond any position or time
EACH_PAGE = 500
COMMON_PREFIX_RUNS = 500  # with this many matches, walking back in time fills a page sooner than fetching them all


@dataclass(frozen=True)
class RunFilter:
    """A run must match every field that is given."""

    owner: str | None = None  # an app's id, or one of the operator's own callers
    company: str | None = None
    agent: str | None = None  # the name or id of the agent or team that was called, or of an agent that took part
    skill: str | None = None  # the id of one that the run was pinned to
    version: int | None = None  # of that skill, or of that agent or team: the newest when the run was accepted
    strategy: str | None = None
    conversation: str | None = None
    session_id: str | None = None  # of the team API; if the id was used again, the latest session
    statuses: tuple[str, ...] = ()  # any of these
    since: int | None = None  # started at or after
    until: int | None = None  # started before
    ended: tuple[int, int] | None = None  # at or after the first, and before the second
    called: str | None = None  # the id of the agent or team that was called; "" for none, forks aside
    parent: str | None = None  # the run that it was forked from
    request_id: str | None = None
    id_prefix: str | None = None
    any_id: str | None = None  # a request id, a conversation's id, or the start of a run's id
    code: str | None = None  # with which it failed, or was cancelled
    subject: str | None = None  # as `checked_subject` gives it
    labels: tuple[tuple[str, str | None], ...] = ()  # all of these names, each with its value if one is given
    tool: str | None = None  # by its name at its hub
    text: str | None = None  # a phrase, with at least one word

    @property
    def facets(self) -> set[str]:
        return {label_facet(*label) for label in self.labels} | ({facet("tool", self.tool)} if self.tool else set())

    @property
    def needs_keys(self) -> bool:
        """Request ids, session ids and subjects are looked up by their keyed digests."""
        return (self.request_id, self.session_id, self.any_id, self.subject) != (None, None, None, None)


class HasId(Protocol):
    """An agent or a team of the catalog, which this layer cannot import."""

    @property
    def id(self) -> str: ...


class RunPage(NamedTuple):
    runs: list[RunRow]
    next: str | None  # if there are older runs, the id of the last one here
    matches: Mapping[str, Match] = MappingProxyType({})  # by run, where it has the filter's `text`
    lag_seconds: float = 0  # how far the index is behind, if it was needed and is not nearly current


class _Condition(NamedTuple):
    sql: str
    params: Sequence[object]
    narrow: bool = False  # it matches few runs, which an index finds
    source: str | None = None  # its runs in order of time, as a table that takes the same parameters


async def find_runs(
    store: Store,
    only: RunFilter,
    limit: int,
    before: RunRow | None = None,
    *,
    keys: Keys | None = None,
    callees: Mapping[str, HasId] | None = None,
    complete: bool = True,
) -> RunPage:
    """Newest first. To page on, pass the last run of the previous page as `before`.

    `keys` must be given if the filter `needs_keys`. `callees` is the catalog's `named`; without it `agent` is an id.
    If the index lags, a `complete` search reads all that it lacks, and any other only the newest of that.
    """
    groups = [[condition] for condition in _column_conditions(only)]
    groups += await _alternatives(store, only, keys, callees or {})
    if only.text is None and not only.facets and only.skill is None:
        runs = await _by_time(store, groups, limit + 1, before)
        return RunPage(runs[:limit], runs[limit - 1].id if len(runs) > limit else None)
    search = ContentSearch(store, only.text, only.facets)
    if search.is_empty or any(all(c.narrow for c in group) for group in groups):  # then the index is of no use
        pages, lag_seconds = _pages_by_time(store, groups, before), 0.0
    else:
        coverage = await index_coverage(store, complete=complete)
        pages, lag_seconds = _pages_by_index(store, search, coverage, only, groups, before), coverage.lag_seconds
    runs = []
    matches: dict[str, Match] = {}
    async for page in pages:
        if only.skill is not None:
            page = await with_skill(store, page, only.skill, only.version)
        async for run, match in search.matching(page):
            if len(runs) == limit:
                return RunPage(runs, runs[-1].id, matches, lag_seconds)
            runs.append(run)
            if match:
                matches[run.id] = match
    return RunPage(runs, None, matches, lag_seconds)


async def each_run(
    store: Store, only: RunFilter, keys: Keys | None = None, callees: Mapping[str, HasId] | None = None
) -> AsyncIterator[RunRow]:
    """Every run that matches, newest first, however far the index lags."""
    before = None
    while True:
        page = await find_runs(store, only, EACH_PAGE, before, keys=keys, callees=callees)
        for before in page.runs:
            yield before
        if not page.next:
            return


async def _by_time(store: Store, groups: list[list[_Condition]], limit: int, before: RunRow | None) -> list[RunRow]:
    cursor = [_Condition("(started_at, position) < (?, ?)", [before.started_at, before.position])] if before else []
    found: dict[int, RunRow] = {}
    for choice in product(*groups):
        found |= {run.position: run for run in await _select(store, [*choice, *cursor], limit)}
    return sorted(found.values(), key=lambda run: (run.started_at, run.position), reverse=True)[:limit]


async def _pages_by_time(
    store: Store, groups: list[list[_Condition]], before: RunRow | None
) -> AsyncIterator[list[RunRow]]:
    while runs := await _by_time(store, groups, CANDIDATES, before):
        yield runs
        before = runs[-1]


async def _pages_by_index(
    store: Store,
    search: ContentSearch,
    coverage: Coverage,
    only: RunFilter,
    groups: list[list[_Condition]],
    before: RunRow | None,
) -> AsyncIterator[list[RunRow]]:
    """Newest first by position, which differs from the order of time only as far as the nodes' clocks do."""
    span = None if only.until is None else await _span(store, only)
    end = min(span.stop if span is not None else LAST, before.position if before else LAST)
    either = [
        _Condition(f"({' OR '.join(c.sql for c in group)})", [param for c in group for param in c.params])
        for group in groups
    ]
    async for positions in search.candidates(coverage, end):
        runs = await _select(store, [_at_positions(positions), *either], len(positions))
        yield sorted(runs, key=lambda run: run.position, reverse=True)
        # Finding the span scans all of its runs, so that waits until a candidate may be older than they are.
        if span is None and only.since is not None and len(runs) < len(positions):
            span = await _span(store, only)
        if span is not None and positions[-1] <= span.start:
            return


async def _span(store: Store, only: RunFilter) -> range:
    """The positions between which the runs of the filter's period lie.

    With no runs the range is inverted, so that a check of either end stops the search.
    """
    sql = "SELECT min(position + 0), max(position + 0) FROM runs WHERE started_at >= ? AND started_at < ?"
    ((first, last),) = await store.query(sql, only.since or 0, LAST if only.until is None else only.until)
    return range(LAST, 0) if first is None else range(first, last + 1)


async def owners(store: Store) -> list[str]:
    """Each app or caller under which a run is listed."""
    return [owner for (owner,) in await store.query("SELECT owner FROM quotas")]


def _column_conditions(only: RunFilter) -> list[_Condition]:
    values = {
        "owner = ?": only.owner,
        "company = ?": only.company,
        "code = ?": only.code,
        "started_at >= ?": only.since,
        "started_at < ?": only.until,
    }
    conditions = [_Condition(sql, [value]) for sql, value in values.items() if value is not None]
    if only.strategy is not None:
        conditions.append(_partly_indexed("strategy", only.strategy, unindexed="solo"))
    if only.called is not None:
        unnamed = _Condition("agent IS NULL AND owner <> ?", [FORK_OWNER])
        conditions.append(_Condition("agent = ?", [only.called]) if only.called else unnamed)
    if only.parent is not None:
        conditions.append(_forked_from(only.parent))
    if only.conversation is not None:
        conditions.append(_in_conversation(only.conversation))
    return conditions


async def _alternatives(
    store: Store, only: RunFilter, keys: Keys | None, callees: Mapping[str, HasId]
) -> list[list[_Condition]]:
    """A run must meet one condition of each list. So an empty list matches nothing."""
    groups = []
    if statuses := only.statuses or (("failed", "cancelled") if only.code else ()):
        groups.append([_partly_indexed("status", status, unindexed="completed") for status in set(statuses)])
    if only.agent is not None:
        groups.append(await _by_agent(store, only.agent, callees.get(only.agent)))
        if only.version is not None:
            groups.append(await _by_version(store, only.agent, callees.get(only.agent), only.version))
    if only.ended is not None:
        groups.append(_ended_between(*only.ended))
    if only.skill is not None:
        groups.append(await _by_publication(store, only.skill, only.version))
    if only.id_prefix is not None:
        groups.append(await _by_prefix(store, only.id_prefix))
    if not only.needs_keys:
        return groups
    assert keys, "this filter needs the master key"
    if only.subject is not None:
        groups.append(await _by_subject(store, keys, only.subject, only.owner))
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


def _forked_from(run_id: str) -> _Condition:
    """Forks are few, so their first events are searched."""
    names_it = "EXISTS (SELECT 1 FROM events WHERE events.position = runs.position AND envelope LIKE ?)"
    return _Condition(f"owner = ? AND {names_it}", [FORK_OWNER, f'%"parent":"{run_id}"%'], narrow=True)


def _started_between(since: int, until: int) -> _Condition:
    return _Condition("started_at >= ? AND started_at < ?", [since, until])


def _ended_between(since: int, until: int) -> list[_Condition]:
    """Most runs end in the hour in which they start, and are found by their start. The others have an index."""
    ended = "finished_at >= ? AND finished_at < ? AND status <> 'paused'"
    return [
        _Condition(f"started_at >= ? AND started_at < ? AND {ended}", [since - since % HOUR, until, since, until]),
        _Condition(f"finished_at / {HOUR} <> started_at / {HOUR} AND {ended}", [since, until], narrow=True),
    ]


def _by_ids(run_ids: list[str]) -> list[_Condition]:
    sql = f"position IN (SELECT position FROM events WHERE seq = 1 AND stream IN ({placeholders(len(run_ids))}))"
    return [_Condition(sql, run_ids, narrow=True)] if run_ids else []


def _at_positions(positions: Iterable[int]) -> _Condition:
    return _Condition(f"position IN ({', '.join(map(str, positions))})", [], narrow=True)


async def _by_agent(store: Store, name: str, callee: HasId | None) -> list[_Condition]:
    """The runs that called it, and those of teams in which it took part. A fallback takes part by its backends."""
    agent_id = callee.id if callee else name
    member_ids = {agent_id, *(backend.id for backend in getattr(callee, "backends", ()))}
    conditions = [_Condition("agent = ?", [agent_id])]
    if recent := [run for member, _, run, _ in await store.follower.unstored(PARTICIPANTS) if member in member_ids]:
        conditions.append(_at_positions(recent))
    took_part = "EXISTS (SELECT 1 FROM participants WHERE agent_id = ? AND started = started_at AND run = position)"
    columns = RUN_COLUMNS.replace("position", "run AS position").replace("started_at", "started AS started_at")
    source = f"(SELECT {columns} FROM participants JOIN runs ON position = run WHERE agent_id = ?) AS runs"
    return conditions + [_Condition(took_part, [member], source=source) for member in member_ids if store.format > 1]


async def _by_version(store: Store, name: str, callee: HasId | None, version: int) -> list[_Condition]:
    """The runs that started while that version was the newest."""
    events = await version_events(store, callee.id if callee else name, "agents", "teams")
    if version > len(events):
        return []
    until = events[version].at if version < len(events) else LAST
    return [_started_between(events[version - 1].at, until)]


async def _by_publication(store: Store, skill: str, version: int | None) -> list[_Condition]:
    """This only narrows the runs that are read. It is wide at both ends, since nodes' catalogs and clocks differ."""
    events, first = await version_events(store, skill, "skills"), version or 1
    if first > len(events):
        return []
    until = events[version].at + HOUR if version and version < len(events) else LAST
    return [_started_between(events[first - 1].at - HOUR, until)]


async def subject_digests(store: Store, keys: Keys, subject: str, owner: str | None) -> list[str]:
    """What the subject is called in this owner's runs, or in each owner's."""
    apps = {None if ":" in name else name for name in ([owner] if owner else await owners(store))}
    return [keys.subject(app, subject) for app in apps]


async def _by_subject(store: Store, keys: Keys, subject: str, owner: str | None) -> list[_Condition]:
    """A fork has the digest of its parent's app."""
    digests = await subject_digests(store, keys, subject, None if owner == FORK_OWNER else owner)
    if not digests or store.format == 1:
        return []
    return [_Condition(f"subject IN ({placeholders(len(digests))})", digests, narrow=True)]


async def _by_prefix(store: Store, prefix: str) -> list[_Condition]:
    run_ids = await runs_with_prefix(store, prefix.lower(), COMMON_PREFIX_RUNS)
    if len(run_ids) < COMMON_PREFIX_RUNS:
        return _by_ids(run_ids)
    return [_Condition("id >= ? AND id < ?", prefix_range(prefix.lower()))]


async def _callers_as(store: Store, app: str | None) -> list[str]:
    """Who has started runs as this app, or as any. Nobody could in format 1."""
    if store.format == 1:
        return []
    stored, recent = await store.follower.read(CALLERS, "SELECT app, caller FROM callers")
    return [caller for its_app, caller, *_ in stored + recent if app in (None, its_app)]


async def _by_request(store: Store, keys: Keys, request_id: str, owner: str | None) -> list[_Condition]:
    """A run's id is a keyed digest of its owner and its requestId, so this finds erased runs too."""
    run_ids = []
    for candidate in {*([owner] if owner else await owners(store)), *await _callers_as(store, owner)}:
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
    if not narrow and (leader := next((c for c in broad if c.source), None)):
        broad.remove(leader)
        source, where, broad = leader.source or source, _all_of(broad), [leader, *broad]
    sql = f"SELECT {RUN_COLUMNS} FROM {source} WHERE {where} ORDER BY started_at DESC, position DESC LIMIT ?"
    params = [param for condition in narrow + broad for param in condition.params]
    return [RunRow(*row) for row in await store.query(sql, *params, limit)]


def _all_of(conditions: list[_Condition]) -> str:
    return " AND ".join(condition.sql for condition in conditions) or "TRUE"
