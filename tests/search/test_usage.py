"""Sums of spending, and the monthly limits."""

import asyncio
import csv
import io
from datetime import UTC, datetime
from decimal import Decimal

import orjson

from agentlog.log import spending
from agentlog.log.event import DAY, now
from agentlog.log.location import Location
from tests.support.admin import TOKENS, Admin
from tests.support.servers import offering
from tests.support.waiting import until

TENTH = {"input": 10_000, "output": 0}  # for the stub's ten tokens of a prompt


async def test_sums_are_exact_by_any_dimension_and_outlive_erasure_and_a_rebuild(serve, model):
    agents = model.agent("dear", price=TENTH), model.agent("=cheap", model="@m", price={"input": 0.0375, "output": 0})
    server = await serve(offering(*agents), tokens=TOKENS)
    admin, acme, rival = Admin(server), await server.partner(), await server.partner("rival-server")
    for partner, agent in [(acme, "dear")] * 3 + [(acme, "=cheap"), (rival, "dear")]:
        await partner.call(agent)
    today = datetime.now(UTC).date().isoformat()
    sums = await admin.get("usage")
    assert [(row["company"], row["month"], row["calls"], row["cost"]) for row in sums["usage"]] == [
        ("acme", today[:7], 4, 0.300000375),
        ("rival", today[:7], 1, 0.1),
    ]
    assert sums["total"] == {"calls": 5, "prompt_tokens": 50, "completion_tokens": 25, "cost": 0.400000375}
    await admin.post("erasures", {"company": "acme"})
    await admin.post("rebuild")
    assert await admin.get("usage?by=company&by=month") == sums
    assert (await admin.get(f"usage?by=day&app=rival-server&since={today}"))["total"]["cost"] == 0.1
    assert (await admin.get(f"usage?until={today}"))["usage"] == []
    for bad, name in [("by=week", "by"), ("since=March", "since"), ("compny=a", "compny"), ("company=x", "company")]:
        status, answer = await admin.send("GET", f"usage?{bad}")
        assert status == 400 and name in answer["error"]

    as_csv, as_json, table = await asyncio.gather(
        server.command("usage", "--company", "acme", "--by", "agent", "--by", "model", "--csv"),
        server.command("usage", "--json"),
        server.command("usage", "--by", "app"),
    )
    assert list(csv.reader(io.StringIO(as_csv[1])))[1:] == [
        ["'=cheap", "'@m", "1", "10", "5", "0.000000375"],
        ["dear", "dear", "3", "30", "15", "0.3"],
    ]
    assert orjson.loads(as_json[1]) == sums
    assert Decimal(table[1].split()[-1]) == Decimal("0.400000375")


async def test_an_apps_limit_refuses_new_runs_until_it_is_raised_or_the_month_ends(serve, model, monkeypatch):
    server = await serve(offering(model.agent(price=TENTH), limits={"cost_per_month": 0.3}))
    acme = await server.partner()
    results = [await acme.call("bot", "hi", f"r{n}") for n in range(4)]
    assert [result.get("errorCode") for result in results] == [None, None, None, "QUOTA_EXCEEDED"]
    assert await acme.call("bot", "hi", "r0") == results[0]
    assert (await (await server.partner("rival-server")).call("bot"))["status"] == "COMPLETED"
    await server.restart()
    assert (await acme.call("bot"))["errorCode"] == "QUOTA_EXCEEDED"
    await server.change("apps", "acme-server", limits={"cost_per_month": 0.4})
    assert [(await acme.call("bot")).get("errorCode") for _ in range(2)] == [None, "QUOTA_EXCEEDED"]
    monkeypatch.setattr(spending, "now", lambda: now() + 31 * DAY)
    assert (await acme.call("bot"))["status"] == "COMPLETED"


async def test_a_companys_limit_stops_a_run_on_another_node_before_its_next_paid_step(serve, model, location, tmp_path):
    pair = {"name": "pair", "agents": ["free", "bot"], "strategy": "sequential"}
    config = offering(model.agent("free"), model.agent(price=TENTH), teams=[pair])
    config["apps"][1]["company"] = "acme"
    config["companies"][0]["limits"] = {"cost_per_month": 0.1}
    first = second = await serve(config)
    if location.database_url:
        second = await serve(config, location=Location(tmp_path / "other", location.database_url))
    release = model.hold()
    under_way = asyncio.create_task((await first.partner()).call("pair"))
    await until(lambda: model.requests)
    assert (await (await second.partner("rival-server")).call("bot"))["status"] == "COMPLETED"
    release.set()
    stopped = await under_way
    assert (stopped["errorCode"], len(model.requests)) == ("QUOTA_EXCEEDED", 2)
    assert "company acme" in (await first.record(stopped["runId"])).stopped.payload["detail"]


async def test_runs_that_wait_for_their_model_are_stopped_by_a_limit_that_is_reached_meanwhile(serve, model):
    agents = model.agent(price=TENTH, max_concurrent=1), model.agent("other", price=TENTH)
    server = await serve(offering(*agents, limits={"cost_per_month": 0.1}))
    acme, rival, release = await server.partner(), await server.partner("rival-server"), model.hold()
    ahead = asyncio.create_task(rival.call("bot"))
    await until(lambda: model.requests)
    waiting = asyncio.gather(*(acme.call("bot") for _ in range(3)))
    await until(lambda: sum(bool(each.record.steps) for each in server.engine.driver.journals.values()) == 4)
    assert (await acme.call("other"))["status"] == "COMPLETED"
    release.set()
    assert [result.get("errorCode") for result in await waiting] == ["QUOTA_EXCEEDED"] * 3
    assert ((await ahead)["status"], len(model.requests)) == ("COMPLETED", 2)
