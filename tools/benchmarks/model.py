"""A model that repeats the last message at once. As `slow`, given "WORDS PAUSE", it says a word after each pause."""

import asyncio

import click
import orjson
import uvloop
from aiohttp import web

HEADERS = {"Content-Type": "text/event-stream"}


def event(delta: dict[str, str], finish: str | None = None, **more: object) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {"id": "1", "object": "chat.completion.chunk", "created": 0, "model": "stub", "choices": [choice], **more}
    return b"data: %b\n\n" % orjson.dumps(chunk)


END = event({}, "stop", usage={"prompt_tokens": 9, "completion_tokens": 9, "total_tokens": 18}) + b"data: [DONE]\n\n"


async def complete(request: web.Request) -> web.StreamResponse:
    body = orjson.loads(await request.read())
    message = body["messages"][-1]["content"]
    if body["model"] != "slow":
        return web.Response(body=event({"content": message}) + END, headers=HEADERS)
    words, pause = message.split()[:2]
    response = web.StreamResponse(headers=HEADERS)
    await response.prepare(request)
    for _ in range(int(words)):
        await response.write(event({"content": "word "}))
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


main()
