"""Look-ups in the table `runs`, by id and by conversation. Lists and filters are in `log.search`."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from agentlog.log.event import AnyEvent, Row
from agentlog.log.origin import Origin
from agentlog.log.store import PAGE, SELECT_ENVELOPES, SELECT_ROWS, Store, placeholders
from agentlog.log.upcasting import upcast


class RunRow(NamedTuple):
    """A row of the table `runs`."""

    position: int
    id: str
    owner: str
    company: str | None
    agent: str | None
    strategy: str
    conversation: str
    turn: int
    status: str
    code: str | None
    started_at: int
    finished_at: int | None
    tokens: int
    cost: float
    erased: int

    @property
    def is_unfinished(self) -> bool:
        return self.status in ("running", "paused")


STATUSES = ("running", "paused", "completed", "failed", "cancelled")
RUN_COLUMNS = ", ".join(RunRow._fields)
SELECT_RUNS = f"SELECT {RUN_COLUMNS} FROM runs"
# The index on `status` leaves out completed runs, and the planner uses it only if the query excludes them too.
_UNFINISHED = "status IN ('running', 'paused') AND status <> 'completed'"


async def find_run(store: Store, run_id: str) -> RunRow | None:
    sql = f"{SELECT_RUNS} WHERE position = (SELECT position FROM events WHERE stream = ? AND seq = 1)"
    return next((RunRow(*row) for row in await store.lookup(sql, run_id)), None)


async def origins(store: Store, run_ids: Sequence[str]) -> dict[str, Origin]:
    """Of those that exist, among at most a page of runs."""
    sql = f"{SELECT_ENVELOPES} WHERE stream IN ({placeholders(len(run_ids))}) AND seq = 1 AND type = 'run.accepted'"
    rows = await store.lookup(sql, *run_ids)
    return {event.stream: Origin.of(event.envelope) for event in (upcast(Row(*row)) for row in rows)}


def prefix_range(prefix: str) -> tuple[str, str]:
    """The bounds of the ids that begin with this prefix. Ids are hexadecimal, so "g" sorts after every digit."""
    return prefix, prefix + "g"


async def runs_with_prefix(store: Store, prefix: str, limit: int) -> list[str]:
    sql = "SELECT stream FROM events WHERE stream >= ? AND stream < ? AND seq = 1 AND type = 'run.accepted' LIMIT ?"
    return [run_id for (run_id,) in await store.query(sql, *prefix_range(prefix), limit)]


async def last_turn(store: Store, conversation: str) -> RunRow | None:
    sql = f"{SELECT_RUNS} WHERE conversation = ? ORDER BY turn DESC LIMIT 1"
    return next((RunRow(*row) for row in await store.lookup(sql, conversation)), None)


async def turn_of(store: Store, conversation: str, turn: int) -> RunRow | None:
    sql = f"{SELECT_RUNS} WHERE conversation = ? AND turn = ?"
    return next((RunRow(*row) for row in await store.lookup(sql, conversation, turn)), None)


async def unfinished_turns(store: Store, conversation: str, before: int) -> list[RunRow]:
    sql = f"{SELECT_RUNS} WHERE conversation = ? AND turn < ? AND status IN ('running', 'paused') ORDER BY turn"
    return [RunRow(*row) for row in await store.query(sql, conversation, before)]


async def earlier_turns(store: Store, conversation: str, before: int, most: int) -> list[tuple[AnyEvent, AnyEvent]]:
    """The start and the end of each of a conversation's last turns that have ended, newest first."""
    sql = f"""
        {SELECT_ROWS} JOIN (
            SELECT id, turn, (
                SELECT seq FROM events WHERE stream = runs.id AND type = 'run.ended' ORDER BY seq DESC LIMIT 1
            ) AS ended
            FROM runs WHERE conversation = ? AND turn < ? AND status NOT IN ('running', 'paused')
            ORDER BY turn DESC LIMIT ?
        ) AS turns ON stream = turns.id AND seq IN (1, turns.ended) ORDER BY turn DESC, seq"""
    events = [upcast(Row(*row)) for row in await store.query(sql, conversation, before, most)]
    return list(zip(events[::2], events[1::2], strict=True))


async def events_at(store: Store, places: Sequence[tuple[str, int]]) -> list[AnyEvent]:
    """The events with these streams and `seq`s."""
    events = []
    for start in range(0, len(places), PAGE):
        page = places[start : start + PAGE]
        values = ", ".join(["(CAST(? AS TEXT), CAST(? AS BIGINT))"] * len(page))
        sql = f"{SELECT_ROWS} JOIN (VALUES {values}) AS wanted ON stream = wanted.column1 AND seq = wanted.column2"
        events += [upcast(Row(*row)) for row in await store.query(sql, *chain.from_iterable(page))]
    return events


async def unfinished_calls(store: Store, call: str) -> set[str]:
    """The unfinished runs that were started, or joined, by the MCP request with this digest."""
    runs = {run_id for (run_id,) in await store.query(f"SELECT id FROM runs WHERE {_UNFINISHED} AND call = ?", call)}
    async for delivery in store.events(f"delivery/{call}"):
        if (run := await find_run(store, delivery.envelope["run"])) and run.is_unfinished:
            runs.add(run.id)
    return runs


async def unfinished_runs(store: Store) -> list[RunRow]:
    return [RunRow(*row) for row in await store.query(f"{SELECT_RUNS} WHERE {_UNFINISHED}")]


async def ended_between(store: Store, after: int, until: int) -> list[str]:
    """The ids of the runs whose ends are in a range of positions."""
    sql = "SELECT stream FROM events WHERE position > ? AND position <= ? AND type = 'run.ended' ORDER BY position"
    return [run_id for (run_id,) in await store.query(sql, after, until)]


async def halts(store: Store, run_id: str, after: int) -> list[AnyEvent]:
    """The run's pauses and its end after this `seq`, without their payloads, however long the run has talked."""
    sql = f"{SELECT_ENVELOPES} WHERE stream = ? AND seq > ? AND type IN ('run.paused', 'run.ended') ORDER BY seq"
    return await store.decode(Row(*row) for row in await store.query(sql, run_id, after))
