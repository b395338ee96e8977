"""The successful runs of the team API, numbered in the order in which they ended. `--history` shows them."""

from agentlog.log.reports import SUCCESSES
from agentlog.log.store import PAGE, Store


async def count_successes(store: Store) -> int:
    ((stored,),), recent = await store.follower.read(SUCCESSES, "SELECT coalesce(max(number), 0) FROM successes")
    return int(stored) + len(recent)


async def successes_before(store: Store, position: int) -> int:
    """How many there were when the event at this position was committed."""
    sql = "SELECT number FROM successes WHERE position < ? ORDER BY position DESC LIMIT 1"
    stored, recent = await store.follower.read(SUCCESSES, sql, position)
    return max([number for (number,) in stored] + [number for number, at, _ in recent if at < position], default=0)


async def successes(store: Store, after: int, limit: int = PAGE) -> list[tuple[int, str]]:
    """The number and run id of each that follows the number `after`."""
    sql = "SELECT number, run FROM successes WHERE number > ? ORDER BY number LIMIT ?"
    stored, recent = await store.follower.read(SUCCESSES, sql, after, limit)
    found = sorted((number, run_id) for number, run_id in stored)
    return (found + [(number, run_id) for number, _, run_id in recent if number > after])[:limit]
