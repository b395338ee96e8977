"""`agentlog.http_client`, against a server of the test's own and the stock OpenAI client."""

import asyncio

import httpx2
import orjson
import pytest
from aiohttp import web

import agentlog
from agentlog.engine.python.exchanges import is_write
from tests.audit.support import WITH_TOKENS, cli
from tests.hubs.support import calls
from tests.python.support import replayed
from tests.support.logs import all_rows
from tests.support.model import CUT, DONE, chunk, says
from tests.support.partner import frame_where, result_of
from tests.team.support import Api

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture
async def api(aiohttp_server):
    async def handle(request):
        server.received.append((request.method, request.path))
        await request.read()
        if request.path == "/drop":
            request.transport.close()
        if request.path == "/embeddings":
            return web.json_response({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 7}})
        if request.path == "/bytes":
            return web.Response(body=b"\xff\x00")
        if request.path == "/flaky" and len(server.received) == 1:
            return web.Response(status=503)
        if request.path == "/link":
            return web.json_response({"url": "/file?sig=signed", "id": request.headers["Idempotency-Key"]})
        body = {"access_token": "issued-token-value", "echo": request.headers.get("Authorization")}
        response = web.json_response(body, status=500 if request.path == "/broken" else 200)
        response.set_cookie("session", "cookie-value-123")
        response.enable_compression()
        return response

    app = web.Application()
    app.router.add_route("*", "/{path}", handle)
    server = await aiohttp_server(app)
    server.received, server.url = [], str(server.make_url(""))
    return server


async def test_requests_are_recorded_without_credentials_and_replayed_without_the_network(serve, code, api):
    agent = code("""
        async def handle(run):
            headers = {"Authorization": "Bearer " + "header-secret"[::-1]}
            async with agentlog.http_client(base_url=run.message, headers=headers) as client:
                got = await client.get("/orders", params={"api_key": "query-secret"[::-1], "page": 2})
                calls.append(got.json()["access_token"])
                posted = await client.post("/login", json={"password": "body-secret"[::-1]})
                upload = await client.post("/files", files={"file": b"\\xfe"})
                raw = (await client.get("/bytes")).content
                return repr([got.status_code, posted.status_code, upload.status_code, raw])
    """)
    server = await serve(agent.config)
    result = await (await server.partner()).call("bot", api.url)
    assert (result["answer"], agent.module().calls) == (r"[200, 200, 200, b'\xff\x00']", ["issued-token-value"])
    stored = b"".join(row.payload for row in await all_rows(server.engine.store))
    assert b"page=2" in stored
    assert not [secret for secret in (b"terces-", b"issued-token", b"cookie-value") if secret in stored]
    assert (await replayed(server, result["runId"]))["verdict"] == "identical" and len(api.received) == 4


@pytest.mark.parametrize("inside_a_step", [False, True])
@pytest.mark.parametrize("path", ["/drop", "/broken"])
async def test_a_lost_write_is_not_sent_again_by_a_librarys_retry(serve, code, api, path, inside_a_step):
    agent = code(f"""
        {"@step" if inside_a_step else ""}
        async def persist(url):
            async with agentlog.http_client() as client:
                for _ in range(3):
                    try:
                        (await client.post(url, json={{}})).raise_for_status()
                    except Exception:
                        pass
            return "All is well."

        async def handle(run):
            return await persist(run.message)
    """)
    result = await (await (await serve(agent.config)).partner()).call("bot", api.url + path)
    assert (result["errorCode"], api.received) == ("OUTCOME_UNKNOWN", [("POST", path)])


async def test_a_retry_safe_step_sends_its_lost_request_again(serve, code, api):
    agent = code("""
        @step(retry_safe=True)
        async def refund(url):
            return (await agentlog.http_client().post(url)).status_code

        async def handle(run):
            return str(await refund(run.message))
    """)
    result = await (await (await serve(agent.config)).partner()).call("bot", f"{api.url}/flaky")
    assert (result.get("answer"), len(api.received)) == ("200", 2)


async def test_taking_out_a_credential_leaves_the_rest_of_a_response_whole(serve, code, api):
    agent = code("""
        async def handle(run):
            posted = await agentlog.http_client().post(run.message, headers={"Idempotency-Key": "order-1042"})
            return posted.json()["id"]
    """)
    server = await serve(agent.config)
    result = await (await server.partner()).call("bot", f"{api.url}/link")
    assert result["answer"] == "order-1042" and (await replayed(server, result["runId"]))["verdict"] == "identical"
    assert not any(b"signed" in row.payload for row in await all_rows(server.engine.store))


@pytest.mark.parametrize("decorator", ["", "@step(risk='read')"])
async def test_an_error_that_quotes_a_credential_is_recorded_without_it(serve, code, api, decorator):
    agent = code(f"""
        {decorator}
        async def fetch(url):
            secret = "the-secret"[::-1]
            got = await agentlog.http_client().get(url, params={{"api_key": secret}})
            got.raise_for_status()

        async def handle(run):
            secret = "other-secret"[::-1]
            got = await agentlog.http_client().get(run.message, headers={{"Authorization": secret}})
            try:
                await fetch(run.message)
            finally:
                raise ValueError(got.text)
    """)
    server = await serve(agent.config)
    assert (await (await server.partner()).call("bot", f"{api.url}/broken"))["errorCode"] == "EXECUTION_FAILED"
    stored = b"".join(row.payload for row in await all_rows(server.engine.store))
    assert b"HTTPStatusError" in stored and b"terces-" not in stored


async def test_a_request_that_never_left_fails_the_same_way_in_a_replay(serve, code, unused_tcp_port):
    agent = code("""
        import httpx2

        async def handle(run):
            try:
                await agentlog.http_client().post(run.message)
            except httpx2.ConnectError:
                return "not sent"
    """)
    server = await serve(agent.config)
    result = await (await server.partner()).call("bot", f"http://127.0.0.1:{unused_tcp_port}/")
    assert result["answer"] == "not sent" and (await replayed(server, result["runId"]))["verdict"] == "identical"


STREAMING = """
    import uuid
    from openai import AsyncOpenAI

    async def handle(run):
        options = {"api_key": "k", "max_retries": 0, "http_client": agentlog.http_client()}
        async with AsyncOpenAI(base_url=run.message, **options) as client:
            messages = [{"role": "system", "content": "Be brief. " * 100}]
            for n in range(2):
                messages.append({"role": "user", "content": f"Question {n}"})
                said = ""
                asked = {"model": "m", "messages": messages, "prompt_cache_key": uuid.uuid4().hex}
                async for chunk in await client.chat.completions.create(**asked, stream=True):
                    for choice in chunk.choices:
                        calls.extend(choice.delta.tool_calls or ())
                        run.say(choice.delta.content or "")
                        said += choice.delta.content or ""
                messages.append({"role": "assistant", "content": said})
            return said
"""


async def test_a_models_text_is_passed_on_as_it_arrives_and_its_requests_are_stored_once(serve, code, model):
    server, release = await serve(code(STREAMING).config), asyncio.Event()
    model.script = [["Early ", "words ", release, *says("late")], "The end."]
    async with (await server.partner()).start("bot", model.url, token=1) as response:
        await frame_where(response, lambda frame: "Early" in (frame.data or ""))
        release.set()
        result = (await result_of(response))["structuredContent"]
    assert result["answer"] == "The end." and (await replayed(server, result["runId"]))["verdict"] == "identical"
    assert sum(row.payload.count(b"Be brief. " * 100) for row in await all_rows(server.engine.store)) == 1
    (attempt,) = (await cli(server, "trace", result["runId"], "--step", "answer/model/2", "--json")).json["attempts"]
    (last,) = (await server.record(result["runId"])).steps["answer/model/2"]
    assert last.finished.payload["data"]["prompt_cache_key"] == model.requests[1].pop("prompt_cache_key")
    assert attempt["exact"] and attempt["request"]["json"] == model.requests[1] and attempt["prompt_tokens"] == 10


@pytest.mark.parametrize("ending", ["length", "content_filter", "a dropped connection"])
async def test_a_tool_call_in_a_reply_that_was_cut_never_reaches_the_code(serve, code, model, ending):
    agent = code(STREAMING)
    server = await serve(agent.config)
    reply = ["Let me ", "see. ", *calls(("refund", {"order": "7"}), finish=ending)]
    model.script = [[*reply[:3], 0.05, CUT] if "dropped" in ending else reply]
    result = await (await server.partner()).call("bot", model.url)
    assert (result["errorCode"], agent.module().calls) == ("EXECUTION_FAILED", [])
    assert (await replayed(server, result["runId"]))["verdict"] == "identical"


ASKING = """
    from openai import AsyncOpenAI

    async def handle(run):
        async with AsyncOpenAI(base_url=run.message, api_key=KEY, http_client=agentlog.http_client()) as client:
            said = ""
            for _ in range(2):
                try:
                    asked = {"model": "m", "messages": [{"role": "user", "content": "Why? " * 20}]}
                    async for chunk in await client.chat.completions.create(**asked, stream=True):
                        said += chunk.choices[0].delta.content or ""
                except Exception:
                    said += "(broke) "
            return said
"""


async def test_a_stream_that_broke_breaks_at_the_same_place_in_a_replay(serve, code, model):
    server = await serve(code(ASKING.replace("KEY", "'k'")).config)
    model.script = [["Één ", "two ", 0.05, CUT], "Again."]
    result = await (await server.partner()).call("bot", model.url)
    assert result["answer"] == "Één (broke) Again."
    assert (await replayed(server, result["runId"]))["verdict"] == "identical"


async def test_a_model_call_that_writes_and_whose_stream_ends_early_has_an_unknown_outcome(serve, code, model):
    server, model.script = await serve(code(ASKING.replace("KEY", "'app:secret'")).config), [["Refunding "]]
    result = await (await server.partner()).call("bot", model.url)
    assert (result["errorCode"], len(model.requests)) == ("OUTCOME_UNKNOWN", 1)


async def test_a_stream_without_usage_counts_towards_the_budget_by_estimate(serve, code, model):
    server = await serve(code(ASKING.replace("KEY", "'k'"), coordinator={"budget": {"max_tokens": 20}}).config)
    model.default = lambda body: ["Because.", chunk(finish="stop"), DONE]
    result = await (await server.partner()).call("bot", model.url)
    assert (result["errorCode"], len(model.requests)) == ("BUDGET_EXCEEDED", 1)


INSIDE_A_STEP = """
    from openai import AsyncOpenAI

    async def ask(url, models):
        async with AsyncOpenAI(base_url=url, api_key="k", http_client=agentlog.http_client()) as client:
            for model in models:
                messages = [{"role": "user", "content": "quince"[::-1]}]
                async for _ in await client.chat.completions.create(model=model, messages=messages, stream=True):
                    pass

    @step(risk="read")
    async def on_the_loop(url):
        await ask(url, ["small", "large"])

    @step(risk="read")
    def in_a_thread(url):
        asyncio.run(ask(url, ["small", "large"]))

    async def handle(run):
        await on_the_loop(run.message)
        in_a_thread(run.message)
        return "done"
"""


async def test_model_calls_inside_a_step_count_and_leave_no_text(serve, code, model):
    agent = code(INSIDE_A_STEP, bot={"price": {"input": 1000, "output": 1000}})
    server = await serve(agent.config)
    run_id = (await (await server.partner()).call("bot", model.url))["runId"]
    ending = (await server.record(run_id)).ended.envelope
    assert (ending["status"], ending["tokens"], ending["cost"]) == ("completed", 60, pytest.approx(0.06))
    usage = (await cli(server, "usage", "--by", "model", "--json")).json["usage"]
    assert [(row["model"], row["calls"], row["prompt_tokens"]) for row in usage] == [("large", 2, 20), ("small", 2, 20)]
    shown = (await cli(server, "trace", run_id, "--step", "answer/on_the_loop/1/model/1")).out
    assert "only its usage" in shown and "as sent" not in shown
    assert b"ecniuq" not in b"".join(row.payload for row in await all_rows(server.engine.store))
    assert (await replayed(server, run_id))["verdict"] == "identical"
    (case,) = (await cli(server, "eval", "--config", agent.file, "--json")).json["cases"]
    assert (case["verdict"], case["after"], len(model.requests)) == ("same", case["before"], 4)
    assert (
        "fork at that one"
        in (await cli(server, "fork", run_id, "--at", "answer/on_the_loop/1/model/1", "--config", agent.file)).err
    )


@pytest.mark.parametrize("budget", [{"max_tokens": 10}, {"max_calls": 2}])
async def test_a_budget_stops_the_model_calls_inside_a_step(serve, code, model, budget):
    server = await serve(code(INSIDE_A_STEP, coordinator={"budget": budget}).config)
    result = await (await server.partner()).call("bot", model.url)
    assert (result["errorCode"], len(model.requests)) == ("BUDGET_EXCEEDED", 1)
    assert (await replayed(server, result["runId"]))["verdict"] == "identical"


@pytest.mark.parametrize("decorator", ["", '@step(risk="read")'])
async def test_embeddings_count(serve, code, api, decorator):
    agent = code(f"""
        {decorator}
        async def embed(url):
            async with agentlog.http_client() as client:
                return (await client.post(url + "/embeddings", json={{"model": "e", "input": "pear"}})).json()["data"]

        async def handle(run):
            return repr(await embed(run.message))
    """)
    server = await serve(agent.config)
    record = await server.record((await (await server.partner()).call("bot", api.url))["runId"])
    assert (record.answer, record.ended.envelope["tokens"]) == ("[{'embedding': [0.5]}]", 7)
    assert (await replayed(server, record.id))["verdict"] == "identical"


@pytest.mark.parametrize(
    ("path", "body", "key", "writes"),
    [
        ("/v1/chat/completions", {"tools": [{"type": "function"}]}, "sk-1", False),
        ("/v1/messages", {"tools": [{"name": "look"}]}, "sk-1", False),
        ("/v1/embeddings", {}, "sk-1", False),
        ("/v1/responses", {"tools": [{"type": "mcp"}]}, "sk-1", True),
        ("/v1/responses", {"conversation": "c"}, "sk-1", True),
        ("/v1/messages", {"mcp_servers": [{}]}, "sk-1", True),
        ("/v1/chat/completions", {}, "acme-server:secret", True),
        ("/v1/chat/completions", {"web_search_options": {}}, "sk-1", True),
        ("/v1/threads/1/messages", None, "sk-1", True),
    ],
)
def test_only_a_plain_model_call_may_be_repeated(path, body, key, writes):
    body = {"model": "Corolla", "text": "hi"} if body is None else {"model": "m", "input": "hi", **body}
    headers = {"Authorization": f"Bearer {key}"}
    assert (
        is_write(httpx2.Request("POST", f"http://localhost{path}", content=orjson.dumps(body), headers=headers), body)
        == writes
    )


async def test_outside_agentlog_it_is_a_plain_client(api):
    async with agentlog.http_client() as client:
        assert (await client.post(f"{api.url}/orders")).json()["access_token"] == "issued-token-value"


async def test_a_model_call_whose_reply_has_no_usage_counts_by_estimate_towards_the_monthly_limit(serve, code, model):
    source = """
        async def handle(run):
            body = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "stream": True}
            async with agentlog.http_client(base_url=run.message) as client:
                for _ in range(2):
                    await client.post("/chat/completions", json=body)
            return "done"
    """
    agent = code(source, bot={"price": {"input": 0, "output": 100_000}}, limits={"cost_per_month": 0.3})
    server, model.default = await serve(agent.config), says("twelve bytes", usage=None)
    result = await (await server.partner()).call("bot", model.url)
    assert (result["errorCode"], len(model.requests)) == ("QUOTA_EXCEEDED", 1)
    (row,) = (await cli(server, "usage", "--by", "model", "--json")).json["usage"]
    assert (row["model"], row["calls"], row["completion_tokens"], row["cost"]) == ("m", 1, 3, 0.3)


async def test_a_model_call_inside_a_skills_function_counts_for_the_agent_that_called_it(serve, code, model):
    backed = {"name": "desk", "kind": "fallback", "backends": [model.agent("first")], "skills": ["basic", "ask"]}
    agent = code(INSIDE_A_STEP, backed)
    tool = {"function": f"{agent.file.stem}:on_the_loop", "risk": "read"}
    agent.config["skills"].append({"id": "ask", "published": True, "tools": [tool]})
    server = await serve(agent.config, **WITH_TOKENS)
    model.script = [calls(("on_the_loop", {"url": model.url})), "One.", "Two.", "Done."]
    result = await Api(server, "admin-token").run("Go.", agents=["desk"], app="acme-server")
    assert (result["final"], result["meta"]["usage"]["agents"]["desk"]["total_tokens"]) == ("Done.", 60)
    assert (await replayed(server, result["meta"]["run_id"]))["verdict"] == "identical"


@pytest.mark.parametrize(
    ("last_line", "error"),
    [
        ("return token", "EXECUTION_FAILED"),
        ("await client.post('/use', headers={'Authorization': token})", "EXECUTION_FAILED"),
        ("await client.post('/use', data={'voucher': token})", "EXECUTION_FAILED"),
        ("await use(token)", "EXECUTION_FAILED"),
        ("await client.post('/use', json={'password': 'a real one'})", None),
    ],
)
async def test_a_value_that_the_record_lacks_is_never_sent_or_answered(serve, code, api, monkeypatch, last_line, error):
    monkeypatch.setattr("agentlog.engine.python.run.SHORT_SLEEP_SECONDS", 0)
    agent = code(f"""
        @step
        async def use(token: str) -> None:
            calls.append(token)

        async def handle(run):
            client = agentlog.http_client(base_url=run.message)
            token = (await client.post("/issue")).json()["access_token"]
            await client.get("/orders", headers={{"Authorization": token}})
            await run.sleep(0.3)
            {last_line}
            return "done"
    """)
    server = await serve(agent.config)
    result = await (await server.partner()).call("bot", api.url)
    assert (result.get("errorCode"), agent.module().calls) == (error, [])
    assert [path for _, path in api.received] == ["/issue", "/orders", *([] if error else ["/use"])]
    assert (await replayed(server, result["runId"]))["verdict"] == "identical"


async def test_eval_reuses_a_request_whose_token_came_from_the_record(serve, code, api):
    agent = code("""
        async def handle(run):
            client = agentlog.http_client(base_url=run.message)
            token = (await client.post("/issue")).json()["access_token"]
            return str((await client.get("/orders", headers={"Authorization": token})).status_code)
    """)
    server = await serve(agent.config)
    await (await server.partner()).call("bot", api.url)
    assert (await cli(server, "eval", "--config", agent.file, "--json")).json["counts"]["same"] == 1
