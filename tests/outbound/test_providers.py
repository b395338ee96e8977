"""What is sent, against stand-ins that refuse what the providers refuse."""

import itertools

import pytest
from aiohttp import web

from agentlog.catalog.agents import AGENT
from agentlog.catalog.config import load_config, parse_config
from agentlog.catalog.entries import Coordinator
from agentlog.catalog.problems import Invalid
from agentlog.catalog.setup import Setup, make_setup
from agentlog.messages import Message, ModelRequest
from agentlog.outbound import chat_completions
from tests.audit.support import cli
from tests.hubs.support import desk, rebuilt_requests, text
from tests.record.test_references import stored_bytes
from tests.support.providers import AGENTS, PROTOCOLS
from tests.support.servers import ROOT, offering
from tests.support.streams import Says

LOOK, REFUND = ("look", {"order": "7"}), ("refund", {"order": "7"})


async def converse(server, *messages):
    partner, turn, results = await server.partner(), {}, []
    for message in messages:
        results.append(await partner.call("bot", message, **turn))
        turn = {"conversationId": results[-1]["conversationId"]}
    return results


@pytest.mark.parametrize("provider", AGENTS)
async def test_a_conversation_with_tools_and_reasoning(serve, providers, hub, provider):
    agent = providers.agent(provider, skills=["desk"], system_prompt="Be brief.", max_tokens=500)
    server = await serve(desk(providers, hub.url, agent))
    reasoning = "" if provider in ("chat", "gemini") else "It needs a look."
    hub.script += [text(""), text("Paid."), text("voucher V-1")]
    providers.script += [
        Says("Let me look.", [LOOK, LOOK], reasoning, ids=["same", "same"]),
        Says("", [REFUND], reasoning),
        Says("Refunded.", reasoning=reasoning),
        Says("", [LOOK], reasoning),
        Says("It is V-1."),
    ]
    results = await converse(server, "Refund 7.", "Which voucher?")
    assert [result.get("answer") for result in results] == ["Refunded.", "It is V-1."], providers.refusals
    assert hub.calls == [LOOK, LOOK, REFUND, LOOK]
    assert "voucher V-1" in str(providers.requests[3])
    if reasoning:
        assert reasoning in str(providers.requests[1])
    rebuilt = [(await rebuilt_requests(server, result["runId"])).values() for result in results]
    assert [body for bodies in rebuilt for body in bodies if "model" in body] == providers.requests
    assert (await cli(server, "replay", results[1]["runId"])).status == 0


async def test_any_provider_takes_over_from_any_other_in_mid_loop_and_hands_back(serve, providers, hub):
    pairs = list(itertools.permutations(["chat", "responses", "anthropic", "deepseek", "gemini"], 2))
    agents = [
        {
            "name": f"{a}-{b}",
            "kind": "fallback",
            "skills": ["desk"],
            "backends": [providers.agent(p, retries=0) for p in (a, b)],
        }
        for a, b in pairs
    ]
    partner = await (await serve(desk(providers, hub.url, *agents))).partner()

    def calling(provider, call):
        reasoning = "" if provider in ("chat", "gemini") else f"Thought by {provider}."
        odd_id = provider in ("deepseek", "gemini") and [f"functions.{call[0]}:{len(providers.requests)}"]
        return Says("", [call], reasoning, ids=odd_id)

    for a, b in pairs:
        providers.script += [calling(a, LOOK), web.Response(status=500), calling(b, REFUND), Says("Done.")]
        assert (await partner.call(f"{a}-{b}")).get("answer") == "Done.", (a, b, providers.refusals)
        assert f"Thought by {a}" not in str(providers.requests[-2])
        assert f"Thought by {b}" not in str(providers.requests[-1])
    assert len(hub.called("refund")) == len(pairs)


@pytest.mark.parametrize("provider", [*PROTOCOLS, "deepseek"])
async def test_a_request_stays_small_on_the_record_and_holds_no_other_turns_words(serve, providers, hub, provider):
    policy, thought, found = "Follow the policy. " * 200, "Thinking at length. " * 200, "What was found. " * 200
    hub.tools["look"]["inputSchema"] = {"type": "object", "properties": {"order": {"description": "Its id. " * 300}}}
    schema = {"type": "string", "description": "The answer, as JSON text. " * 100}
    agent = providers.agent(provider, skills=["desk"], system_prompt=policy, output_schema=schema)
    server = await serve(desk(providers, hub.url, agent))
    hub.script.append(text(found))
    providers.script += [Says("", [("look", {"order": "quince"})], thought, piece=999), Says("", [LOOK])]
    providers.default = lambda body: Says(f'"Reply {len(providers.requests):02}"')
    runs = [result["runId"] for result in await converse(server, *(f"Turn {n:02}" for n in range(20)))]
    assert all(word in str(providers.requests[-1]) for word in ("quince", found, "Turn 03"))
    stored = await stored_bytes(server)
    for words, run in {"quince": 0, "What was": 0, "Thinking at": 0, "Turn 03": 3, "Reply 05": 2}.items():
        assert {stream for stream, payload in stored if words.encode() in payload} == {runs[run]}, words
    assert sum(payload.count(thought.encode()) + payload.count(found.encode()) for _, payload in stored) == 2
    requests = [
        [e.payload["request"] for e in await server.events(runs[n]) if e.type == "step.started"] for n in (0, 11, 19)
    ]
    assert max(len(str(request)) for each in requests for request in each) < 2500
    assert len(str(requests[1])) == len(str(requests[2]))


@pytest.mark.parametrize("provider", AGENTS)
async def test_max_tokens_holds(serve, providers, provider):
    providers.default = Says("word " * 20)
    (result,) = await converse(await serve(offering(providers.agent(provider, max_tokens=5))), "Go on.")
    assert len(result["partialAnswer"]) == (16 if provider == "responses" else 5)


@pytest.mark.parametrize("provider", PROTOCOLS)
async def test_alternatives_at_the_top_of_a_tools_schema_are_merged_and_still_checked(serve, providers, hub, provider):
    by_order = {"properties": {"order": {"type": "string"}}, "required": ["order"]}
    hub.tools["refund"]["inputSchema"] = {
        "type": "object",
        "$defs": {"by_phone": {"properties": {"phone": {"type": "string"}}, "required": ["phone"]}},
        "anyOf": [by_order, {"$ref": "#/$defs/by_phone"}],
    }
    providers.script += [Says("", [("refund", {}), REFUND])]
    await converse(await serve(desk(providers, hub.url, providers.agent(provider, skills=["desk"]))), "Refund 7.")
    assert hub.calls == [REFUND]
    assert "'properties': {'order': {'type': 'string'}, 'phone': {'type': 'string'}}" in str(providers.requests[0])
    assert "order; phone" in str(providers.requests[0])


@pytest.mark.parametrize("provider", PROTOCOLS)
async def test_nothing_blank_is_passed_on(serve, providers, provider):
    team = {"name": "bot", "agents": ["mute", "model"], "strategy": "sequential", "order": ["model", "mute"]}
    agents = {"name": "mute", "message_template": " "}, providers.agent(provider, "model", system_prompt=" ")
    results = await converse(await serve(offering(*agents, teams=[team])), "One.", "Two.")
    assert [result["answer"] for result in results] == [" ", " "] and len(providers.requests) == 2


@pytest.mark.parametrize("provider", PROTOCOLS)
async def test_cached_input_has_its_own_price(serve, providers, provider):
    server = await serve(offering(providers.agent(provider, price={"input": 3, "output": 10, "cached_input": 0.1})))
    providers.default = Says("Yes.", usage=(100_000, 100, 99_000))
    (result,) = await converse(server, "Hello")
    (step,) = (await cli(server, "trace", result["runId"], "--json")).json["steps"]
    assert (step["prompt_tokens"], step["cached_tokens"], step["cost"]) == (100_000, 99_000, pytest.approx(0.0139))


@pytest.mark.parametrize("provider", ["chat", "responses"])
async def test_the_default_model_takes_a_temperature_and_azure_its_header(serve, providers, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-openai")
    agent = providers.agent(provider, model=None, api_key=None, temperature=0, headers={"api-key": "for-azure"})
    (result,) = await converse(await serve(offering(agent)), "Hello")
    assert result["answer"] == "Fine." and "Authorization" not in providers.headers[0]


@pytest.mark.parametrize(
    ("fields", "api"),
    [
        ({}, "responses"),
        ({"base_url": "https://api.openai.com/v1/", "extra_body": {"reasoning": {"effort": "low"}}}, "responses"),
        ({"extra_body": {"seed": 1}}, "chat_completions"),
        ({"base_url": "http://localhost:11434/v1"}, "chat_completions"),
        ({"api": "chat_completions"}, "chat_completions"),
    ],
)
def test_a_run_pins_its_model_and_api_and_an_older_one_stays_on_chat_completions(fields, api):
    recorded = make_setup(
        [AGENT.validate_python({"name": "a", "kind": "openai", **fields})], None, Coordinator()
    ).recorded
    (pinned,) = recorded["agents"]
    assert (pinned["model"], pinned["api"], Setup.restore(recorded).agents[0].api_name) == ("gpt-6-luna", api, api)
    del pinned["api"]
    assert Setup.restore(recorded).agents[0].api_name == "chat_completions"


def test_an_api_that_the_kind_does_not_speak_is_refused():
    with pytest.raises(Invalid, match="api: must be messages"):
        parse_config({"agents": [{"name": "a", "kind": "anthropic", "api": "responses"}]})


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"model": "gpt-4.1"}, "max_completion_tokens"),
        ({"base_url": "https://a.openai.azure.com/openai/v1", "model": "mine"}, "max_completion_tokens"),
        ({"base_url": "https://gateway.example/v1", "model": "openai/o3"}, "max_completion_tokens"),
        ({"base_url": "http://localhost:11434/v1", "model": "gpt-oss:20b"}, "max_tokens"),
    ],
)
def test_the_limit_goes_by_the_name_that_the_server_reads(fields, name):
    agent = AGENT.validate_python({"name": "a", "kind": "openai", **fields})
    body = chat_completions.encode(
        ModelRequest(agent.model_name, "", [Message("user", ("a",))], [], None, 9, {}), agent
    )
    assert {key: value for key, value in body.items() if key.endswith("_tokens")} == {name: 9}


@pytest.mark.parametrize("name", ["openai", "anthropic", "deepseek", "azure", "gemini", "ollama", "local"])
async def test_each_providers_example_answers(serve, providers, name, monkeypatch):
    config = load_config(ROOT / f"config/{name}.yaml").model_dump(mode="json", exclude_defaults=True)
    agent = config["agents"][0] | {"base_url": providers.url, "skills": ["basic"]}
    agent["api"] = AGENT.validate_python(config["agents"][0]).api_name
    for variable in (f"{agent['kind'].upper()}_API_KEY", "AZURE_OPENAI_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.setenv(variable, "a-test-key")
    partner = await (await serve(offering(agent))).partner()
    assert (await partner.call(agent["name"]))["answer"] == "Fine."
