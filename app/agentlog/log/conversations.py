"""The conversations in which each of the operator's own callers has taken part."""

from typing import NamedTuple

from agentlog.log.reports import CONVERSATIONS
from agentlog.log.store import Store


class ConversationRow(NamedTuple):
    conversation: str
    latest: int  # when the caller last started a turn of it


async def conversations_of(store: Store, caller: str, limit: int, skip: int = 0) -> list[ConversationRow]:
    """The most recent first."""
    columns = ", ".join(CONVERSATIONS.columns)
    sql = f"SELECT {columns} FROM conversations WHERE caller = ? ORDER BY latest DESC, conversation DESC LIMIT ?"
    stored, recent = await store.follower.read(CONVERSATIONS, sql, caller, skip + limit)
    rows = [ConversationRow(*rest) for whose, *rest in CONVERSATIONS.merged(stored + recent) if whose == caller]
    return sorted(rows, key=lambda row: (row.latest, row.conversation), reverse=True)[skip : skip + limit]


async def turns_of_others(store: Store, conversation: str, caller: str, before: int) -> list[str]:
    """The ids of the turns between the caller's last one and the turn `before`, unless they are erased."""
    sql = """
        SELECT id FROM runs WHERE conversation = ? AND turn < ? AND erased = 0 AND turn > coalesce((
            SELECT turn FROM runs WHERE conversation = ? AND turn < ? AND owner || '' = ? ORDER BY turn DESC LIMIT 1
        ), 0)"""  # the concatenation keeps the planner from the index of owners
    return [run_id for (run_id,) in await store.lookup(sql, conversation, before, conversation, before, caller)]
