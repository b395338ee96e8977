import asyncio
import inspect


async def until(condition, seconds=30, every=0.01):
    """Wait for something that announces itself by no event. Returns the condition's value."""
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := (await value if inspect.isawaitable(value) else value):
                return value
            await asyncio.sleep(every)
