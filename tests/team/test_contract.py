"""What existing clients do, against the real command."""

import asyncio
import json
from datetime import UTC, datetime
from urllib import request

import pytest
from aiohttp import web

from agentlog.diagnostics import JsonLines
from agentlog.web.tokens import Role, Tokens
from tests.support.admin import TOKENS
from tests.support.programs import need
from tests.team.support import Api, saying, team


async def curl(server, path, *arguments):
    command = [need("curl"), "-s", "--noproxy", "*", f"localhost:{server.port}{path}", *arguments]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    return json.loads((await process.communicate())[0])


async def post(server, path, event):
    return await curl(server, path, "-X", "POST", "-H", "Content-Type: application/json", "-d", event)


def urllib_run(port, prompt, token=None):
    body = json.dumps({"type": "run", "prompt": prompt, "strategy": "supervisor", "rounds": 3}).encode()
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    with request.urlopen(request.Request(f"http://127.0.0.1:{port}/run", body, headers), timeout=300) as response:
        return json.loads(response.read().decode())


async def test_the_examples_work_in_open_mode(spawn):
    server = await spawn(None, "--demo", "--session-ttl", 600, "--max-sessions", 5)
    assert await curl(server, "/health") == {"status": "ok"}
    mock = {"role": None, "provider": None, "model": None, "has_handler": True}
    for name, listed in zip(("alpha", "beta"), (await curl(server, "/agents"))["agents"], strict=True):
        assert listed.items() >= (mock | {"name": name}).items()

    result = await post(server, "/run", '{"type": "run", "prompt": "你好", "strategy": "debate", "rounds": 1}')
    assert (result["strategy"], result["prompt"]) == ("debate", "你好")
    assert result["rounds"] == [
        {"round": 1, "kind": "debate", "responses": {"alpha": "alpha received: 你好", "beta": "beta processed: 你好"}},
        {"step": "judge", "agent": "alpha", "response": result["final"]},
    ]
    meta = result["meta"]
    assert (meta["agents"], meta["strategy"], meta["elapsed_seconds"] > 0) == (["alpha", "beta"], "debate", True)
    assert [run["run_id"] for run in (await curl(server, "/runs"))["runs"]] == [meta["run_id"]]
    assert len((await curl(server, f"/runs/{meta['run_id']}"))["span_list"]) == 3
    assert await curl(server, "/runs/nope") == {"error": "run not found"}

    reported = await asyncio.to_thread(urllib_run, server.port, "写一份校园社团招新方案")
    assert [entry["step"] for entry in reported["rounds"]] == ["plan", "work", "report"]
    assert "写一份校园社团招新方案" in reported["final"]

    status = await post(server, "/run", '{"type": "status"}')
    assert status == {"status": "ok", "agents": ["alpha", "beta"], "strategy": "auto"}
    assert await post(server, "/run", '{"type": "agents"}') == await curl(server, "/agents")
    off = {"records": [], "enabled": False}
    assert await post(server, "/run", '{"type": "history", "limit": 10}') == await curl(server, "/history") == off
    assert await post(server, "/run", '{"type": "run"}') == {"error": "missing prompt"}
    assert (await post(server, "/run", "{"))["error"].startswith("invalid json: ")

    one = '{"type": "register", "agents": [{"name": "w1", "kind": "echo"}]}'
    assert await post(server, "/register", one) == {"registered": ["w1"]}
    others = [{"name": name, "kind": "echo"} for name in ("w2", "judge", "critic", "researcher")]
    await Api(server).register(*others)
    full = {"type": "run", "prompt": "AI 安全最重要的问题是什么？", "strategy": "debate", "rounds": 3, "judge": "judge"}
    full |= {"order": ["critic", "researcher"], "workers": ["w1", "w2"], "timeout": 30, "session_id": "task-42"}
    stopped = await post(server, "/run", json.dumps(full | {"budget": {"max_calls": 20, "max_seconds": 120}}))
    assert stopped["code"] == "BUDGET_EXCEEDED"  # seven agents need 22 calls
    result = await post(server, "/run", json.dumps(full | {"budget": {"max_calls": 22, "max_seconds": 120}}))
    assert result["final"].startswith("judge echo: ")

    sessions = await curl(server, "/sessions")
    assert (sessions["count"], sessions["ttl"], sessions["max_sessions"]) == (1, 600, 5)
    assert await curl(server, "/sessions/cleanup", "-X", "POST") == {"evicted": []}
    assert await curl(server, "/sessions/task-42", "-X", "DELETE") == {"deleted": "task-42"}

    # Last, since a run would now call the provider.
    analyst = {"name": "analyst", "kind": "deepseek", "model": "deepseek-chat"}
    event = json.dumps({"type": "register", "agents": [{"name": "w1", "kind": "echo"}, analyst]})
    assert await post(server, "/register", event) == {"registered": ["w1", "analyst"]}
    listed = (await curl(server, "/agents"))["agents"][-1]
    assert (listed["provider"], listed["model"], listed["has_handler"]) == ("deepseek", "deepseek-chat", False)


async def test_the_flags_give_tokens_and_a_history(spawn, tmp_path):
    pairs = ("readonly:ro-token", "user:u-token", "operator:op-token", "admin:ad-token")
    roles = [flag for pair in pairs for flag in ("--role", pair)]
    history = ["--history", tmp_path / "runs.jsonl", "--history-prompt-limit", 2, "--history-final-limit", 5]
    server = await spawn(None, "--demo", "--token", "s3cret", *roles, *history)
    assert await curl(server, "/health") == {"error": "unauthorized"}
    assert (await Api(server, "ro-token").attempt()).body == {"error": "forbidden", "required_role": "user"}
    await asyncio.to_thread(urllib_run, server.port, "写一份方案", "u-token")
    (record,) = (await curl(server, "/history?limit=5", "-H", "Authorization: Bearer op-token"))["records"]
    registering = [await Api(server, token).register({"name": "w1"}) for token in ("op-token", "ad-token", "s3cret")]
    assert [answer.status for answer in registering] == [403, 200, 200]
    assert (record["prompt"], record["final"], record["rounds"], record["index"]) == ("写一", "alpha", 3, 1)
    assert await Api(server, "ro-token").get("/health") == {"status": "ok", "history": "on", "history_count": 1}


async def test_the_variables_do_the_same_a_config_overrides_the_demo_and_no_secret_is_logged(spawn, model, tmp_path):
    variables = {"DS_AGENT_TOKEN": "admin-s3cret", "DS_AGENT_ROLES": '{"user": "user-s3cret"}', "KEY": "key-s3cret"}
    variables["DS_HISTORY_FILE"] = str(tmp_path / "runs.jsonl")
    server = await spawn(team(model.agent(api_key_env="KEY")), "--demo", "--log-level", "info", env=variables)
    user = Api(server, "user-s3cret")
    assert await user.names() == ["bot"]
    await user.run()
    assert len((tmp_path / "runs.jsonl").read_text().splitlines()) == 1
    model.script = [web.Response(status=401, text="key-s3cret is wrong")]
    failed = await user.attempt()
    assert (failed.status, failed.body["error"]) == (500, "adapter error")
    assert failed.body["detail"].endswith("HTTP 401: [redacted] is wrong")
    assert (await user.send("GET", "/runs")).status == 403
    trace = await Api(server, "admin-s3cret").get(f"/runs/{failed.body['run_id']}")
    logged = server.log_file.read_text()
    assert "EXECUTION_FAILED" in logged
    assert "s3cret" not in logged + json.dumps(trace)


async def test_a_traceback_holds_no_token_or_key(serve, model, monkeypatch, caplog):
    async def broken(session, url, headers, *_):
        raise RuntimeError(f"{headers['Authorization'].removeprefix('Bearer ')} and user-token")

    monkeypatch.setattr("agentlog.outbound.agents.complete", broken)
    answer = await Api(await serve(team(model.agent(api_key="key-s3cret")), tokens=TOKENS), "user-token").attempt()
    assert (answer.status, answer.body["detail"]) == (500, "no agent answered: bot: internal error: RuntimeError")
    (line,) = [json.loads(JsonLines().format(record)) for record in caplog.records if record.exc_info]
    assert line["traceback"].endswith("RuntimeError: [redacted] and [redacted]")


async def test_each_answer_has_the_fields_that_clients_rely_on(start, model):
    api = await start(model.agent("a"), model.agent("b"))
    result = await api.run(strategy="supervisor", session_id="s", budget={"max_calls": 99})
    meta, work, tokens = result["meta"], result["rounds"][1], "prompt_tokens completion_tokens total_tokens"
    (agent, _), status = (await api.get("/agents"))["agents"], await api.get("/status")
    runs, trace = await api.get("/runs"), await api.get(f"/runs/{meta['run_id']}")
    sessions = await api.get("/sessions")
    summary = "run_id strategy status prompt session_id started_at finished_at spans span_errors tasks error"
    for shape, fields in [
        (result, "strategy prompt rounds final meta"),
        (meta, "elapsed_seconds agents strategy run_id usage budget"),
        (meta["usage"], "total agents cache_hits"),
        (meta["usage"]["total"], tokens),
        (meta["usage"]["agents"]["b"], tokens),
        (work, "step subtasks assigned results tasks plan_info"),
        (work["tasks"][0], "task_id status agent output duration_ms"),
        (work["plan_info"], "format notes"),
        (agent, "name role provider model has_handler capabilities total_usage cache cache_hits"),
        (agent["total_usage"], tokens),
        (status, "status version agents runs sessions"),
        (status["agents"][0], "name health"),
        (status["agents"][0]["health"], "calls ok errors timeouts avg_ms"),
        (runs, "runs next"),
        (runs["runs"][0], summary),
        (trace, f"{summary} span_list task_list"),
        (trace["span_list"][0], "agent kind status duration_ms at error"),
        (trace["task_list"][0], "name kind status agent"),
        (sessions, "count ttl max_sessions sessions"),
        (sessions["sessions"][0], "session_id created_at last_active messages"),
    ]:
        assert not set(fields.split()) - shape.keys()
    (session,) = sessions["sessions"]
    times = session["created_at"], session["last_active"], trace["span_list"][0]["at"], trace["finished_at"]
    assert {datetime.fromisoformat(time).tzinfo for time in times} == {UTC}


async def test_a_list_has_20_entries_unless_asked_and_never_over_500(serve, tmp_path):
    (tmp_path / "runs.jsonl").write_text('{"prompt": "old"}\n' * 501)
    api = Api(await serve(team(), history=tmp_path / "runs.jsonl"))
    assert [len((await api.get(f"/history{query}"))["records"]) for query in ("", "?limit=501")] == [20, 500]


RUN = {"type": "run", "prompt": "hi"}
EVENTS = [
    (RUN, "user"),
    ({"type": "register", "agents": [{"name": "new"}]}, "admin"),
    ({"type": "status"}, "readonly"),
    ({"type": "agents"}, "readonly"),
    ({"type": "history"}, "operator"),
]
ROLE_TABLE = [
    *[("GET", path, None, "readonly", 200) for path in ("/health", "/agents", "/status")],
    *[("GET", path, None, "operator", 200) for path in ("/runs", "/history", "/sessions")],
    *[("POST", path, event, role, 200) for path in ("/run", "/register") for event, role in EVENTS],
    ("POST", "/run", {}, "user", 400),
    ("POST", "/register", {}, "admin", 400),
    ("GET", "/runs/{id}", None, "operator", 404),
    ("GET", "/runs/{id}/events", None, "user", 404),
    ("GET", "/runs/{id}/result", None, "user", 404),
    ("POST", "/runs/{id}/cancel", None, "user", 404),
    ("POST", "/sessions/cleanup", None, "operator", 200),
    ("DELETE", "/sessions/{id}", None, "operator", 404),
]


async def test_each_route_and_each_event_type_needs_its_role(serve):
    server = await serve(team(saying("a", "x")), tokens=TOKENS)
    routes = [route for route in server.server.routes if route.handler.__module__.startswith("agentlog.web.team")]
    assert {(route.method, route.path.replace(":.+", "")) for route in routes} == {row[:2] for row in ROLE_TABLE}
    for method, template, body, needed, status in ROLE_TABLE:
        path = template.format(id="0" * 32)
        for token in (None, "wrong"):
            answer = await Api(server, token).send(method, path, body)
            assert (answer.status, answer.body) == (401, {"error": "unauthorized"}), (path, body)
        for role, token in TOKENS:
            answer = await Api(server, token).send(method, path, body)
            assert answer.status == (status if role >= Role[needed] else 403), (path, body, role)
            assert answer.status != 403 or answer.body == {"error": "forbidden", "required_role": needed}


@pytest.mark.parametrize(
    "headers", [{"Host": "rebound.example"}, {"Origin": "https://other.example"}, {"X-Forwarded-For": "127.0.0.1"}]
)
async def test_open_mode_is_for_this_machine_alone(start, headers):
    api = await start(saying("a", "x"))
    assert (await api.attempt(headers=headers)).status == 401
    assert (await api.attempt(headers={"Origin": api.server.url})).status == 200


@pytest.mark.parametrize(
    "sections",
    [
        {"companies": [{"id": "acme"}], "apps": [{"id": "app", "company": "acme"}]},
        {"server": {"public_url": "https://agents.example"}},
    ],
)
async def test_an_app_or_a_public_address_ends_open_mode(start, sections):
    api = await start(saying("a", "x"), **sections)
    assert (await api.attempt()).status == 401
    assert (await Api(api.server, api.server.service.tokens.admin_token_file.read_text().strip()).run())["final"] == "x"


async def test_listening_beyond_this_machine_ends_open_mode(serve):
    server = await serve(team())
    hosts = ("127.0.0.1", "::1", "localhost", "0.0.0.0", "::", "")
    assert [Tokens(server.runtime, (), host).is_open for host in hosts] == [True] * 3 + [False] * 3
