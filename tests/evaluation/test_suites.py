"""A folder of runs and expectations, as a check in CI."""

import pytest
import yaml

from tests.audit.support import WITH_TOKENS, cli
from tests.evaluation.support import recorded_desk, verdicts
from tests.support.servers import offering


@pytest.fixture
async def shop(serve, model, hub, tmp_path):
    shop = await recorded_desk(serve, model, hub, [1, 20])
    shop.suite = tmp_path / "suite"
    assert "customers' words" in (await cli(shop.server, "eval", "--save-suite", shop.suite)).out
    for order, run_id in shop.ids.items():
        (shop.suite / f"{run_id[:12]}.jsonl").rename(shop.suite / f"order-{order}.jsonl")
    await shop.server.stop()
    return shop


async def test_what_was_reviewed_is_accepted_and_then_passes_offline(shop, model, hub, evaluate, tmp_path):
    assert (verdicts(await evaluate(None, shop.config(), shop.suite)), model.requests) == ({"same": 2}, [])
    config, review = shop.config("Apologise. Be careless."), ("-o", tmp_path / "review")
    assert (await evaluate(None, config, shop.suite, *review)).status == 1
    model.requests.clear()
    ran = await evaluate(None, config, shop.suite, *review, "--accept")
    assert (ran.status, verdicts(ran)) == (0, {"actions_changed": 1, "answer_changed": 1})
    ran = await evaluate(None, config, shop.suite)
    assert (ran.status, verdicts(ran), model.requests, hub.methods) == (0, {"same": 2}, [], [])
    assert verdicts(await evaluate(None, shop.config(), shop.suite)) == {"actions_changed": 1, "answer_changed": 1}


async def test_a_case_that_is_the_same_in_other_requests_is_accepted_too(shop, model, evaluate):
    assert verdicts(await evaluate(None, shop.config("Reworded."), shop.suite, "--accept")) == {"same": 2}
    model.requests.clear()
    assert ((await evaluate(None, shop.config("Reworded."), shop.suite)).status, model.requests) == (0, [])


async def test_each_expectation_can_fail_a_case_and_such_a_case_is_not_accepted(shop, evaluate):
    met = {"contains": ["Refunded"], "not_contains": ["Oops"], "calls": ["look"], "never_calls": ["x"], "max_cost": 1}
    unmet = {"contains": ["x"], "not_contains": ["20"], "calls": ["x"], "never_calls": ["refund"], "max_cost": 0.01}
    expected = {"all": met, "cases": {"order-20": unmet | {"output_schema": {"type": "object"}}}}
    (shop.suite / "expect.yaml").write_text(yaml.safe_dump(expected))
    before = (shop.suite / "order-20.jsonl").read_bytes()
    ran = await evaluate(None, shop.config("Apologise."), shop.suite, "--accept")
    assert (ran.status, verdicts(ran), len(ran.json["cases"][0]["unmet"])) == (1, {"failed": 1, "same": 1}, 6)
    assert (shop.suite / "order-20.jsonl").read_bytes() == before


async def test_a_mistake_in_a_suite_never_passes(shop, evaluate):
    mistakes = {
        "cases: {order-2: {}}": "expect.yaml:1: cases.order-2: has no .jsonl file",
        "all:\n  contain: [a]": "did you mean 'contains'",
        "all: {output_schema: {type: thing}}": "all.output_schema",
        "[": "not valid YAML",
    }
    for text, words in mistakes.items():
        (shop.suite / "expect.yaml").write_text(text)
        ran = await evaluate(None, shop.config(), shop.suite)
        assert ran.status == 2 and words in ran.err
    (shop.suite / "expect.yaml").write_text("")
    file = shop.suite / "order-1.jsonl"
    file.write_text(file.read_text().replace("Refunded", "Kept"))
    ran = await evaluate(None, shop.config(), shop.suite)
    assert (ran.status, verdicts(ran)) == (1, {"inconclusive": 1, "same": 1})
    ran = await evaluate(None, {"agents": [{"name": "bto"}]}, shop.suite / "order-20.jsonl")
    assert (ran.status, "not defined here" in ran.json["cases"][0]["detail"]) == (1, True)


async def test_a_run_that_remembers_an_erased_turn_is_no_baseline(serve, model, evaluate, tmp_path):
    model.default, config, file = "Yes.", offering(model.agent()), tmp_path / "second.jsonl"
    server = await serve(config, **WITH_TOKENS)
    partner = await server.partner()
    first = await partner.call("bot", "one")
    second = await partner.call("bot", "two", conversationId=first["conversationId"])
    await cli(server, "erase", first["runId"], "--yes", "--token", "admin-token")
    await cli(server, "export", second["runId"], "-o", file)
    ran = await evaluate(None, config, file)
    assert (ran.status, verdicts(ran), len(model.requests)) == (1, {"inconclusive": 1}, 2)
    assert "nothing was saved" in (await cli(server, "eval", "--save-suite", tmp_path / "suite")).err


async def test_a_file_that_uses_nothing_of_the_config_does_not_pass(serve, evaluate, tmp_path):
    server = await serve(offering({"name": "bot", "kind": "echo"}))
    await (await server.partner()).call("bot")
    await cli(server, "eval", "--save-suite", tmp_path / "suite")
    ran = await evaluate(None, {"agents": [{"name": "bto"}]}, tmp_path / "suite")
    assert (ran.status, verdicts(ran)) == (1, {"inconclusive": 1})
