"""Opt-in: set REAL_MODEL_URL to an OpenAI-compatible server. docs/development.md says how to start one."""

import json

import pytest

from tests.audit.support import cli
from tests.engine.test_real_model import MODEL, URL
from tests.evaluation.support import verdicts
from tests.support.servers import offering

QUESTIONS = ["What is the capital of France?", "What colour is the sky?"]


def config(prompt):
    real = {"kind": "openai", "base_url": URL, "model": MODEL, "temperature": 0, "max_tokens": 24}
    real["accept_incomplete"] = True  # a small model seldom stops by itself
    changed, kept = {"name": "changed", "system_prompt": prompt}, {"name": "kept", "system_prompt": "Be brief."}
    return offering(changed | real, kept | real)


@pytest.mark.skipif(not URL, reason="REAL_MODEL_URL is not set")
@pytest.mark.timeout(900)
async def test_a_real_model_is_asked_only_what_changed_and_its_accepted_answers_pass_offline(serve, evaluate, tmp_path):
    server, suite = await serve(config("Be brief.")), tmp_path / "suite"
    partner, new = await server.partner(), config("You are a pirate. Begin every answer with 'Arr'.")
    runs = {(await partner.call(name, q))["runId"]: name for name in ("changed", "kept") for q in QUESTIONS}
    ran = await evaluate(server, new)
    print(json.dumps(ran.json, indent=1))
    changed = {runs[case["run_id"]] for case in ran.json["cases"] if case["verdict"] != "same"}
    assert (ran.status, changed, ran.json["spent"]["model_calls"]) == (1, {"changed"}, len(QUESTIONS))
    assert verdicts(ran).keys() == {"same", "answer_changed"}

    await cli(server, "eval", "--save-suite", suite)
    assert (await evaluate(None, new, suite, "--accept")).status == 0
    ran = await evaluate(None, new, suite)
    assert (ran.status, verdicts(ran), ran.json["spent"]["model_calls"]) == (0, {"same": len(runs)}, 0)
