"""OpenAI's clients, with default settings, across a server that is killed after a write."""

import asyncio
from contextlib import asynccontextmanager

import openai
import orjson
import pytest
from aiohttp import web

from tests.clients.drivers import HERE, node
from tests.hubs.support import calls, desk, look
from tests.stack.test_chat import KEY
from tests.support.waiting import until


@asynccontextmanager
async def python_client(url):
    async with openai.AsyncOpenAI(base_url=url, api_key=KEY) as client:

        async def ask(stream, **body):
            if not stream:
                return (await client.chat.completions.create(**body)).choices[0].message.to_dict()
            async with client.chat.completions.stream(**body) as chunks:
                return (await chunks.get_final_completion()).choices[0].message.to_dict()

        yield ask


@asynccontextmanager
async def typescript_client(url):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(node(), HERE / "openai.mjs", url, KEY, stdin=pipe, stdout=pipe)

    async def ask(**body):
        process.stdin.write(orjson.dumps(body) + b"\n")
        return orjson.loads(await process.stdout.readline())

    try:
        yield ask
    finally:
        process.kill()
        await process.communicate()


@pytest.mark.parametrize(("connect", "streamed"), [(python_client, (0, 1, 0)), (typescript_client, (1, 0, 1))])
async def test_three_turns_with_a_kill_after_the_write(spawn, model, hub, http, aiohttp_raw_server, connect, streamed):
    server, attempts, up = await spawn(desk(model, hub.url)), [], asyncio.Event()

    async def relay(request):
        """As socket activation does, it holds new requests during a restart. The clients wait under two seconds."""
        attempts.append(request.headers["x-stainless-retry-count"])
        await up.wait()
        try:
            async with http.post(server.url + request.path, data=await request.read(), headers=request.headers) as got:
                return web.Response(body=await got.read(), status=got.status, headers=got.headers)
        except Exception:
            request.transport.abort()
            return web.Response()

    async def kill_after_the_write():
        await until(lambda: len(model.requests) == 4)
        up.clear()
        await server.restart()
        up.set()

    up.set()
    refund = calls(("refund", {"order": "7"}), content="One moment.")
    model.script += [look(), "Paid.", refund, [asyncio.Event()], "Refunded.", "Bye."]
    killing, messages = asyncio.create_task(kill_after_the_write()), []
    async with connect(str((await aiohttp_raw_server(relay)).make_url("/v1"))) as ask:
        for question, stream in zip(("order 7?", "refund it", "thanks"), streamed, strict=True):
            messages.append({"role": "user", "content": question})
            messages.append(await ask(model="bot", messages=messages, user="ann", stream=bool(stream)))
    await killing
    assert [message["content"] for message in messages[1::2]] == ["Paid.", "Refunded.", "Bye."]
    assert attempts == ["0", "0", "1", "0"]
    assert [call[0] for call in hub.calls] == ["look", "refund"]
    assert [run.turn for run in await server.runs()] == [3, 2, 1]
    assert sum(message["role"] == "tool" for message in model.requests[-1]["messages"]) == 2
