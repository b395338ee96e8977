"""Opt-in: set REAL_MODEL_URL to an OpenAI-compatible server. docs/development.md says how to start one."""

import os

import pytest

from tests.support.partner import stock_client, tool
from tests.support.servers import offering

URL, MODEL = os.environ.get("REAL_MODEL_URL"), os.environ.get("REAL_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
APIS = os.environ.get("REAL_MODEL_APIS", "chat_completions,responses").split(",")
pytestmark = [pytest.mark.skipif(not URL, reason="REAL_MODEL_URL is not set"), pytest.mark.parametrize("api", APIS)]


def real(api, **options):
    kind = "anthropic" if api == "messages" else "openai"
    return offering(
        {"name": "real", "kind": kind, "api": api, "base_url": URL, "model": MODEL, "temperature": 0, **options}
    )


async def test_a_real_models_cut_answer_is_no_success(serve, api):
    result = await (await (await serve(real(api, max_tokens=5, starts_in_reasoning=False))).partner()).call(
        "real", "Tell me about Paris."
    )
    print(result)
    assert (result["errorCode"], bool(result["partialAnswer"])) == ("ANSWER_INCOMPLETE", True)


async def test_a_real_models_answer_fits_its_schema_or_is_none(serve, api):
    schema = {"type": "object", "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}}}
    server = await serve(real(api, max_tokens=60, output_schema=schema | {"required": ["city"]}))
    result = await (await server.partner()).call("real", "What is the capital of France?")
    print((await server.command("trace", result["runId"]))[1])
    assert result.get("isError") or result["output"]["city"] in ("Paris", "Rome")


async def test_a_real_model_holds_a_streamed_conversation(serve, api):
    server = await serve(real(api, max_tokens=300, starts_in_reasoning=False))
    results, heard, more = [], [], {}

    async def progress(value, total, message):
        heard.append(message)

    async with stock_client(server.url) as client:
        for message in ("What is the capital of France?", "Name one famous building in that city."):
            heard.clear()
            arguments = {"requestId": message, "message": message, **more}
            result = (await client.call_tool(tool("real"), arguments, progress_callback=progress)).structured_content
            assert "".join(heard[1:]) == result["answer"]
            assert len(heard) > 1 + (len(result["answer"]) > 200)
            results.append(result)
            more = {"conversationId": result["conversationId"]}
            print(f"> {message}\n{heard}\n{(await server.command('trace', result['runId']))[1]}")
    first, second = [(await server.record(r["runId"])).steps["answer"][-1].finished.envelope["usage"] for r in results]
    assert second["prompt_tokens"] > first["prompt_tokens"] + first["completion_tokens"]
