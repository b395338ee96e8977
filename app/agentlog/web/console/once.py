"""Every form is acted on once, however often it is sent.

A browser that sends a form again gives up on the first answer, which may be the only one to hold a new secret. So the
repeat gets that same answer. `static/once.js` keeps most repeats from being sent, also to another node.
"""

import asyncio
from collections.abc import Awaitable, Callable
from hashlib import sha256

import orjson
from aiohttp import web

from agentlog.web.console.context import PageContext

KEPT_SECONDS = 60
KEPT_ANSWERS = 200  # the oldest gives way


class SentForms:
    def __init__(self) -> None:
        self._answers: dict[bytes, asyncio.Future[web.StreamResponse]] = {}

    async def answer(
        self, ctx: PageContext, handler: Callable[[PageContext], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        """A repeat has the same sign-in, address and fields. The field `once` differs each time that a page is made."""
        if not (ctx.session and "once" in ctx.form):
            return await handler(ctx)
        key = sha256(orjson.dumps([ctx.session.id, ctx.address, list(ctx.form.items())])).digest()
        if first := self._answers.get(key):
            return _copy(await asyncio.shield(first))
        if len(self._answers) >= KEPT_ANSWERS:
            del self._answers[next(iter(self._answers))]
        answer = self._answers[key] = asyncio.ensure_future(handler(ctx))
        answer.add_done_callback(lambda _: self._forget(key, answer))
        return _copy(await asyncio.shield(answer))

    def _forget(self, key: bytes, answer: asyncio.Future[web.StreamResponse]) -> None:
        """A form that was refused has changed nothing, and may be tried again at once."""
        succeeded = not answer.cancelled() and not answer.exception() and answer.result().status < 400
        if succeeded and not answer.result().prepared:
            asyncio.get_running_loop().call_later(KEPT_SECONDS, self._answers.pop, key, None)
        else:
            self._answers.pop(key, None)


def _copy(response: web.StreamResponse) -> web.StreamResponse:
    """A response can be sent only once. One that its handler has streamed is sent already."""
    if not isinstance(response, web.Response):
        return response
    copy = web.Response(status=response.status, headers=response.headers, body=response.body)
    copy.cookies.update(response.cookies)
    return copy
