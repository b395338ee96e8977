"""Signing in and out, roles, and forms from elsewhere."""

import re

import pytest

from agentlog.web.console import sign_in
from agentlog.web.tokens import Role
from tests.console.support import Visitor
from tests.support.admin import TOKENS, Admin
from tests.support.servers import offering


@pytest.fixture
async def server(serve):
    return await serve(offering(), tokens=TOKENS)


async def test_the_cookie_is_closed_to_scripts_and_other_sites_and_holds_no_token(server):
    answer = await Visitor(server).post("/sign-in", {"token": "admin-token"}, {"Origin": "https://proxy.example"})
    cookie, *attributes = answer.headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Lax", "Path=/console", "Secure"} <= set(attributes)
    assert "admin-token" not in cookie
    assert "unsafe" not in answer.headers["Content-Security-Policy"]
    assert answer.headers["Content-Security-Policy"].startswith("default-src 'none'")


async def test_a_wrong_token_is_refused_on_the_record(server):
    answer = await Visitor(server).post("/sign-in", {"token": "猜"})
    assert (answer.status, answer.headers.get("Set-Cookie")) == (401, None)
    (event,) = (await Admin(server).get("audit?source=refusals"))["events"]
    assert event["refusals"][0]["door"] == "console"


async def test_open_mode_does_not_open_it(serve):
    answer = await Visitor(await serve()).get("/apps")
    assert (answer.status, answer.headers["Location"]) == (303, "/console/sign-in?next=/console/apps")


@pytest.mark.parametrize(
    "onward", ["//other.example", "https://other.example/console/", "/console/..//x", "/console/\n"]
)
async def test_signing_in_leads_nowhere_but_into_the_console(server, onward):
    answer = await Visitor(server).post("/sign-in", {"token": "admin-token", "next": onward})
    assert answer.headers["Location"] == "/console"


async def test_a_sign_in_outlives_a_restart_but_not_its_token_or_its_role(serve, server):
    visitor = await Visitor(server).sign_in()
    for tokens, status in ((TOKENS, 200), (((Role.user, "admin-token"),), 403), (TOKENS[:3], 303)):
        await visitor.server.stop()
        visitor.server = await serve(tokens=tokens)
        assert (await visitor.get("/apps")).status == status


async def test_a_cookie_is_of_no_use_once_altered_signed_out_or_old(server, monkeypatch):
    visitor = await Visitor(server).sign_in()
    cookie = visitor.cookie
    for visitor.cookie in (cookie.replace("=", "=9"), cookie[:-1], "agentlog=."):
        assert (await visitor.get("")).status == 303
    visitor.cookie = cookie
    await visitor.post("/sign-out")
    await server.restart()
    assert (await visitor.get("")).status == 303
    monkeypatch.setattr(sign_in, "SESSION_SECONDS", 0)
    visitor.cookie = (await visitor.post("/sign-in", {"token": "admin-token"})).headers["Set-Cookie"].partition(";")[0]
    assert (await visitor.get("")).status == 303


async def test_every_route_needs_its_role_and_every_form_its_csrf_token(server):
    visitors = {role: await Visitor(server).sign_in(token) for role, token in TOKENS}
    routes, before = [route for route in server.server.routes if route.auth == "console"], server.engine.catalog.seq
    assert {route.path for route in routes if not route.role} == {"/console/sign-in", "/console/static/{name}"}
    for route in (route for route in routes if route.role):
        path = re.sub(r"{.*}", "acme-server", route.path.removeprefix("/console"))
        send = getattr(Visitor, route.method.lower())
        assert (await send(Visitor(server), path)).status in (303, 401), route
        for role in (role for role in Role if role < route.role):
            assert (await send(visitors[role], path)).status == 403, route
        if route.method == "POST":
            admin = visitors[Role.admin]
            assert (await admin.post(path, {"csrf": visitors[Role.user].csrf})).status == 403, route
            assert (await admin.post(path, headers={"Sec-Fetch-Site": "same-site"})).status == 403, route
    assert server.engine.catalog.seq == before


async def test_an_operator_is_offered_nothing_that_only_an_admin_may_do(serve):
    config = offering()
    config["apps"][0]["callback_url"] = "http://127.0.0.1:1/notices"
    server = await serve(config, tokens=TOKENS)
    admin = await (await Visitor(server).sign_in()).get("/apps/acme-server")
    operator = await (await Visitor(server).sign_in("operator-token")).get("/apps/acme-server")
    for words in ("Reset secret", "Disable", "Save", "whsec_"):
        assert words in admin.text
        assert words not in operator.text


async def test_a_user_sees_and_stops_only_their_own_runs(server):
    theirs = (await (await server.partner()).call("echo"))["runId"]
    user = await Visitor(server).sign_in("user-token")
    own = (await user.post("/playground", {"agent": "echo", "message": "mine"})).headers["Location"]
    form = {"agent": "echo", "message": "an admin's words", "after": own[-32:]}
    assert (await (await Visitor(server).sign_in()).post("/playground", form)).status == 303
    text = (await user.get(own.removeprefix("/console"))).text
    assert "mine" in text
    assert "1 turn of other callers" in text
    assert (await user.post("/playground", form | {"after": theirs})).status == 404
    assert "an admin's words" not in text
    assert (await user.get(f"/playground?run={theirs}")).status == 404
    assert (await user.get(f"/runs/{theirs}/stream")).status == 404
    assert (await user.post(f"/runs/{theirs}/cancel")).status == 404


async def test_a_form_that_outlives_its_sign_in_leads_back_to_its_page(server):
    answer = await Visitor(server).post("/holds", headers={"Referer": f"{server.url}/console/holds?first=100"})
    assert (answer.status, answer.value("next")) == (401, "/console/holds?first=100")
