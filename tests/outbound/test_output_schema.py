"""An agent with an `output_schema` answers with a value that fits it, or not at all."""

import jsonschema
import orjson
import pytest

from agentlog.catalog.config import load_config, parse_config
from agentlog.catalog.problems import Invalid
from tests.audit.support import WITH_TOKENS, cli
from tests.hubs.support import desk, rebuilt_requests
from tests.support.partner import stock_client, tool
from tests.support.providers import AGENTS, PROTOCOLS
from tests.support.servers import offering
from tests.support.streams import Says
from tests.team.support import Api

SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {
        "total": {"type": "number", "minimum": 0},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
    },
    "required": ["total", "lines"],
    "$defs": {"line": {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}},
}
VALUE = {"total": 7, "lines": [{"sku": "a"}]}
RIGHT, WRONG = orjson.dumps(VALUE).decode(), '{"total": -1, "lines": []}'


@pytest.mark.parametrize("provider", AGENTS)
async def test_a_wrong_answer_is_put_back_and_the_right_one_is_parsed(serve, providers, provider):
    server = await serve(offering(providers.agent(provider, output_schema=SCHEMA, cache=True)))
    providers.script += [Says("Seven.", reasoning="Hm."), Says(WRONG), Says(f"```json\n{RIGHT}\n```"), Says(RIGHT)]
    async with stock_client(server.url) as client:
        (listed,) = (await client.list_tools()).tools
        results = [await client.call_tool(tool("bot"), {"requestId": n, "message": "Sum up."}) for n in "abc"]
    assert [result.structured_content["output"] for result in results] == [VALUE] * 3
    assert len(providers.requests) == 4  # only an answer that fits is cached
    assert providers.requests[0].keys() & {"response_format", "text", "output_config"}
    assert "-1 is less than the minimum" in str(providers.requests[2])
    with pytest.raises(jsonschema.ValidationError, match="'sku' is a required"):
        jsonschema.validate({"status": "COMPLETED", "output": {"total": 1, "lines": [{}]}}, listed.output_schema)
    run_id = results[0].structured_content["runId"]
    assert list((await rebuilt_requests(server, run_id)).values()) == providers.requests[:3]
    assert (await cli(server, "replay", run_id)).status == 0


@pytest.mark.parametrize("provider", PROTOCOLS)
async def test_it_is_put_back_twice_at_most_in_a_whole_tool_loop(serve, providers, hub, provider):
    backends = [providers.agent(provider)]
    agent = {"name": "bot", "kind": "fallback", "backends": backends, "skills": ["desk"], "output_schema": SCHEMA}
    partner = await (await serve(desk(providers, hub.url, agent))).partner()
    for last in (RIGHT, WRONG):
        providers.script += [
            Says(WRONG, reasoning="Hm."),
            Says("", [("look", {"order": "7"})]),
            Says(WRONG),
            Says(last),
        ]
    assert (await partner.call("bot"))["output"] == VALUE
    failed = await partner.call("bot")
    assert (failed["errorCode"], len(providers.requests), "output" in failed) == ("EXECUTION_FAILED", 8, False)


async def test_any_kind_of_agent_is_checked_and_the_team_api_has_the_output(serve):
    api = Api(await serve(offering({"name": "bot", "output_schema": SCHEMA}), **WITH_TOKENS), "admin-token")
    assert (await api.run(RIGHT))["output"] == VALUE
    failed = (await api.attempt(WRONG)).body
    assert "does not fit output_schema" in failed["detail"]
    assert len((await api.get(f"/runs/{failed['run_id']}"))["span_list"]) == 1


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array"},
        {"type": "object"},
        {"type": "object", "properties": {"a": {"type": "string"}, "b": {"oneOf": [{"type": "null"}]}}},
        {"type": "object", "properties": {"a": {"type": "string"}, "next": {"$ref": "#"}}},
        {"type": "object", "properties": {"a": {"type": "string", "maxLength": 3}}},
    ],
)
async def test_a_schema_that_a_provider_cannot_enforce_still_gets_an_answer(serve, providers, schema):
    partner = await (await serve(offering(*(providers.agent(p, p, output_schema=schema) for p in PROTOCOLS)))).partner()
    providers.default = Says("[]" if schema["type"] == "array" else "{}")
    for provider in PROTOCOLS:
        assert (await partner.call(provider))["output"] in ([], {})


@pytest.mark.parametrize(
    "schema", [{}, "no", {"type": "thing"}, {"$ref": "https://example.com/a"}, {"$ref": "#/a"}, {"title": "a" * 40_000}]
)
def test_a_schema_that_cannot_be_applied_is_refused(schema):
    with pytest.raises(Invalid, match="output_schema"):
        parse_config({"agents": [{"name": "bot", "output_schema": schema}]})


def test_a_schema_in_yaml_keeps_its_types(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("agents: [{name: a, output_schema: {minimum: 0, const: null, uniqueItems: false, enum: ['1']}}]")
    assert load_config(file).agents[0].output_schema == {
        "minimum": 0,
        "const": None,
        "uniqueItems": False,
        "enum": ["1"],
    }
