"""People have tokens of their own, and are on the record by name."""

import aiohttp
import pytest

from agentlog.catalog.problems import Invalid
from agentlog.log.event import SECOND, now
from tests.audit.support import files_holding
from tests.people.support import PEOPLE, bearer, sign_in, status_of
from tests.support.admin import TOKENS, Admin
from tests.support.partner import Partner
from tests.support.servers import offering


async def test_a_person_from_the_config_acts_by_name_within_their_role(serve, monkeypatch):
    monkeypatch.setenv("LI_TOKEN", "the token of li\n")
    people = [{"name": "李 Na", "role": "Admin", "token_env": "LI_TOKEN"}, *PEOPLE]
    server = await serve(offering(people=people), tokens=TOKENS)
    await Admin(server, "the token of li").patch("companies/acme", {"name": "Acme"})
    (change,) = (await Admin(server).get("audit?source=changes&limit=1"))["events"]
    assert change["actor"] == "person:李 Na"
    assert (await Admin(server, "olga-own-token").send("PATCH", "people/olga", {"role": "admin"}))[0] == 403
    async with server.http.post(f"{server.url}/run", json={"type": "run", "prompt": "hi"}, headers=bearer("uma")):
        assert [run.owner for run in await server.runs()] == ["person:uma"]
    assert "own-token" not in str(await Admin(server).get("people"))
    assert not files_holding(server.location.data_dir, "the token of li")
    assert not await server.runtime.store.query("SELECT name FROM secrets")


async def test_a_token_is_shown_once_and_revoking_it_ends_sign_ins_for_good(serve):
    server = await serve(offering(), tokens=TOKENS)
    admin = Admin(server)
    token = (await admin.post("people", {"name": "eve@example.com", "role": "operator"}))["token"]
    assert "token" not in await admin.get("people/eve@example.com")
    assert (await admin.send("POST", "people", {"name": "eve@example.com", "role": "user"}))[0] == 409
    assert (await admin.send("PATCH", "people/eve@example.com", {"name": "bob"}))[0] == 400
    header, cookie = {"Authorization": f"Bearer {token}"}, await sign_in(server, token)

    async def statuses():
        return await status_of(server, "/runs", header), await status_of(server, "/console/audit", cookie)

    assert await statuses() == (200, 200)
    await admin.patch("people/eve@example.com", {"enabled": False})
    assert await statuses() == (401, 303)
    await admin.patch("people/eve@example.com", {"enabled": True})
    assert await statuses() == (200, 303)
    cookie = await sign_in(server, token)
    renewed = (await admin.post("people/eve@example.com/reset-token"))["token"]
    assert await statuses() == (401, 303)
    await Admin(server, renewed).get("people")


async def test_revoking_a_person_cuts_their_stream_and_outlasts_a_restart(serve, model):
    server = await serve(offering(model.agent(), people=PEOPLE), tokens=TOKENS)
    release, headers = model.hold(), bearer("uma") | {"Accept": "text/event-stream"}
    async with server.http.post(f"{server.url}/run", json={"type": "run", "prompt": "hi"}, headers=headers) as stream:
        await Admin(server).patch("people/uma", {"enabled": False})
        with pytest.raises(aiohttp.ClientPayloadError):
            await stream.read()
    release.set()
    await server.restart()
    assert await status_of(server, "/health", bearer("uma")) == 401


async def test_a_token_stands_for_one_person_and_people_end_open_mode(serve, monkeypatch):
    monkeypatch.setenv("SHARED", "shared-token")
    twins = [{"name": name, "role": "admin", "token_env": "SHARED"} for name in "ab"]
    with pytest.raises(Invalid, match="has the same token"):
        await serve({"people": twins})
    server = await serve({"people": twins[:1]})
    assert await status_of(server, "/health", {}) == 401


async def test_an_old_secret_lives_for_its_overlap_and_no_longer(serve, monkeypatch):
    server = await serve(offering(), tokens=TOKENS)
    admin, old = Admin(server), await server.partner()

    async def works(secret):
        partner = Partner(server.http, server.url, secret=secret)
        async with partner.post(partner.message("ping")) as response:
            return response.status != 401

    assert (await admin.send("POST", "apps/acme-server/reset-secret", {"overlap_seconds": -1}))[0] == 400
    second = (await admin.post("apps/acme-server/reset-secret", {"overlap_seconds": 600}))["secret"]
    await server.restart()
    assert (await old.call("echo"))["status"] == "COMPLETED"
    assert await works(second)
    with monkeypatch.context() as later:
        later.setattr("agentlog.catalog.catalog.now", lambda: now() + 601 * SECOND)
        assert (await works("acme-server-secret"), await works(second)) == (False, True)
    third = (await admin.post("apps/acme-server/reset-secret"))["secret"]
    assert [await works(secret) for secret in ("acme-server-secret", second, third)] == [False, False, True]
