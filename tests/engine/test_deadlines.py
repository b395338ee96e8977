"""Waits that share one timer must each end as they would under `asyncio.timeout`."""

import asyncio

import pytest

from agentlog.engine.deadlines import Deadlines


def waiting(deadlines, seconds, grace=0):
    return asyncio.create_task(deadlines.wait(asyncio.Event().wait(), seconds, grace))


async def test_each_wait_ends_at_its_own_time_also_when_the_timer_was_set_for_one_that_has_finished():
    deadlines = Deadlines()
    long, short = waiting(deadlines, 60), waiting(deadlines, 0.1)
    assert await deadlines.wait(asyncio.sleep(0, "done"), 0.05, 0) == "done"
    with pytest.raises(TimeoutError):
        await short
    assert short.cancelling() == 0 and not long.done()
    long.cancel()
    with pytest.raises(asyncio.CancelledError):
        await long


async def test_a_stop_ends_each_wait_after_its_grace_and_never_makes_one_longer():
    deadlines = Deadlines()
    read, write, due = waiting(deadlines, None), waiting(deadlines, None, 60), waiting(deadlines, 0.1, 60)
    await asyncio.sleep(0)
    deadlines.stop()
    assert list(map(type, await asyncio.gather(read, due, return_exceptions=True))) == [TimeoutError] * 2
    assert write.cancel()


async def test_a_cancellation_that_comes_with_the_timeout_is_not_lost():
    deadlines = Deadlines()

    async def cancelled_again():
        try:
            await asyncio.Event().wait()
        finally:
            task.cancel()

    task = asyncio.create_task(deadlines.wait(cancelled_again(), 0, 0))
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_work_that_swallows_its_timeout_gives_its_result():
    async def stubborn():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return "late"

    assert await Deadlines().wait(stubborn(), 0, 0) == "late"
    assert asyncio.current_task().cancelling() == 0
