"""Agents in Python, with reloads and exported traces."""

from agentlog.runtime.reloading import reload_config
from agentlog.runtime.telemetry.spans import SpanMaker
from tests.python.conftest import code, fresh_code  # noqa: F401
from tests.support.servers import offering


async def test_a_reload_imports_new_code_and_names_code_that_has_changed(serve, code, tmp_path, caplog):  # noqa: F811
    (helper := tmp_path / "stack_helper.py").write_text("ANSWER = 'old'")
    written = code("from stack_helper import ANSWER\nasync def handle(run): return ANSWER")
    server = await serve(offering())
    await reload_config(server.runtime, written.file)
    assert "needs a restart" not in caplog.text
    helper.write_text("ANSWER = 'new'")
    await reload_config(server.runtime, written.file)
    assert f"{helper} has changed, and needs a restart" in caplog.text
    assert (await (await server.partner()).call("bot"))["answer"] == "old"


async def test_its_steps_and_its_own_model_calls_are_spans(serve, code, model):  # noqa: F811
    written = code(f"""
        import openai

        @step
        async def find(order: str) -> str:
            return "paid"

        async def handle(run):
            await find("7")
            client = openai.AsyncOpenAI(base_url="{model.url}", api_key="none", http_client=agentlog.http_client())
            messages = [dict(role="user", content="hi")]
            usage = dict(include_usage=True)
            async for _ in await client.chat.completions.create(
                model="m", messages=messages, stream=True, stream_options=usage
            ):
                pass
            await client.close()
            return "done"
    """)
    server = await serve(written.config)
    result = await (await server.partner()).call("bot")
    assert result["status"] == "COMPLETED"
    *_, tool, chat = spans = SpanMaker().spans_of(await server.record(result["runId"]), {})
    assert (tool.name.split()[0], tool.attributes["gen_ai.tool.call.arguments"]) == ("execute_tool", '{"order":"7"}')
    assert (tool.name.endswith("find"), chat.name) == (True, "chat m")
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans) == 10
