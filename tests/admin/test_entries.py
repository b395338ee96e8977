"""The admin API's six collections."""

import asyncio
import dataclasses
import re

import pytest

from agentlog.catalog.entries import KINDS
from tests.support.admin import TOKENS, Admin
from tests.support.partner import Partner
from tests.support.programs import need
from tests.support.servers import ROOT, offering


@pytest.fixture
async def server(serve):
    return await serve(offering(), tokens=TOKENS)


@pytest.fixture
def admin(server):
    return Admin(server)


async def status_of_a_ping(partner):
    async with partner.post(partner.message("ping")) as response:
        return response.status


async def test_an_empty_install_serves_a_partner_after_four_requests(serve):
    server = await serve(tokens=TOKENS)
    admin = Admin(server)
    await admin.post("skills", {"id": "plain", "published": True})
    await admin.post("agents", {"name": "订单", "kind": "echo", "skills": ["plain"]})
    await admin.post("companies", {"id": "acme", "agents": ["订单"]})
    status, app = await admin.send("POST", "apps", {"id": "shop", "company": "acme"})
    assert status == 201
    await server.restart()
    partner = await server.partner("shop", secret=app["secret"])
    assert (await partner.call("订单", "你好"))["answer"] == "订单 echo: 你好"


async def test_a_secret_is_shown_once_and_its_digest_never(server, admin):
    secret = (await admin.post("apps", {"id": "shop", "company": "acme"}))["secret"]
    backend = {"kind": "openai", "api_key": "inner-key"}
    await admin.post("agents", {"name": "spare", "kind": "fallback", "backends": [backend]})
    catalog = server.engine.catalog
    seen = str([await admin.get(path) for path in (*KINDS, "apps/shop", "agents/spare", "audit?limit=500")])
    for hidden in (secret, catalog.apps["shop"].secret, "inner-key", catalog.named["spare"].backends[0].api_key):
        assert hidden not in seen
    assert "trusted" not in seen
    assert (await admin.get("apps/shop"))["stored_secrets"] == ["secret"]


async def test_a_reset_ends_the_old_secret_and_its_sessions_even_after_a_restart(server, admin):
    old = await server.partner()
    secret = (await admin.post("apps/acme-server/reset-secret"))["secret"]
    await server.restart()
    assert await status_of_a_ping(old) == 401
    new = Partner(server.http, server.url, secret=secret)
    new.headers["Mcp-Session-Id"] = old.headers["Mcp-Session-Id"]
    assert await status_of_a_ping(new) == 404
    assert await status_of_a_ping(await new.initialize()) == 200


@pytest.mark.parametrize(
    ("path", "change"),
    [("companies/acme", {"agents": []}), ("agents/echo", {"enabled": False}), ("skills/basic", {"published": False})],
)
async def test_a_change_takes_effect_on_the_next_request(server, admin, path, change):
    partner = await server.partner()
    assert len(await partner.tools()) == 1
    await admin.patch(path, change)
    assert await partner.tools() == []


async def test_what_was_read_can_be_sent_back_and_changes_nothing(serve, model, monkeypatch):
    monkeypatch.setenv("BOT_KEY", "from-the-environment")
    agents = [
        model.agent(api_key_env="BOT_KEY"),
        {"name": "spare", "kind": "fallback", "backends": [model.agent(api_key="literal")]},
        {"name": "shell", "kind": "cli", "command": "true"},
    ]
    hubs = [{"id": "pos", "url": model.url, "auth": "bearer", "token": "hub-token"}]
    teams, people = [{"name": "all", "agents": ["bot"]}], [{"name": "ada", "role": "user", "token": "her-token"}]
    server = await serve(offering(*agents, hubs=hubs, teams=teams, people=people), tokens=TOKENS)
    admin, before = Admin(server), server.engine.catalog.seq
    for kind in KINDS:
        entries = (await admin.get(kind))[kind]
        assert entries
        for entry in entries:
            assert await admin.patch(f"{kind}/{entry['id']}", entry) == entry
    assert server.engine.catalog.seq == before


async def test_a_new_kind_keeps_the_common_fields_and_those_sent_with_it(admin, model):
    await admin.post("agents", model.agent(description="kept", temperature=1))
    agent = await admin.patch("agents/bot", {"kind": "deepseek", "base_url": model.url})
    assert (agent["description"], agent["base_url"], agent["temperature"]) == ("kept", model.url, None)


async def test_limits_change_one_by_one_and_null_restores_a_default(admin):
    await admin.patch("apps/acme-server", {"limits": {"runs_per_day": 5, "requests_per_minute": 60}})
    limits = (await admin.patch("apps/acme-server", {"limits": {"requests_per_minute": None}}))["limits"]
    assert (limits["runs_per_day"], limits["requests_per_minute"]) == (5, None)


async def test_publishing_makes_the_next_version_and_editing_does_not(server, admin):
    assert (await admin.patch("skills/basic", {"instructions": "Be kind."}))["version"] == 1
    assert server.engine.catalog.published["basic"].instructions == ""
    assert (await admin.post("skills/basic/publish"))["version"] == 2
    assert server.engine.catalog.published["basic"].instructions == "Be kind."


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "place"),
    [
        ("POST", "companies", {"id": "acme"}, 409, ["id"]),
        ("POST", "agents", {"name": "echo", "id": "another"}, 409, ["name"]),
        ("POST", "teams", {"name": "echo", "agents": ["echo"]}, 409, ["name"]),
        ("POST", "apps", {"id": "shop", "company": "acne"}, 400, ["company"]),
        ("POST", "apps", {"id": "shop", "company": "acme", "secret": 5}, 400, ["secret"]),
        ("POST", "agents", {"name": "x", "icon_url": "javascript:alert(1)"}, 400, ["icon_url"]),
        ("POST", "agents", [], 400, []),
        ("POST", "teams", {"name": "t", "agents": ["echo"], "strategy": "debate"}, 400, ["strategy"]),
        ("PATCH", "apps/acme-server", {"company": "rival"}, 400, ["company"]),
        ("PATCH", "apps/acme-server", {"limits": {"runs_per_day": -1}}, 400, ["limits", "runs_per_day"]),
        ("PATCH", "agents/echo", {"name": "a/b"}, 400, ["name"]),
        ("PATCH", "agents/echo", {"id": "other"}, 400, ["id"]),
        ("PATCH", "agents/echo", {"enabled": 1}, 400, ["enabled"]),
        ("POST", "agents", {"name": "x", "delay": "1"}, 400, ["delay"]),
        ("PATCH", "apps/acme-server", {"limits": {"runs_a_day": None}}, 400, ["limits", "runs_a_day"]),
        ("PATCH", "agents/echo", {"id": None}, 400, ["id"]),
        ("PATCH", "agents/echo", {"descripton": "x"}, 400, ["descripton"]),
        ("PATCH", "companies/acme", {"agents": ["echo", "nobody"]}, 400, ["agents", 1]),
        ("GET", "audit?limit=0", None, 400, ["limit"]),
        ("GET", "audit?cursor=junk", None, 400, ["cursor"]),
    ],
)
async def test_a_mistake_is_named_and_changes_nothing(server, admin, method, path, body, status, place):
    before = server.engine.catalog.seq
    answered, error = await admin.send(method, path, body)
    assert (answered, error["problems"][0]["path"]) == (status, place)
    assert server.engine.catalog.seq == before


@pytest.mark.parametrize("request_line", ["GET teams/echo", "POST apps/x/reset-secret", "POST skills/x/publish"])
async def test_an_unknown_entry_is_not_found(admin, request_line):
    assert await admin.send(*request_line.split()) == (404, {"error": "not found"})


async def test_an_operator_reads_and_only_an_admin_changes(server):
    operator, user = Admin(server, "operator-token"), Admin(server, "user-token")
    assert (await operator.get("companies/acme"))["agents"] == ["echo"]
    assert await operator.send("PATCH", "companies/acme", {}) == (403, {"error": "forbidden", "required_role": "admin"})
    assert (await user.send("GET", "agents"))[0] == 403


async def test_open_mode_does_not_open_it(serve):
    server = await serve()
    assert (await Admin(server, "guess").send("GET", "apps"))[0] == 401
    token = (server.location.data_dir / "admin.token").read_text().strip()
    assert await Admin(server, token).get("apps") == {"apps": []}


async def test_the_example_on_its_page_works(serve, location, tmp_path):
    need("curl")
    server = await serve(location=dataclasses.replace(location, data_dir=tmp_path / "agentlog-data"))
    script = (ROOT / "docs/admin.md").read_text().partition("```sh")[2].partition("```")[0]
    script = script.replace("http://127.0.0.1:8000", server.url)
    shell = await asyncio.create_subprocess_shell(script, cwd=tmp_path, stdout=asyncio.subprocess.PIPE)
    secret = re.search(r'"secret":"(.*?)"', (await shell.communicate())[0].decode())[1]
    assert (await (await server.partner(secret=secret)).call("greeter", "world"))["answer"] == "Hello, world"
