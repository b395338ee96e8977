"""Budgets, timeouts, usage and the cache, and that runs share none of them."""

import asyncio

import pytest

from tests.support.admin import TOKENS
from tests.support.model import says
from tests.support.waiting import until
from tests.team.support import Api, asked, by_model, refusing, saying

PRICE = {"input": 1e6, "output": 2e6}


def endless(body):
    return ["word " * 20, 0.005] * 5000


async def test_max_calls_holds_under_parallel_calls(start, model):
    api = await start(*(model.agent(f"m{n}") for n in range(10)))
    answer = await api.attempt(strategy="debate", budget={"max_calls": 14})
    assert (answer.status, answer.body["code"]) == (422, "BUDGET_EXCEEDED")
    assert "max_calls" in answer.body["error"]
    assert len(answer.body["rounds"][0]["responses"]) == 10
    assert 10 <= len(model.requests) <= 14


async def test_a_budget_that_is_just_enough_is_not_exceeded(start, model):
    api = await start(model.agent("a", price=PRICE), model.agent("b", price=PRICE))
    budget = {"max_calls": 2, "max_tokens": 30, "max_cost": 40}
    meta = (await api.run(strategy="broadcast", budget=budget))["meta"]
    assert meta["budget"] == budget | {"calls": 2, "tokens": 30, "cost": 40, "seconds": meta["elapsed_seconds"]}
    each = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    total = {name: 2 * count for name, count in each.items()}
    assert meta["usage"] == {"total": total, "agents": {"a": each, "b": each}, "cache_hits": 0}
    assert "budget" not in (await api.run())["meta"]


@pytest.mark.parametrize("budget", [{"max_tokens": 300}, {"max_cost": 600}, {"max_seconds": 0.2}])
async def test_a_budget_stops_the_calls_in_flight_and_keeps_what_was_paid_for(start, model, budget):
    by_model(model, a=endless, b="B!", c=endless)
    api = await start(*(model.agent(name, price=PRICE) for name in "abc"))
    answer = await api.attempt(budget=budget)
    assert (answer.status, answer.body["code"]) == (422, "BUDGET_EXCEEDED")
    assert answer.body["detail"].startswith(*budget)
    assert answer.body["rounds"] == [{"round": 1, "kind": "debate", "responses": {"b": "B!"}}]
    assert answer.body["meta"]["usage"]["estimated"]
    await until(lambda: not model.open, 5)
    assert len(model.requests) == 3


async def test_a_request_cannot_loosen_the_configured_budget(start):
    api = await start(saying("a", "A"), saying("b", "B"), coordinator={"budget": {"max_calls": 3}})
    assert (await api.attempt(budget={"max_calls": 100})).status == 422
    assert (await api.run(rounds=1, budget={"max_calls": None}))["meta"]["budget"]["max_calls"] == 3


async def test_a_timeout_cancels_the_call_and_the_run_goes_on(start, model):
    by_model(model, slow=endless)
    api = await start(model.agent("slow"), saying("quick", "Q"))
    result = await api.run(strategy="broadcast", timeout=0.3)
    assert result["rounds"][0]["responses"] == {"slow": {"error": "timed out after 0.3 s"}, "quick": "Q"}
    await until(lambda: not model.open, 5)
    slow, quick = (agent["health"] for agent in (await api.get("/status"))["agents"])
    assert slow | {"avg_ms": 0} == {"calls": 1, "ok": 0, "errors": 1, "timeouts": 1, "avg_ms": 0}
    assert (slow["avg_ms"] > 250, quick["ok"]) == (True, 1)


async def test_a_cache_hit_is_free_and_on_the_record(start, model):
    api = await start(model.agent(cache=True))
    first, second = await api.run(), await api.run(budget={"max_calls": 0})
    assert (second["final"], len(model.requests)) == (first["final"], 1)
    assert (second["meta"]["usage"]["cache_hits"], second["meta"]["usage"]["total"]["total_tokens"]) == (1, 0)
    assert (await api.get(f"/runs/{second['meta']['run_id']}"))["span_list"][0]["kind"] == "cache"
    (listed,) = (await api.get("/agents"))["agents"]
    assert (listed["cache"], listed["cache_hits"], listed["total_usage"]["total_tokens"]) == (True, 1, 15)
    await api.run(cache=False)
    await api.run()
    assert len(model.requests) == 2


async def test_the_cache_keeps_no_failure_and_is_not_shared_between_callers_or_sessions(start, model):
    server = (await start(model.agent(), settings={"tokens": TOKENS})).server
    user, operator = Api(server, "user-token"), Api(server, "operator-token")
    model.script = [refusing]
    assert (await user.attempt(cache=True)).status == 500
    for api, session in [(user, None), (operator, None), (user, "s1"), (user, "s2")]:
        assert (await api.run(cache=True, session_id=session))["meta"]["usage"]["cache_hits"] == 0
    assert (await user.run(cache=True))["meta"]["usage"]["cache_hits"] == 1


async def test_the_cache_is_bounded(start, model, monkeypatch):
    monkeypatch.setattr("agentlog.limits.CACHE_CHARS", 2500)  # room for two
    api = await start(model.agent(cache=True))
    for prompt in "121312":
        await api.run(prompt)
    assert asked(model, "bot") == list("1232")


async def test_concurrent_runs_and_sessions_share_no_memory_options_usage_or_budget(start, model):
    """Every first call is held until all have arrived, so the runs are certain to overlap."""
    everyone = asyncio.Event()

    def reply(body):
        n = int(body["messages"][-1]["content"].split("<")[1].split(">")[0])
        return [everyone, *says(f"reply-{n:02}-" + "z" * 30, usage=(n, 1000))]

    model.default = reply
    api = await start(model.agent("a"), model.agent("b"))

    async def two_turns(n):
        budget = {"max_calls": 2 if n % 5 == 0 else 3}
        options = {"session_id": f"s{n}", "rounds": 1, "budget": budget, "context": {"max_chars": 9 + n}}
        return [await api.attempt(f"<{n}>", **options), await api.attempt(f"<{n}> again", **options)]

    pending = asyncio.gather(*map(two_turns, range(1, 21)))
    await until(lambda: model.open == 40)
    everyone.set()
    for n, turns in enumerate(await pending, 1):
        calls = 2 if n % 5 == 0 else 3
        for answer in turns:
            assert answer.status == (422 if calls == 2 else 200)
            assert answer.body["meta"]["usage"]["total"]["total_tokens"] == calls * (n + 1000)
        own = [request["messages"] for request in model.requests if f"<{n}>" in request["messages"][-1]["content"]]
        assert [len(messages) for messages in own] == ([1] * 4 if calls == 2 else [1, 1, 1, 3, 3, 3])
        others = [mark for other in range(1, 21) if other != n for mark in (f"<{other}>", f"reply-{other:02}")]
        assert not any(mark in str(own) for mark in others)
        if calls == 3:
            assert own[2][-1]["content"].count("z") == 2 * n
