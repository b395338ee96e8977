"""/livez, /metrics and /openapi.json."""

import jsonschema
import orjson
import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from agentlog.catalog.entries import KINDS
from tests.support.admin import TOKENS, Admin
from tests.support.servers import offering

READER = {"Authorization": "Bearer readonly-token"}


async def scrape(server):
    async with server.http.get(f"{server.url}/metrics", headers=READER) as response:
        families = text_string_to_metric_families(await response.text())
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


async def document_of(server):
    async with server.http.get(f"{server.url}/openapi.json", headers=READER) as response:
        return await response.json()


async def test_only_livez_answers_without_a_token_and_it_tells_nothing(serve, http):
    server = await serve(tokens=TOKENS)
    async with http.get(f"{server.url}/livez") as response:
        assert (response.status, await response.json()) == (200, {"status": "ok"})
    for path in ("metrics", "openapi.json"):
        async with http.get(f"{server.url}/{path}") as response:
            assert response.status == 401
    assert (await scrape(server))["agentlog_refusals_total", "team", "unauthorized"] == 2


async def test_metrics_count_runs_by_app_and_agent_and_outlive_a_restart(serve, model):
    name = '订单 "desk"'
    server = await serve(offering(model.agent(name, price={"input": 1e5, "output": 2e5})), tokens=TOKENS)
    partner = await server.partner()
    model.script += ["fine", web.Response(status=400)]
    await partner.call(name)
    await partner.call(name)
    assert (await scrape(server))["agentlog_run_duration_seconds_bucket", "+Inf"] == 2
    await server.restart()
    samples = await scrape(server)
    counted = [samples[f"agentlog_{what}_total", name, "acme-server"] for what in ("runs", "run_errors", "tokens")]
    assert counted == [2, 1, 15]
    assert samples["agentlog_cost_total", name, "acme-server"] == pytest.approx(2)
    assert samples["agentlog_agent_errors_total", name] == 1
    assert samples["agentlog_runs_running", "acme-server"] == 0


async def test_the_document_has_every_route_but_the_consoles(serve):
    server = await serve(tokens=TOKENS)
    document = await document_of(server)
    operations = [operation for path in document["paths"].values() for operation in path.values()]
    assert len({operation["operationId"] for operation in operations}) == len(
        [route for route in server.server.routes if route.auth != "console" and route.method != "*"]
    )
    assert document["paths"]["/livez"]["get"]["security"] == []
    for schema in document["components"]["schemas"].values():
        jsonschema.Draft202012Validator.check_schema(schema)


@pytest.mark.parametrize(
    ("method", "path", "body", "valid"),
    [
        ("post", "agents", {"name": "a"}, True),
        ("post", "agents", {"name": "a", "kind": "openai", "temperature": 1}, True),
        ("post", "agents", {"name": "a", "kind": "openai", "temperature": 3}, False),
        ("post", "agents", {"name": "a", "kind": "openai", "api_key_env": "HOME"}, False),
        ("post", "agents", {"name": "a", "kind": "cli", "command": "true"}, False),
        ("post", "hubs", {"id": "h", "url": "https://hub.example", "trusted": True}, False),
        ("post", "apps", {"id": "shop"}, False),
        ("patch", "apps/{id}", {"limits": {"concurrent_runs": None}, "name": None}, True),
        ("patch", "apps/{id}", {"limit": {}}, False),
    ],
)
async def test_the_document_and_the_server_agree_on_a_body(serve, method, path, body, valid):
    server = await serve(offering(), tokens=TOKENS)
    document = await document_of(server)
    schema = document["paths"][f"/admin/v1/{path}"][method]["requestBody"]["content"]["application/json"]["schema"]
    assert jsonschema.Draft202012Validator(schema | {"components": document["components"]}).is_valid(body) == valid
    status, _ = await Admin(server).send(method, path.format(id="acme-server"), body)
    assert (status < 300) == valid


async def test_the_admin_apis_answers_are_as_the_document_describes_them(serve, model):
    spare = {"name": "spare", "kind": "fallback", "backends": [model.agent(api_key="literal")]}
    agents = [spare, {"name": "shell", "kind": "cli", "command": "true"}]
    teams, hubs = [{"name": "all", "agents": ["spare"]}], [{"id": "pos", "url": model.url}]
    server = await serve(offering(*agents, teams=teams, hubs=hubs), tokens=TOKENS)
    document = await document_of(server)
    for method, path, entry_id, body in [
        *(("get", kind, None, None) for kind in (*KINDS, "audit")),
        ("post", "apps", None, {"id": "shop", "company": "acme"}),
        ("post", "apps/{id}/reset-secret", "shop", None),
        ("post", "skills/{id}/publish", "basic", None),
        ("patch", "agents/{id}", "spare", {"role": "helper"}),
    ]:
        status, answer = await Admin(server).send(method, path.format(id=entry_id), body)
        described = document["paths"][f"/admin/v1/{path}"][method]["responses"][str(status)]
        schema = described["content"]["application/json"]["schema"] | {"components": document["components"]}
        validator = jsonschema.Draft202012Validator(schema)
        validator.validate(answer)
        assert not validator.is_valid({"error": "no"})


async def test_the_servers_log_is_json_that_names_the_run(spawn, model):
    server = await spawn(offering(model.agent()))
    model.script.append(web.Response(status=400))
    run_id = (await (await server.partner()).call("bot"))["runId"]
    lines = [orjson.loads(line) for line in server.log_file.read_text().splitlines() if run_id in line]
    assert [(line["level"], line["run_id"]) for line in lines] == [("warning", run_id)]
