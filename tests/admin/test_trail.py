"""Changes and refusals on the record."""

import asyncio

from agentlog.audit import refusals
from tests.support.admin import TOKENS, Admin
from tests.support.partner import Partner
from tests.support.servers import offering
from tests.support.waiting import until


async def knock(server, app="acme-server"):
    partner = Partner(server.http, server.url, app, "wrong-secret")
    async with partner.post(partner.message("ping")) as response:
        assert response.status == 401


def counts(events):
    return {(g["door"], g["reason"], g["who"]): g["count"] for event in events for g in event["refusals"]}


async def test_a_change_is_an_event_with_its_actor(serve):
    server = await serve(offering(), tokens=TOKENS)
    admin = Admin(server)
    await admin.patch("companies/acme", {"name": "Acme"})
    await admin.post("apps/acme-server/reset-secret")
    reset, renamed, applied = (await admin.get("audit?limit=3"))["events"]
    assert (renamed["kind"], renamed["id"], renamed["fields"]) == ("companies", "acme", {"name": "Acme"})
    assert reset["fields"] == {"stored_secrets": ["secret"]}
    assert reset["actor"] == renamed["actor"] == server.service.tokens.by_token("admin-token").name
    assert (applied["actor"], applied["entries"]["apps"]) == ("config", ["acme-server", "rival-server"])


async def test_pages_hold_every_event_once_while_more_arrive(serve):
    server = await serve(offering(), tokens=TOKENS)
    admin = Admin(server)
    for n in range(4):
        await knock(server)
        await admin.get("audit")
        await admin.patch("companies/acme", {"name": f"Acme {n}"})
    whole = (await admin.get("audit?limit=500"))["events"]
    page = await admin.get("audit?limit=3")
    paged = page["events"]
    while page["next"]:
        await admin.patch("companies/acme", {"name": page["next"]})
        page = await admin.get(f"audit?limit=3&cursor={page['next']}")
        paged += page["events"]
    assert paged == whole
    assert [event["stream"] for event in whole[:4]] == ["catalog", "refusals"] * 2


async def test_refusals_say_who_and_why_and_quote_nothing_from_the_request(serve):
    server = await serve(offering(), tokens=TOKENS)
    await asyncio.gather(knock(server), knock(server), knock(server, "made-up-name"))
    await Admin(server, "user-token").send("GET", "apps")
    events = (await Admin(server).get("audit?source=refusals"))["events"]
    assert counts(events) == {
        ("partner", "INVALID_CREDENTIALS", "acme-server"): 2,
        ("partner", "INVALID_CREDENTIALS", None): 1,
        ("admin", "forbidden", server.service.tokens.by_token("user-token").name): 1,
    }
    assert events[0]["refusals"][0]["addresses"] == ["127.0.0.1"]
    assert "made-up-name" not in str(events)


async def test_a_flood_is_counted_whole_in_a_few_small_events(serve, monkeypatch):
    monkeypatch.setattr(refusals, "GATHER_SECONDS", 0)
    server = await serve(offering(), tokens=TOKENS)
    await knock(server)
    await until(lambda: server.engine.store.last("refusals"))
    for _ in range(200):
        await knock(server)
    for n in range(1000):
        server.runtime.refusals.note(None, "partner", "INVALID_CREDENTIALS", f"app-{n}")
    await server.stop()
    events = await server.events("refusals")
    assert len(events) <= refusals.BURST_EVENTS + 1
    assert max(len(event.payload["refusals"]) for event in events) == refusals.NAMED_GROUPS + 1
    assert sum(event.envelope["count"] for event in events) == 1201
