"""Finding the runs of chat completions, whose callers send neither a request's id nor a conversation's.

Such a run has a fingerprint: a keyed digest of its app, agent, user and messages, and then one of all else that a
retry repeats.
"""

from agentlog.log.runs import SELECT_RUNS, RunRow, prefix_range
from agentlog.log.store import Store


async def last_with_fingerprint(store: Store, fingerprint: str, most: int) -> list[RunRow]:
    """Newest first."""
    sql = f"{SELECT_RUNS} WHERE fingerprint = ? ORDER BY started_at DESC LIMIT ?"
    return [RunRow(*row) for row in await store.lookup(sql, fingerprint, most)]


async def open_to_continue(store: Store, messages_digest: str, most: int) -> list[RunRow]:
    """The runs that answered these messages, and whose conversations have no later answer, given or under way."""
    sql = f"""
        {SELECT_RUNS} WHERE fingerprint >= ? AND fingerprint < ? AND status = 'completed' AND erased = 0
        AND NOT EXISTS (
            SELECT 1 FROM runs AS later WHERE later.conversation = runs.conversation AND later.turn > runs.turn
            AND later.status IN ('running', 'paused', 'completed'))
        LIMIT ?"""
    return [RunRow(*row) for row in await store.query(sql, *prefix_range(messages_digest), most)]
