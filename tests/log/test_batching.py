"""Questions that share a statement must each get their own answer, whatever happens to the others."""

import asyncio

import pytest

from agentlog.errors import Unavailable
from agentlog.log.batching import BATCH_SIZE, Batcher


async def test_each_asker_gets_its_own_answer_also_when_another_is_cancelled():
    sizes = []

    async def double(numbers):
        sizes.append(len(numbers))
        cancelled.cancel()
        return [2 * number for number in numbers]

    batcher = Batcher(double)
    cancelled, *others = map(batcher.ask, range(BATCH_SIZE + 2))
    await batcher.close()
    assert [other.result() for other in others] == [2 * number for number in range(1, BATCH_SIZE + 2)]
    assert sizes == [BATCH_SIZE, 2]


async def test_a_failure_reaches_all_who_wait_and_the_next_asker_is_answered():
    failures = [Unavailable()]

    async def echo(questions):
        if failures:
            raise failures.pop()
        return questions

    batcher = Batcher(echo)
    for future in list(map(batcher.ask, range(BATCH_SIZE + 1))):
        with pytest.raises(Unavailable):
            await future
    assert await asyncio.wait_for(batcher.ask("again"), 5) == "again"
