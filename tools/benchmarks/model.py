"""A model that repeats the last message at once.

As `slow`, given "WORDS PAUSE", it says a word after each pause. As `steady`, given "WORDS", it says 40 a second. So it
does as `clock`, and each word is the time at which it was said.
"""

import asyncio
import time
from contextlib import suppress

import click
import orjson
import uvloop
from aiohttp import web

HEADERS = {"Content-Type": "text/event-stream"}


def event(delta: dict[str, str], finish: str | None = None, **more: object) -> bytes:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    chunk = {"id": f"chatcmpl-{'1' * 16}", "object": "chat.completion.chunk", "created": 1800000000, "model": "stub"}
    return b"data: %b\n\n" % orjson.dumps({**chunk, "choices": [choice], **more})


END = event({}, "stop", usage={"prompt_tokens": 9, "completion_tokens": 9, "total_tokens": 18}) + b"data: [DONE]\n\n"


class Steady:
    """One timer writes straight to every socket, since a task for each word would cost more than the server spends."""

    PAUSE = 0.025
    WORD = b"%x\r\n%b\r\n" % (len(event({"content": "word "})), event({"content": "word "}))  # as an HTTP chunk

    def __init__(self) -> None:
        self._listeners: dict[asyncio.Transport, tuple[int, asyncio.Event]] = {}  # with the words that each is owed
        self._ticking: asyncio.Task[None] | None = None

    async def say(self, request: web.Request, words: int) -> web.StreamResponse:
        response, transport, said = web.StreamResponse(headers=HEADERS), request.transport, asyncio.Event()
        if transport is None:
            return response
        self._ticking = self._ticking or asyncio.create_task(self._tick())
        with suppress(ConnectionError):  # its node was killed
            await response.prepare(request)
            await response.write(event({"role": "assistant"}))
            self._listeners[transport] = words, said
            await said.wait()
            await response.write_eof(END)
        return response

    async def _tick(self) -> None:
        """A tick that comes late says the words of those that it missed too."""
        clock = asyncio.get_running_loop().time
        spoken_until = clock()
        while True:
            await asyncio.sleep(spoken_until + self.PAUSE - clock())
            due = max(1, int((clock() - spoken_until) / self.PAUSE))
            spoken_until += due * self.PAUSE
            for transport, (owed, said) in list(self._listeners.items()):
                if owed > 0 and not transport.is_closing():
                    transport.write(self.WORD * min(due, owed))
                    self._listeners[transport] = owed - due, said
                else:
                    del self._listeners[transport]
                    said.set()


STEADY = Steady()


async def complete(request: web.Request) -> web.StreamResponse:
    body = orjson.loads(await request.read())
    message = body["messages"][-1]["content"]
    if body["model"] == "steady":
        return await STEADY.say(request, int(message))
    if body["model"] not in ("slow", "clock"):
        return web.Response(body=event({"content": message}) + END, headers=HEADERS)
    is_clock = body["model"] == "clock"
    words, pause = (message, Steady.PAUSE) if is_clock else message.split()[:2]
    response = web.StreamResponse(headers=HEADERS)
    await response.prepare(request)
    for _ in range(int(words)):
        await response.write(event({"content": f"{time.time():.6f} " if is_clock else "word "}))
        await asyncio.sleep(float(pause))
    await response.write_eof(END)
    return response


@click.command()
@click.option("--port", type=int, required=True)
def main(port: int) -> None:
    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", complete)
    options = {"access_log": None, "print": None, "backlog": 4096, "handler_cancellation": True}
    web.run_app(app, host="127.0.0.1", port=port, loop=uvloop.new_event_loop(), **options)


if __name__ == "__main__":
    main()
