"""The official Python client, with its default settings."""

import asyncio

from tests.support.partner import stock_client, tool
from tests.support.servers import offering
from tests.support.waiting import until


async def test_it_lists_and_calls(serve):
    server = await serve(offering())
    async with stock_client(server.url) as client:
        (listed,) = (await client.list_tools()).tools
        result = await client.call_tool(listed.name, {"requestId": "r1", "message": "你好"})
        conflict = await client.call_tool(listed.name, {"requestId": "r1", "message": "other"})
        assert client.protocol_version == "2025-11-25"
    assert result.content[0].text == result.structured_content["answer"] == "echo echo: 你好"
    assert conflict.is_error
    assert conflict.structured_content["errorCode"] == "IDEMPOTENCY_CONFLICT"


async def start_call(client, heard):
    async def progress(value, total, message):
        heard.append(message)

    call = asyncio.create_task(
        client.call_tool(tool("bot"), {"requestId": "r1", "message": "hi"}, progress_callback=progress)
    )
    await until(lambda: "Hel" in heard)
    return call


async def test_it_resumes_after_a_dropped_connection(serve, model):
    server, release, heard = await serve(offering(model.agent())), model.hold(), []
    async with stock_client(server.url) as client:
        call = await start_call(client, heard)
        await server.service.streams.finish()
        release.set()
        result = await call
    assert result.structured_content["answer"] == "Hello"
    assert heard == ["accepted", "Hel", "lo"]
    assert len(model.requests) == 1


async def test_it_gets_its_one_answer_from_a_server_killed_in_mid_answer(spawn, model):
    server, heard = await spawn(offering(model.agent()) | {"server": {}}), []
    model.hold()
    model.script.append("Hello again")
    async with stock_client(server.url) as client:
        call = await start_call(client, heard)
        await server.restart()
        result = await call
    assert result.structured_content["answer"] == "Hello again"
    assert heard == ["accepted", "Hel", "recovered", "Hello again"]
    (run,) = await server.runs()
    assert [event.type for event in await server.events(run.id)].count("run.ended") == 1
