"""Finding what awaits a person: open approvals, and runs whose outcome is unknown."""

from typing import NamedTuple

from agentlog.log.store import Store


class ApprovalRow(NamedTuple):
    """The key by which the table `approvals` is paged."""

    at: int
    run: str
    request: int


async def open_approvals(
    store: Store, now: int, limit: int, after: ApprovalRow | None, *, app: str | None, run: str | None
) -> list[ApprovalRow]:
    """Those that can still be decided, oldest first."""
    filters = {name: value for name, value in (("app", app), ("run", run)) if value is not None}
    where = "".join(f" AND {name} = ?" for name in filters)
    sql = f"""
        SELECT at, run, request FROM approvals WHERE (at, run, request) > (?, ?, ?) AND until > ?{where}
        ORDER BY at, run, request LIMIT ?"""
    return [ApprovalRow(*row) for row in await store.query(sql, *(after or (0, "", 0)), now, *filters.values(), limit)]


async def count_approvals(store: Store, app: str, now: int) -> int:
    return int((await store.query("SELECT count(*) FROM approvals WHERE app = ? AND until > ?", app, now))[0][0])


async def runs_in_doubt(store: Store, limit: int, after: int) -> list[tuple[int, str]]:
    """The position and id of each run with an unknown outcome that nobody has reviewed, oldest first."""
    in_run = "SELECT count(*) FROM events WHERE stream = runs.id AND type ="
    reviews = f"({in_run} 'outcome.reviewed')"
    unknown_steps = f"""({in_run} 'step.failed' AND envelope LIKE '%"reason":"unknown"%')"""
    sql = f"""
        SELECT position, id FROM runs WHERE code = 'OUTCOME_UNKNOWN' AND position > ? AND erased = 0
        AND ({reviews} = 0 OR {reviews} < {unknown_steps}) ORDER BY position LIMIT ?"""
    return [(position, run_id) for position, run_id in await store.query(sql, after, limit)]
