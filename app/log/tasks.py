"""What polling a task asks of the log."""

from app.log.store import Store


async def has_result(store: Store, run_id: str, after: int) -> bool:
    """Whether the run paused or ended after this `seq`. It loads no payloads, however long the run has talked."""
    sql = "SELECT seq FROM events WHERE stream = ? AND seq > ? AND type IN ('run.paused', 'run.ended') LIMIT 1"
    return bool(await store.query(sql, run_id, after))
