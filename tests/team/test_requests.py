"""Mistakes, registration, and finding runs."""

import pytest
from aiohttp import web

from tests.support.admin import TOKENS
from tests.support.servers import offering
from tests.team.support import Api, refusing, saying, team

MISTAKES = [
    ({"prompt": " "}, "missing prompt"),
    ({"prompt": ["x"]}, "prompt: must be text"),
    ({"type": None}, "missing type"),
    ({"type": ["run"]}, "unsupported event type"),
    ({"strategy": "brawl"}, "unknown strategy 'brawl'"),
    ({"strategy": "debate", "agents": ["a"]}, "debate needs at least 2 agents"),
    ({"strategy": "relay", "order": ["a"]}, "relay needs at least 2 agents"),
    ({"agents": ["a", "bob"]}, "unknown agent 'bob'"),
    ({"agents": ["a", "off"]}, "unknown agent 'off'"),
    ({"agents": ["a", "a"]}, "listed twice"),
    ({"agents": []}, "agents: "),
    ({"team": "none"}, "unknown team 'none'"),
    ({"judge": "z"}, "judge: unknown agent 'z'"),
    ({"order": ["z"]}, "order: unknown agent 'z'"),
    ({"order": ["a"] * 129}, "at most 128"),
    ({"workers": "a"}, "workers: must be a list"),
    ({"rounds": 0}, "rounds: "),
    ({"rounds": 21}, "less than or equal to 20"),
    ({"rounds": 1.5}, "rounds: "),
    ({"timeout": -1}, "timeout: "),
    ({"budget": {"max_call": 1}}, "did you mean 'max_calls'"),
    ({"budgets": {"max_calls": 1}}, "did you mean 'budget'"),
    ({"sessionId": "s"}, "did you mean 'session_id'"),
    ({"max_calls": 1}, "max_calls: belongs inside `budget`"),
    ({"hide_own": True}, "hide_own: belongs inside `context`"),
    ({"agents": ["a"], "judge": "b"}, "those that take part are a"),
    ({"budget": {"max_cost": 1}}, "agent 'a' has no price"),
    ({"context": {"window": -1}}, "context.window: "),
    ({"cache": "maybe"}, "cache: must be true or false"),
    ({"session_id": "a\0b"}, "session_id: must be printable"),
    ({"session_id": "s" * 257}, "session_id: "),
]


async def test_a_mistake_is_named_before_any_model_is_called(start, model):
    api = await start(model.agent("a"), model.agent("b"), model.agent("off", enabled=False))
    for mistake, words in MISTAKES:
        answer = await api.send("POST", "/run", {"type": "run", "prompt": "hi"} | mistake)
        assert (answer.status, words in answer.body["error"]) == (400, True), (mistake, answer.body)
    json = {"Content-Type": "application/json"}
    for data, headers, status in [
        (b"[]", json, 400),
        (b'{"type": "run", "prompt": "\\ud800"}', json, 400),
        (b"[" * 100_000, json, 400),
        (b"{}", {"Content-Type": "text/plain"}, 415),
    ]:
        assert (await api.send("POST", "/run", None, headers, data=data)).status == status
    assert (await api.attempt("hi", {"Idempotency-Key": "k" * 257})).status == 400
    assert (await api.send("GET", "/nowhere")).body == {"error": "not found"}
    assert (model.requests, (await api.get("/status"))["runs"]) == ([], 0)


async def test_a_body_over_a_mebibyte_is_refused(start):
    api = await start(saying("a", "x"))
    assert (await api.attempt("x" * 1_048_000)).status == 200
    async with api.open("POST", "/run", None, {"Content-Type": "application/json", "Content-Length": "1048577"}) as big:
        assert big.status == 413


async def test_a_clients_own_keys_nulls_and_any_text_pass(start):
    api, prompt = await start(saying("a", "{msg}")), '{name} \0 \u2028 \r\n 🙂 {"$text": [1]} ' * 3
    own = {"trace_id": "t", "metadata": {}, "stream": False, "prompt_id": 7, "context_id": "c"}
    result = await api.run(prompt, **own, judge=None, budget=None, session_id="", strategy="AUTO")
    assert result["prompt"] == result["final"] == result["rounds"][0]["responses"]["a"] == prompt


async def test_a_null_in_the_context_leaves_what_is_configured(start):
    api = await start(saying("a", "{msg}!"), coordinator={"context": {"max_chars": 1}})
    assert (await api.run(rounds=2, context={"window": None, "max_chars": None, "hide_own": None}))["final"] == "h!"


async def test_registering_adds_and_replaces_and_lasts(start):
    api = await start(saying("a", "old", id="custom"))
    answer = await api.register(saying("a", "new"), {"name": "b", "kind": "ECHO", "capabilities": "x, y"})
    assert answer.body == {"registered": ["a", "b"]}
    await api.server.restart()
    assert (await api.run(strategy="broadcast"))["final"] == "new\n\nb echo: hi"
    assert (await api.get("/agents"))["agents"][1]["capabilities"] == ["x", "y"]


async def test_agents_take_part_in_the_order_that_the_config_file_has_now(start):
    api = await start(saying("a", "A"), saying("b", "B"))
    await api.register(saying("late", "L"))
    await api.server.restart(team(saying("b", "B"), saying("new", "N"), saying("a", "A")))
    assert (await api.run(strategy="broadcast"))["final"].split() == ["B", "N", "A", "L"]


@pytest.mark.parametrize("session", [None, "s"])
async def test_registering_is_all_or_nothing_and_cannot_reach_the_machine(start, session):
    api = await start()
    for bad, words in [
        ({"kind": "echo"}, "agents[1].name: is required"),
        ({"name": "good"}, "agents[1].name: is listed twice"),
        ({"name": "x", "kind": "oracle"}, "unknown kind 'oracle'"),
        ({"name": "x", "skills": ["none"]}, "unknown skill 'none'"),
        ({"name": "x", "kind": "CLI", "command": "true"}, "only in the config file"),
        ({"name": "x", "kind": "fallback", "backends": [{"kind": "cli", "command": "true"}]}, "only in the config"),
        ({"name": "x", "kind": "openai", "api_key_env": "HOME"}, "only in the config file"),
        ({"name": "x", "kind": "http", "url": "http://127.0.0.1:1", "trusted": True}, "unknown key"),
        ("x", "agents[1]: must be a mapping"),
    ]:
        answer = await api.register({"name": "good"}, bad, session_id=session)
        assert (answer.status, words in answer.body["error"]) == (400, True), answer.body
    assert await api.names("?session_id=s") == []


async def test_an_agent_that_partners_use_cannot_be_replaced(serve):
    config = offering(
        saying("sold", "x", id="sold"), saying("member", "x"), teams=[{"name": "t", "agents": ["member"]}]
    )
    config["companies"] = [{"id": company["id"], "agents": ["sold", "t"]} for company in config["companies"]]
    api = Api(await serve(config, tokens=TOKENS), "admin-token")
    for agent in ({"name": "sold"}, {"name": "member"}, {"name": "t"}, {"name": "other", "id": "sold"}):
        assert (await api.register({"name": "fresh"}, agent)).status == 409
    assert await api.names() == ["sold", "member"]
    assert (await api.register({"name": "sold"}, session_id="s")).status == 200


async def test_a_registered_address_cannot_be_private(start, model):
    api = await start()
    await api.register(model.agent("m"), {"name": "h", "kind": "http", "url": f"{model.url}/chat/completions"})
    responses = (await api.attempt(strategy="broadcast")).body["rounds"][0]["responses"]
    assert ["is a private address" in failure["error"] for failure in responses.values()] == [True, True]
    assert model.requests == []


async def test_runs_are_filtered_and_paged_newest_first(serve, model):
    server = await serve(offering(model.agent()), tokens=TOKENS)
    api = Api(server, "operator-token")
    await (await server.partner()).call("bot", "partner")
    model.script = [refusing]
    await api.attempt("bad")
    for n in range(3):
        await api.run(f"p{n}", strategy="sequential", session_id="s" if n else None)
    model.hold()
    await api.start("slow")

    async def prompts(query):
        return [run["prompt"] for run in (await api.get(f"/runs?{query}"))["runs"]]

    pages, cursor = [], ""
    while cursor is not None:
        page = await api.get(f"/runs?limit=2&cursor={cursor}")
        pages, cursor = [*pages, [run["prompt"] for run in page["runs"]]], page["next"]
    assert pages == [["slow", "p2"], ["p1", "p0"], ["bad", "partner"]]
    assert await prompts("status=error") == ["bad"]
    assert await prompts("status=running&limit=9999") == ["slow"]
    assert await prompts("status=ok&strategy=Sequential") == ["p2", "p1", "p0"]
    assert await prompts("strategy=solo") == ["partner"]
    assert await prompts("app=acme-server") == await prompts("agent=bot&company=acme") == ["partner"]
    assert (await prompts("session_id=s"), await prompts("session_id=never")) == (["p2", "p1"], [])
    assert await prompts("since=2000-01-01&until=2001-01-01T00:00:00Z") == await prompts("since=9999-01-01") == []
    assert len(await prompts("since=0001-01-01&until=9999-12-31")) == 6
    for query in ("limit=0", "limit=x", "status=fine", "since=today", "cursor=nope", "app=%00", "strategy=auto"):
        answer = await api.send("GET", f"/runs?{query}")
        assert (answer.status, answer.body["error"].partition(":")[0]) == (400, query.partition("=")[0])
    assert (await api.send("GET", "/runs?compnay=x")).body["error"].startswith("compnay: unknown key")
    assert (await api.get("/status"))["runs"] == 6


async def test_a_trace_has_a_span_for_each_attempt_and_a_task_for_each_step(start, model):
    api = await start(model.agent())
    model.script = [web.Response(status=503, text="busy", headers={"Retry-After": "0"})]
    result = await api.run("x" * 3000, session_id="s")
    (listed,) = (await api.get("/runs"))["runs"]
    trace = await api.get(f"/runs/{listed['run_id']}")
    assert (len(listed["prompt"]), trace["result"]) == (2000, result)
    assert trace.items() >= (listed | {"prompt": "x" * 3000}).items()
    counts = {"status": "ok", "session_id": "s", "spans": 2, "span_errors": 1, "tasks": 1, "error": None}
    assert listed.items() >= counts.items()
    assert listed["started_at"] <= listed["finished_at"]
    assert [(span["agent"], span["kind"], span["status"], span["error"]) for span in trace["span_list"]] == [
        ("bot", "openai", "error", "the model answered HTTP 503: busy"),
        ("bot", "openai", "ok", None),
    ]
    assert trace["task_list"] == [{"name": "round/1/bot", "kind": "round", "status": "ok", "agent": "bot"}]
