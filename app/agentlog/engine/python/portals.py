"""Letting a plain function wait for its step, which must be on disk before it runs.

In a thread it simply blocks. On the event loop it must not, so there its task is suspended from under it, by greenback.
That costs every such task a little, so it is used only once a plain function has been made a step.
"""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from agentlog.engine.python.workflow import current_workflow

T = TypeVar("T")

is_needed = False


def wait_for(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> T:
    try:
        is_on_the_loop = asyncio.get_running_loop() is loop
    except RuntimeError:
        is_on_the_loop = False
    if not is_on_the_loop:
        return asyncio.run_coroutine_threadsafe(work, loop).result()
    import greenback

    if not greenback.has_portal():
        work.close()
        raise RuntimeError(
            "this task cannot wait for a step that is a plain function, which must be defined before the run starts: "
            "define it when the agent's module is imported, or make it `async`"
        )
    return greenback.await_(work)


async def open_portals() -> None:
    """For the current task, which is a workflow's, and for every task that a workflow's code makes."""
    import greenback

    def make_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Task[Any]:
        task = asyncio.Task(work, loop=loop, **options)
        if current_workflow.get():
            greenback.bestow_portal(task)
        return task

    loop = asyncio.get_running_loop()
    if loop.get_task_factory() is None:
        loop.set_task_factory(make_task)
    await greenback.ensure_portal()
