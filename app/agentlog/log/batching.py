"""Batched reads. Every call first looks up its run, and one statement for many costs far less than one for each."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from typing import Generic, TypeVar

Q = TypeVar("Q")
A = TypeVar("A")

BATCH_SIZE = 64


class Batcher(Generic[Q, A]):
    """One reader takes all the questions that are waiting, and has them answered together, with no timer."""

    def __init__(self, answer: Callable[[Sequence[Q]], Awaitable[Sequence[A]]]) -> None:
        self._answer = answer
        self._waiting: list[tuple[Q, asyncio.Future[A]]] = []
        self._reader: asyncio.Task[None] | None = None

    def ask(self, question: Q) -> asyncio.Future[A]:
        future: asyncio.Future[A] = asyncio.get_running_loop().create_future()
        self._waiting.append((question, future))
        self._reader = self._reader or asyncio.create_task(self._read(), context=Context())
        return future

    async def close(self) -> None:
        if self._reader:
            await self._reader

    async def _read(self) -> None:
        while self._waiting:
            questions, futures = zip(*self._waiting[:BATCH_SIZE], strict=True)
            del self._waiting[:BATCH_SIZE]
            try:
                answers = await self._answer(questions)
            except Exception as error:  # those still waiting fail too, or each would wait out every timeout before it
                failed, self._waiting = [*futures, *(future for _, future in self._waiting)], []
                for future in failed:
                    if not future.done():
                        future.set_exception(error)
                continue
            for future, answer in zip(futures, answers, strict=True):
                if not future.done():
                    future.set_result(answer)
        self._reader = None
