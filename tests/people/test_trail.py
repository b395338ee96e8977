"""The trail says what a change replaced, which runs were erased or cancelled, and can be searched."""

import asyncio
from urllib.parse import urlencode

import pytest

from agentlog.log.event import iso, now
from agentlog.log.reports import DECISIONS
from tests.hubs.support import DROP
from tests.people.support import PEOPLE, as_person, bearer, decide, guarded_desk, refunds, waiting
from tests.support.admin import TOKENS, Admin
from tests.support.servers import offering


async def trail(server, **filters):
    """Every page of it, a few events at a time."""
    events, query = [], filters | {"limit": 2}
    while True:
        page = await Admin(server).get(f"audit?{urlencode(query)}")
        events += page["events"]
        if not page["next"]:
            return events
        query["cursor"] = page["next"]


async def test_a_change_has_its_old_and_new_values_and_no_secret(serve):
    server = await serve(offering(people=PEOPLE), tokens=TOKENS)
    ada, digest = as_person(server, "ada"), server.engine.catalog.apps["acme-server"].secret
    for description in ("first", "second"):
        await ada.patch("agents/echo", {"description": description})
    await Admin(server).patch("agents/echo", {"description": "third"})
    await ada.post("apps/acme-server/reset-secret")
    await server.restart()
    changes = await trail(server, entry="agents/echo", actor="person:ada")
    assert [(each["old"], each["fields"]) for each in changes] == [
        ({"description": "first"}, {"description": "second"}),
        ({"description": None}, {"description": "first"}),
    ]
    reset, created = await trail(server, entry="acme-server")
    assert (reset["old"], "old" in created) == ({"stored_secrets": ["secret"]}, False)
    assert digest not in str(await trail(server))
    assert await trail(server, actor="person:ad") == []


async def test_a_runs_cancellation_reads_and_erasure_are_found_by_run_and_by_time(serve, model, monkeypatch):
    monkeypatch.setattr("agentlog.audit.erasure.RUNS_PER_LIST", 2)
    server = await serve(offering(model.agent(), people=PEOPLE), tokens=TOKENS)
    partner = await server.partner()
    others = [(await partner.call("bot"))["runId"] for _ in range(4)]
    model.hold()
    async with partner.start("bot") as response:
        run_id = (await server.runs())[0].id
        for each in (run_id, others[0]):  # the second has ended, so nothing is cancelled
            async with server.http.post(f"{server.url}/runs/{each}/cancel", headers=bearer("olga")):
                pass
        await response.read()
    await as_person(server, "omar").send("GET", f"../../runs/{run_id}")
    await asyncio.sleep(0.002)
    between = iso(now())
    await as_person(server, "ada").post("erasures", {"company": "acme"})

    found = [(event["stream"], event["actor"]) for event in await trail(server, run=run_id)]
    assert found == [
        ("erasures", "person:ada"),
        ("reads", "person:omar"),
        ("cancellations", "person:olga"),
    ]
    assert [event["run"] for event in await trail(server, source="cancellations")] == [run_id]
    erasure = await trail(server, since=between)
    assert sorted(each for event in erasure for each in event.get("run_ids", ())) == sorted([*others, run_id])
    assert [event["stream"] for event in await trail(server, until=between, run=run_id)] == [
        kind for kind, _ in found[1:]
    ]
    assert (await Admin(server).send("GET", "audit?since=yesterday"))[0] == 400


@pytest.mark.parametrize("followed", [False, True])
async def test_decisions_are_found_by_actor_and_by_run_without_their_reasons(serve, model, hub, followed):
    server = await serve(guarded_desk(model, hub), tokens=TOKENS)
    model.script.append(refunds(500, 600, 700))
    hub.script.append(DROP)
    async with (await server.partner()).start("bot") as response:
        first, second, third = await waiting(server, 3)
        await decide(server, first, "reject", reason="hush")
        await decide(server, second, "reject", "omar")
        await decide(server, third)
        await response.read()
    (doubt,) = (await Admin(server).get("unknown-outcomes"))["unknown_outcomes"]
    await as_person(server, "olga").post(f"unknown-outcomes/{doubt['id']}", {"happened": True})
    if followed:
        await server.runtime.store.follower.catch_up(DECISIONS)

    hers = [event for event in await trail(server, actor="person:olga") if event["stream"] != "reads"]
    assert [event.get("decision", event.get("happened")) for event in hers] == [True, "approved", "rejected"]
    assert {event["run"] for event in hers} == {first["run_id"]}
    assert len(await trail(server, source="decisions", run=first["run_id"])) == 4
    for other in ({"run": "0" * 32}, {"entry": "bot"}, {"since": iso(now())}):
        assert await trail(server, source="decisions", **other) == []
    assert "hush" not in str(await trail(server))
