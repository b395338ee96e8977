"""Every way of showing a run gives the same account of it."""

import asyncio
import re

from aiohttp import web

from agentlog.catalog.fields import derived_id
from agentlog.projections.team import result
from agentlog.projections.view import run_view
from tests.audit.support import ADMIN, WITH_TOKENS, cli, team_run
from tests.console.support import Visitor
from tests.support.servers import offering
from tests.support.waiting import until


async def get(server, path):
    async with server.http.get(f"{server.url}{path}", headers=ADMIN) as response:
        return await response.json()


async def test_the_list_the_trace_and_the_api_agree(serve, model):
    server = await serve(offering(model.agent(price={"input": 100, "output": 200})), **WITH_TOKENS)
    model.script += [web.Response(status=503, headers={"Retry-After": "0"}), "Yes."]
    run_id = (await (await server.partner()).call("bot", "Really?", "r1"))["runId"]
    (listed,) = (await cli(server, "runs", "--json")).json["runs"]
    trace = (await cli(server, "trace", run_id, "--json")).json
    (entry,), detail = (await get(server, "/runs"))["runs"], await get(server, f"/runs/{run_id}")

    assert listed.items() < trace.items() and entry.items() < detail.items()
    assert (listed["agent"], listed["request_id"], listed["tokens"], trace["answer"]) == ("bot", "r1", 15, "Yes.")
    assert (entry["app"], entry["spans"], entry["span_errors"], entry["tasks"]) == ("acme-server", 2, 1, 1)
    assert [step["status"] for step in trace["steps"]] == ["retry", "ok"]
    assert [(span["duration_ms"], span["error"]) for span in detail["span_list"]] == [
        (step["ms"], step["error"]) for step in trace["steps"]
    ]


async def test_a_name_that_has_passed_to_another_agent_means_the_enabled_one_everywhere(serve):
    server = await serve(offering(), **WITH_TOKENS)
    old_run = (await (await server.partner()).call("echo"))["runId"]
    await server.restart(offering({"name": "echo", "kind": "echo", "id": derived_id("successor")}))
    new_run = (await (await server.partner()).call("successor"))["runId"]
    await server.change("agents", derived_id("echo"), description="The retired one has the catalog's last event.")
    visitor = await Visitor(server).sign_in()
    for agent, run_id in {"echo": new_run, derived_id("successor"): new_run, derived_id("echo"): old_run}.items():
        printed = (await cli(server, "runs", "--agent", agent, "--json")).json
        for page in (printed, await get(server, f"/runs?agent={agent}")):
            assert [run["run_id"] for run in page["runs"]] == [run_id]
        assert re.findall(r'id="run-(\w+)"', (await visitor.get(f"/runs?agent={agent}")).html) == [run_id]
        assert (await cli(server, "replay", "--all", "--agent", agent, "--json")).json["runs"] == 1


async def test_a_running_run_is_timed_up_to_the_given_moment(serve, model):
    server, release = await serve(offering(model.agent())), model.hold()
    call = asyncio.create_task(team_run(server))
    await until(lambda: model.open)
    record = await server.record((await server.runs())[0].id)
    release.set()
    await call
    run = run_view(record, at=record.accepted.at + 3_600_000_000)
    (step,) = run.steps
    assert (run.ended, run.duration_ms, run.elapsed_ms) == (False, None, 3_600_000)
    assert (step.status, step.recorded_ms, round(step.offset_ms + step.elapsed_ms)) == ("running", None, 3_600_000)


async def test_a_result_lists_only_the_limits_that_are_set(serve):
    server = await serve(offering())
    record = await server.record(await team_run(server))
    setup = record.accepted.payload["setup"]
    setup |= {"display": None, "budget": {"max_calls": None, "max_cost": None}}
    assert "budget" not in result(record)["meta"] and run_view(record).agent is None
    setup["budget"]["max_cost"] = 0
    assert list(result(record)["meta"]["budget"]) == ["max_cost", "calls", "tokens", "cost", "seconds"]
