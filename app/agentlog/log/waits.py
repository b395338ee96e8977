"""Finding the paused runs whose deadline has come."""

from agentlog.log.store import Store


async def due_waits(store: Store, now: int, limit: int, after: tuple[int, str] | None = None) -> list[tuple[int, str]]:
    """The deadline and id of each run that is due by `now`, earliest first. To page on, pass the last as `after`."""
    later = "AND (wakes_at, id) > (?, ?)" if after else ""
    sql = f"SELECT wakes_at, id FROM runs WHERE wakes_at <= ? {later} ORDER BY wakes_at, id LIMIT ?"
    return [(wakes_at, run_id) for wakes_at, run_id in await store.query(sql, now, *(after or ()), limit)]
