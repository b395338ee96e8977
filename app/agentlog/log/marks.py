"""The table `marks`: how far the jobs that tell other systems about the log have come, and which node does each.

It also holds what `outbound/reasoning_habits.py` has seen of each model.
"""

from agentlog.log.event import SECOND, now
from agentlog.log.store import Store

LEASE = 60 * SECOND
_SET = "INSERT INTO marks VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"


async def read_mark(store: Store, name: str) -> int | None:
    return next((int(value) for (value,) in await store.lookup("SELECT value FROM marks WHERE name = ?", name)), None)


async def set_mark(store: Store, name: str, value: int) -> None:
    await store.execute(_SET, name, value)


class Bookmark:
    """A job's position in the log. It is moved after the work, so a crash repeats work and loses none."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._leased_until = 0

    async def unread(self, most: int) -> tuple[int, int]:
        """The next positions, as `after` and `until`. A job that is new begins at the log's end."""
        settled, position = await self._store.settled(), await read_mark(self._store, self._name)
        if position is None:
            await self._store.execute("INSERT INTO marks VALUES (?, ?) ON CONFLICT DO NOTHING", self._name, settled)
            return settled, settled
        return position, min(settled, position + most)

    async def move(self, position: int) -> None:
        await self._store.execute(f"{_SET} WHERE marks.value < excluded.value", self._name, position)

    async def is_ours(self) -> bool:
        """Whether this node is to do the job for now. The lease only spares receivers duplicates."""
        if self._store.nodes == 1 or self._leased_until - now() > LEASE // 2:
            return True
        name, until = f"{self._name}/lease", now() + LEASE
        held = await read_mark(self._store, name) or 0
        if held == self._leased_until or held < now():
            await self._store.execute(f"{_SET} WHERE marks.value = ?", name, until, held)
            if await read_mark(self._store, name) == until:
                self._leased_until = until
                return True
        return False
