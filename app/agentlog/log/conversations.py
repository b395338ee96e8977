"""The conversations in which each of the operator's own callers has taken part."""

from agentlog.log.reports import CONVERSATIONS
from agentlog.log.runs import SELECT_RUNS, RunRow
from agentlog.log.store import Store


async def latest_turns(store: Store, caller: str, limit: int, skip: int = 0) -> list[RunRow]:
    """The caller's own last turn in each, the most recent first."""
    sql = "SELECT caller, conversation, latest FROM conversations WHERE caller = ? ORDER BY latest DESC LIMIT ?"
    stored, recent = await store.follower.read(CONVERSATIONS, sql, caller, skip + limit)
    positions = [latest for whose, _, latest in CONVERSATIONS.merged(stored + recent) if whose == caller]
    listed = ", ".join(map(str, sorted(positions, reverse=True)[skip : skip + limit])) or "NULL"
    return [RunRow(*row) for row in await store.query(f"{SELECT_RUNS} WHERE position IN ({listed}) ORDER BY 1 DESC")]


async def turns_of_others(store: Store, conversation: str, caller: str, before: int) -> list[str]:
    """The ids of the turns between the caller's last one and the turn `before`, unless they are erased."""
    sql = """
        SELECT id FROM runs WHERE conversation = ? AND turn < ? AND erased = 0 AND turn > coalesce((
            SELECT turn FROM runs WHERE conversation = ? AND turn < ? AND owner || '' = ? ORDER BY turn DESC LIMIT 1
        ), 0)"""  # the concatenation keeps the planner from the index of owners
    return [run_id for (run_id,) in await store.lookup(sql, conversation, before, conversation, before, caller)]
