"""Waiting for a provider's rate limit, and for a place under `max_concurrent`."""

import asyncio
from time import monotonic

import pytest

from agentlog.engine.gates import Gate
from tests.hubs.support import outcomes
from tests.memory.support import refusal
from tests.support.model import says
from tests.support.servers import offering
from tests.support.waiting import until


def limited(**headers):
    return lambda body: refusal("rate_limit_exceeded", "Rate limit reached.", 429, **headers)


def per_minute_quota(body):
    return refusal("insufficient_quota", "Allocated quota exceeded, please increase your quota limit.", 429)


async def test_a_rate_limit_is_waited_out_as_one_attempt_without_retries(serve, model):
    server, end = await serve(offering(model.agent(retries=0))), monotonic() + 3
    model.default = lambda body: limited()(body) if monotonic() < end else "At last."
    result = await (await server.partner()).call("bot")
    record = await server.record(result["runId"])
    assert result["answer"] == "At last." and record.last.seq == 4
    assert 2 <= record.steps["answer"][0].finished.envelope["throttled"] == len(model.requests) - 1 < 8


@pytest.mark.parametrize(("refuse", "least"), [(limited(**{"retry-after-ms": "700"}), 0.7), (per_minute_quota, 0.25)])
async def test_the_wait_is_as_long_as_was_asked_and_leaves_the_retries(serve, model, refuse, least):
    server = await serve(offering(model.agent(retries=1)))
    model.script = [refuse, refusal("server_error", "Oops.", 500, **{"Retry-After": "0"})]
    record = await server.record((await (await server.partner()).call("bot"))["runId"])
    assert outcomes(record) == {"answer": ["retry", "ok"]}
    assert record.steps["answer"][0].failed.envelope["ms"] >= least * 1000


async def test_a_wait_of_a_minute_is_begun_and_a_cancellation_ends_it_unpaid(serve, model):
    server = await serve(offering(model.agent()))
    partner, model.default = await server.partner(), limited(**{"Retry-After": "60"})
    call = asyncio.create_task(partner.call("bot", rpc_id="slow"))
    await until(lambda: model.requests)
    assert not (await asyncio.wait([call], timeout=0.5))[0]
    await partner.cancel("slow")
    record = await server.record((await call)["runId"])
    assert (record.code, record.ended.envelope["tokens"], len(model.requests)) == ("EXECUTION_CANCELLED", 0, 1)


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "60"}])
async def test_the_deadline_ends_the_wait_and_the_trace_says_why(serve, model, headers):
    server = await serve(offering(model.agent(timeout=0.6)))
    model.default = limited(**headers)
    record = await server.record((await (await server.partner()).call("bot"))["runId"])
    assert record.code == "EXECUTION_FAILED" and len(record.steps["answer"]) == 1
    assert "Rate limit reached" in record.ended.payload["detail"]


async def test_a_fallback_does_not_wait_while_it_has_another_backend(serve, model):
    backends = [{"kind": "openai", "base_url": model.url, "retries": 0}] * 2
    server = await serve(offering({"name": "bot", "kind": "fallback", "backends": backends}))
    model.script = [limited(), limited()]
    record = await server.record((await (await server.partner()).call("bot"))["runId"])
    assert outcomes(record) == {"answer/backend/1": ["error"], "answer/backend/2": ["ok"]}


async def test_500_runs_complete_on_a_provider_that_takes_100_at_once(serve, model):
    server, release = await serve(offering(model.agent())), asyncio.Event()
    model.default = lambda body: limited()(body) if model.open >= 100 else [release, 0.1, *says("Done.")]
    partners = [await server.partner(app) for app in ("acme-server", "rival-server")]  # so a slow node sheds none
    calls = []
    for _ in range(10):  # in waves, since the clients share the server's event loop and would stall it
        calls.extend(asyncio.create_task(partners[n % 2].call("bot", str(len(calls)))) for n in range(50))
        await until(lambda: len({body["messages"][0]["content"] for body in model.requests}) == len(calls))
    release.set()
    assert [result.get("answer") for result in await asyncio.gather(*calls)] == ["Done."] * 500


async def test_max_concurrent_holds_and_apps_take_turns(serve, model):
    server, release = await serve(offering(model.agent(max_concurrent=2))), asyncio.Event()
    calls, journals, most = [], [], []

    def reply(body):
        most.append(len(model.requests) - sum(len(journal.record.texts) > 1 for journal in journals))
        return [release, *says("Done.")]

    def all_have_begun():
        journals[:] = server.engine.driver.journals.values()
        return sum(journal.appender.committed >= 2 for journal in journals) == len(calls)

    model.default = reply
    for app, count in (("acme-server", 20), ("rival-server", 2)):
        partner = await server.partner(app)
        calls.extend(asyncio.create_task(partner.call("bot", app)) for _ in range(count))
        await until(all_have_begun)
    await until(lambda: model.open == 2)
    release.set()
    assert {result["status"] for result in await asyncio.gather(*calls)} == {"COMPLETED"}
    assert max(most) == 2
    assert [body["messages"][0]["content"] for body in model.requests[:8]].count("rival-server") == 2


async def test_a_call_that_leaves_the_queue_loses_no_place():
    gate, entered = Gate(1), []

    async def enter(name):
        async with gate.place(name):
            entered.append(name)

    async with gate.place("first"):
        early, handed, last = [asyncio.create_task(enter(name)) for name in ("early", "handed", "last")]
        await asyncio.sleep(0)
        early.cancel()
    handed.cancel()
    await last
    await enter("later")
    assert entered == ["last", "later"]
