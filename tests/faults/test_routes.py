"""Every route against every kind of caller. A route with no rule here fails."""

import asyncio
import re
import sys

import pytest

from agentlog.web.tokens import Role
from tests.clients.stateless import Stateless
from tests.support.admin import TOKENS
from tests.support.partner import basic, next_frame
from tests.support.servers import environment, offering

KIND = "(hubs|skills|agents|teams|companies|apps)"
# Who may pass: anyone, an app, or a role and those above it.
RULES = {
    "anyone": [
        "GET /",
        "GET /(livez|readyz)",
        "(GET|POST) /openapi/v1/mcp/authorization/start",
        "GET /openapi/v1/mcp/authorization/callback/:",
        "(GET|POST) /console/sign-in",
        "GET /console/static/:",
    ],
    "app": ["(POST|GET|DELETE) /openapi/v[12]/agents/mcp", "GET /v1/models(/:)?", "POST /v1/chat/completions"],
    "readonly": [
        "GET /(health|agents|status|metrics|openapi.json)",
        "GET /admin/v1/checkpoints/:",
        "GET /console(/|/:)?",
        "POST /console/sign-out",
        "GET /console/overview/(apps|agents)",
    ],
    "user": [
        "POST /run",
        "GET /runs/:/(events|result)",
        "POST /runs/:/cancel",
        "(GET|POST) /console/playground",
        "GET /console/runs/:/(stream|replies)",
        "POST /console/runs/:/cancel",
    ],
    "operator": [
        "GET /(runs|runs/:|history|sessions)",
        "POST /sessions/cleanup",
        "GET /console/(runs/:/compare|overview/usage.csv)",
        "GET /admin/v1/(agents|teams|skills)/:/versions(/:/diff/:)?",
        "GET /console/(agents|teams|skills)/:/versions",
        "GET /admin/v1/(usage|export|holds)",
        "DELETE /sessions/:",
        f"GET /(admin/v1|console)/(audit|runs/:/export|{KIND}|{KIND}/:)",
        "GET /admin/v1/(people(/:)?|approvals(/:)?|unknown-outcomes)",
        "POST /admin/v1/(approvals|unknown-outcomes)/:",
        "GET /console/(inbox|people|holds)",
        "(GET|POST) /console/inbox/(approvals|outcomes)/:",
        "GET /console/(runs|runs/:|runs/:/(step|conversation|events|proof|replay)|hubs/:/tools)",
    ],
    "admin": [
        "POST /register",
        "(GET|POST) /console/runs/:/fork",
        "POST /admin/v1/(agents|teams|skills)/:/versions/:/restore",
        "POST /admin/v1/holds(/release)?",
        f"POST /admin/v1/({KIND}|runs/:/forks|erasures|erasures/preview|rebuild)",
        f"PATCH /admin/v1/{KIND}/:",
        "POST /admin/v1/people(/:/reset-token)?",
        "PATCH /admin/v1/people/:",
        "POST /console/(people(/change|/archive|/reset-token)?|holds)",
        "(GET|POST) /console/erasure",
        f"POST /admin/v1/(({KIND}|people)/:/(un)?archive|skills/:/accept-drift)",
        "POST /(admin/v1|console)/apps/:/reset-secret",
        "POST /admin/v1/skills/:/publish",
        f"POST /console/({KIND}/:/(un)?archive|(agents|teams|skills)/:/restore|skills/:/accept-drift)",
        f"(GET|POST) /console/new/{KIND}",
        f"POST /console/({KIND}/:|{KIND}/:/switch|apps/:/(assign|revoke))",
    ],
}
PARAMETER = re.compile(r"{[^}]*}")


def rule_for(route):
    line = f"{route.method} {PARAMETER.sub(':', route.path)}"
    rules = [who for who, patterns in RULES.items() if any(re.fullmatch(pattern, line) for pattern in patterns)]
    assert len(rules) == 1, f"{line} needs exactly one rule"
    return rules[0]


async def credentials(server, token):
    """All that the holder of a token can present: the header, a console cookie, and the form's CSRF value."""
    sign_in = server.http.post(f"{server.url}/console/sign-in", data={"token": token}, allow_redirects=False)
    async with sign_in as response:
        headers = {"Authorization": f"Bearer {token}", "Cookie": response.headers.get("Set-Cookie", "").split(";")[0]}
    async with server.http.get(f"{server.url}/console", headers=headers) as response:
        csrf = re.search(r'name="csrf" value="(\w+)"', await response.text())
    return headers, {"csrf": csrf[1] if csrf else "", "token": "admin-token"}


async def send(server, route, entry_id, headers, form):
    event = {"type": route.path.strip("/")} if route.path in ("/run", "/register") else {}
    body = {} if route.method == "GET" else {"data": form} if route.auth == "console" else {"json": event}
    url = server.url + PARAMETER.sub(entry_id, route.path)
    async with server.http.request(route.method, url, headers=headers, allow_redirects=False, **body) as response:
        sent_to_sign_in = response.headers.get("Location", "").startswith("/console/sign-in?")
        return 401 if sent_to_sign_in else response.status, await response.text()


@pytest.mark.parametrize("caller", ["nobody", "wrong", "app", *Role.__members__])
async def test_each_route_admits_exactly_those_that_its_rule_names(serve, caller):
    server = await serve(offering(), tokens=TOKENS)
    headers, form = await credentials(server, f"{caller}-token")
    if caller in ("nobody", "app"):
        headers = {"Authorization": basic("acme-server", "acme-server-secret")} if caller == "app" else {}
    for route in sorted(server.server.routes, key=lambda route: route.path.endswith("sign-out")):
        rule = rule_for(route)
        if rule in Role.__members__ and caller in Role.__members__:
            refusal = 403 if Role[caller] < Role[rule] else None
        else:
            refusal = None if rule in ("anyone", caller) else 401
        status, _ = await send(server, route, "nothing", headers, form)
        assert status < 500, (route.method, route.path)
        assert (status if status in (401, 403) else None) == refusal, (route.method, route.path)


async def test_no_route_shows_or_touches_a_run_for_another_user_or_a_lesser_role(serve, model):
    server = await serve(offering(model.agent()), tokens=(*TOKENS, (Role.user, "other-token")))
    release, mine = model.hold("hush"), {"Authorization": "Bearer user-token", "Prefer": "respond-async"}
    async with server.http.post(f"{server.url}/run", json={"type": "run", "prompt": "hush"}, headers=mine) as response:
        run_id = (await response.json())["run_id"]
    for token in ("other-token", "readonly-token"):
        headers, form = await credentials(server, token)
        for route in sorted(server.server.routes, key=lambda route: route.path.endswith("sign-out")):
            status, text = await send(server, route, run_id, headers, form)
            assert "hush" not in text, route.path
            assert status >= 400 or "{id}" not in route.path, route.path
    release.set()
    async with server.http.get(f"{server.url}/runs/{run_id}/events", headers=mine) as response:
        assert '"status":"completed"' in await response.text()


async def test_nothing_of_one_app_works_for_another(serve, model):
    server = await serve(offering(model.agent()))
    acme, rival, release = await server.partner(), await server.partner("rival-server"), model.hold()
    async with acme.start("bot", "hush", "r1", rpc_id=1) as response:
        cursor = (await next_frame(response)).id
    task = await Stateless(server, tasks=True).task("bot", "hush", "r1")
    (run,) = await server.runs()
    async with rival.resume(cursor) as response:
        assert response.status == 400
    async with rival.request("DELETE", {"Mcp-Session-Id": acme.headers["Mcp-Session-Id"]}) as response:
        assert response.status == 404
    await rival.cancel(1)
    for method in ("tasks/get", "tasks/cancel"):
        assert "error" in (await Stateless(server, "rival-server", tasks=True).ask(method, taskId=task["taskId"]))[1]
    assert (await rival.call("bot", conversationId=run.conversation))["errorCode"] == "CONVERSATION_NOT_FOUND"
    release.set()
    assert (await acme.call("bot", "hush", "r1"))["answer"] == "Hello"
    assert (await rival.call("bot", "other", "r1"))["answer"] == "re: other"


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_schemathesis_finds_no_server_error(serve, tmp_path, monkeypatch):
    async def nowhere(self, host, port=0, family=0):
        raise OSError("no name resolves in this test")

    # What it makes up includes addresses, and none may be contacted.
    monkeypatch.setattr("aiohttp.ThreadedResolver.resolve", nowhere)
    monkeypatch.setattr("agentlog.outbound.guard.is_public", lambda address: False)
    server = await serve(offering(), tokens=TOKENS)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--seed", "1"]
    command += ["-H", "Authorization: Bearer admin-token", "--checks", "not_a_server_error", "--max-examples", "15"]
    command += ["--phases", "examples,fuzzing", "--request-timeout", "30", "--suppress-health-check", "all"]
    process = await asyncio.create_subprocess_exec(
        *command, cwd=tmp_path, env=environment(), stdout=asyncio.subprocess.PIPE
    )
    output = (await process.communicate())[0].decode()
    assert process.returncode == 0, output
    assert int(re.search(r"(\d+) generated", output)[1]) > 300
