"""Opt-in: set REAL_MODEL_URL to an OpenAI-compatible server. docs/development.md says how to start one."""

import os

import pytest

from tests.support.partner import stock_client, tool
from tests.support.servers import offering

URL, MODEL = os.environ.get("REAL_MODEL_URL"), os.environ.get("REAL_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.mark.skipif(not URL, reason="REAL_MODEL_URL is not set")
async def test_a_real_model_holds_a_streamed_conversation(serve):
    options = {"temperature": 0, "max_tokens": 40}
    server = await serve(offering({"name": "real", "kind": "openai", "base_url": URL, "model": MODEL, **options}))
    results, heard, more = [], [], {}

    async def progress(value, total, message):
        heard.append(message)

    async with stock_client(server.url) as client:
        for message in ("What is the capital of France?", "Name one famous building in that city."):
            heard.clear()
            arguments = {"requestId": message, "message": message, **more}
            result = (await client.call_tool(tool("real"), arguments, progress_callback=progress)).structured_content
            assert "".join(heard[1:]) == result["answer"]
            assert len(heard) > 2
            results.append(result)
            more = {"conversationId": result["conversationId"]}
            print(f"> {message}\n{heard}\n{(await server.command('trace', result['runId']))[1]}")
    first, second = [(await server.record(r["runId"])).steps["answer"][-1].finished.envelope["usage"] for r in results]
    assert second["prompt_tokens"] > first["prompt_tokens"] + first["completion_tokens"]
