"""Opt-in: set REAL_MODEL_URL to an OpenAI-compatible server. docs/development.md says how to start one."""

import json
import os

import pytest

from agentlog.audit.replay import replay_stored

URL, MODEL = os.environ.get("REAL_MODEL_URL"), os.environ.get("REAL_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.mark.skipif(not URL, reason="REAL_MODEL_URL is not set")
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("strategy", "steps"), [("debate", [None, None, "judge"]), ("supervisor", ["plan", "work", "report"])]
)
async def test_a_team_of_real_models_reaches_an_answer(start, strategy, steps):
    real = {"kind": "openai", "base_url": URL, "model": MODEL, "temperature": 0, "max_tokens": 40}
    real["accept_incomplete"] = True  # a small model seldom stops by itself
    api = await start({"name": "writer", **real}, {"name": "critic", "role": "checks facts", **real})
    result = await api.run("What is the capital of France?", strategy=strategy, rounds=2)
    print(json.dumps(result, indent=1))
    trace = await api.get(f"/runs/{result['meta']['run_id']}")
    assert [entry.get("step") for entry in result["rounds"]] == steps
    assert (bool(result["final"].strip()), trace["span_errors"]) == (True, 0)
    assert all(usage["completion_tokens"] for usage in result["meta"]["usage"]["agents"].values())
    assert (await replay_stored(api.server.engine.store, trace["run_id"])).verdict == "identical"
