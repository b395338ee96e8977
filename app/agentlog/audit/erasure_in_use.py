"""The turns that an erasure must leave for now, because an unfinished turn of their conversation remembers them.

After a pause or a crash, that turn asks for its recorded steps again. Without its memory they would not match.
"""

from agentlog.catalog.setup import Setup
from agentlog.engine.records import load_memory, load_record
from agentlog.errors import MALFORMED, UserError
from agentlog.log.event import Erased
from agentlog.log.runs import RunRow, last_turn, unfinished_turns
from agentlog.log.store import Store


class TurnsInUse:
    """For one pass over runs. A conversation is read again only if it has taken a new turn meanwhile."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._users: dict[str, dict[int, str]] = {}  # by the id of a conversation's last turn

    async def user_of(self, run: RunRow) -> str | None:
        """The id of the unfinished turn that remembers this one, if there is one."""
        last = await last_turn(self._store, run.conversation)
        if not last or last.turn == run.turn:
            return None
        if last.id not in self._users:
            # Only the first counts. Those that are queued behind it have read nothing yet.
            unfinished = await unfinished_turns(self._store, run.conversation, last.turn + 1)
            self._users[last.id] = await self._remembered_by(unfinished[0].id) if unfinished else {}
        return self._users[last.id].get(run.turn)

    async def _remembered_by(self, run_id: str) -> dict[int, str]:
        try:
            record = await load_record(self._store, run_id)
            assert record
            turns = await load_memory(self._store, record, Setup.restore(record.accepted.payload["setup"]))
        except (*MALFORMED, Erased, UserError):  # it is damaged, or has just ended and been erased: it cannot go on
            return {}
        # A history that a chat completion was given is stored in turn 1, and its turns are numbered up to 0.
        return {max(number, 1): run_id for number in turns}
