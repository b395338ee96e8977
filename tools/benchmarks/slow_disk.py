"""`agentlog`, on a disk that takes 5 ms longer over each commit."""

import asyncio

from agentlog.cli import main
from agentlog.log.sqlite import SqliteStore

insert = SqliteStore.insert


async def slow_insert(store, batch):
    await asyncio.sleep(0.005)
    return await insert(store, batch)


SqliteStore.insert = slow_insert
main()
