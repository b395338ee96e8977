"""Remembered turns in each provider's encoding: it takes them, and the record still only refers to them."""

import orjson
import pytest

from tests.audit import independent
from tests.audit.support import WITH_TOKENS, export
from tests.hubs.support import desk, text
from tests.memory.support import Conversation, refusal, stored
from tests.support.streams import Says


@pytest.mark.parametrize("provider", ["chat", "responses", "anthropic", "deepseek", "gemini"])
async def test_a_failed_write_is_remembered_without_a_copy(serve, providers, hub, tmp_path, provider):
    config = desk(None, hub.url, providers.agent(provider, skills=["desk"]))
    talk = await Conversation.begin(await serve(config, **WITH_TOKENS))
    hub.script = [text("voucher V-1"), text("")]
    calls = [("refund", {"order": "k-9"}), ("look", {"order": "k-9"})]
    providers.script = [Says(calls=calls, reasoning="Hm, q-8."), refusal("invalid_request_error", "No.")]
    assert (await talk.say("Refund z-7"))["sideEffects"] == "made"
    for _ in range(8):
        assert (await talk.say("Did it work?"))["status"] == "COMPLETED"
    last, streams = orjson.dumps(providers.requests[-1]), await stored(talk.server)
    assert b"q-8" not in last
    for words in (b"z-7", b"k-9", b"voucher V-1"):
        assert words in last and [stream for stream, data in streams.items() if words in data] == talk.runs[:1]
    assert len(streams[talk.runs[-1]]) < len(streams[talk.runs[3]]) + 20  # numbers gain digits
    rebuilt = independent.requests((await export(talk.server, talk.runs[-1], tmp_path)).read_bytes())
    assert [body for kind, body in rebuilt if not kind.startswith("tool")] == list(
        map(orjson.dumps, providers.requests)
    )
