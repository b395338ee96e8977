"""`replay --all` reads a long conversation once, and must judge each turn as a replay of that turn alone does."""

from collections import Counter

import pytest
import yaml

from agentlog.audit.replay import replay_stored
from agentlog.projections.turns import EarlierTurn
from tests.audit.support import WITH_TOKENS, cli
from tests.hubs.support import calls, desk, refund
from tests.memory.support import Conversation, refusal, with_context
from tests.support.admin import Admin
from tests.support.servers import offering


async def verdicts(server, *flags):
    report = (await cli(server, "replay", "--all", *flags, "--json")).json
    return {verdict: report[verdict] for verdict in ("identical", "diverged", "erased", "altered") if report[verdict]}


async def test_each_turn_is_read_a_few_times_however_long_the_conversation(serve, model, monkeypatch):
    talk = await Conversation.begin(await serve(offering(model.agent())))
    for n in range(60):
        await talk.say(f"Question {n}")
    reads, read = Counter(), EarlierTurn.read
    monkeypatch.setattr(EarlierTurn, "read", lambda turn, events: reads.update([turn.number]) or read(turn, events))
    assert await verdicts(talk.server) == {"identical": 60}
    assert reads[1] <= 8 and reads[30] == 1


async def test_calls_failures_changes_and_erasures_are_all_noticed(serve, model, hub, tmp_path):
    config = desk(model, hub.url, limits={"requests_per_minute": 100_000})
    talk = await Conversation.begin(await serve(config, **WITH_TOKENS))
    for n in range(24):  # with more reads than are remembered, an early write, and turns that fail
        looks = calls(*(("look", {"order": f"{n}.{each}"}) for each in range(4)))
        failure = refusal("invalid_request_error", "No.")
        model.script = {1: [refund(), failure], 11: [failure]}.get(n, [looks, "Paid."] if n % 2 == 0 else ["Yes."])
        await talk.say("A question that is rather longer than the others. " * 2 if n == 14 else f"Is {n}?")
    server, file = talk.server, tmp_path / "short.yaml"
    assert await verdicts(server) == {"identical": 24}

    file.write_text(yaml.safe_dump(config | {"coordinator": {"context": {"max_chars": 80}}}))
    assert await verdicts(server, "--config", file) == {"identical": 15, "diverged": 9}
    assert "rather longer than the others" in (await cli(server, "replay", "--all", "--config", file)).out

    await Admin(server).post("erasures", {"run": talk.runs[17]})
    await talk.say("And now?")
    alone = Counter([(await replay_stored(server.engine.store, run)).verdict for run in talk.runs])
    assert await verdicts(server) == alone == {"identical": 18, "erased": 7}


@pytest.mark.parametrize("room", [150, 10_000])
async def test_turns_that_were_left_out_for_room_replay_too(serve, model, room):
    talk = await Conversation.begin(await serve(offering(model.agent())))
    model.default = with_context(room)
    for n in range(16):
        await talk.say(f"Question {n}")
    assert await verdicts(talk.server) == {"identical": 16}
