"""`replay --all` reads a long conversation once, and must judge each turn as a replay of that turn alone does."""

from collections import Counter

import pytest
import yaml

from agentlog.audit import abridging
from agentlog.audit.replay import replay_stored
from agentlog.catalog import functions, prompts
from agentlog.projections.turns import EarlierTurn
from tests.audit.support import WITH_TOKENS, cli
from tests.hubs.support import calls, desk, refund
from tests.memory.support import Conversation, refusal, with_context
from tests.support.admin import Admin
from tests.support.servers import offering


async def verdicts(server, *flags):
    report = (await cli(server, "replay", "--all", *flags, "--json")).json
    return {verdict: report[verdict] for verdict in ("identical", "diverged", "erased", "altered") if report[verdict]}


RECALLING = """
    @step(risk="read")
    async def count(history):
        return len(history)

    async def handle(run):
        return f"{await count(run.history)} earlier"
"""


def counted_reads(monkeypatch):
    reads, read = Counter(), EarlierTurn.read
    monkeypatch.setattr(EarlierTurn, "read", lambda turn, events: reads.update([turn.number]) or read(turn, events))
    return reads


@pytest.mark.parametrize("kind", ["model", "python", "first rule of memory"])
async def test_each_turn_is_read_a_few_times_however_long_the_conversation(serve, model, code, monkeypatch, kind):
    if kind == "first rule of memory":
        monkeypatch.setitem(prompts.RULES, "memory", 1)
    config = code(RECALLING).config if kind == "python" else offering(model.agent())
    talk = await Conversation.begin(await serve(config))
    for n in range(60):
        await talk.say(f"Question {n}")
    reads = counted_reads(monkeypatch)
    assert await verdicts(talk.server) == {"identical": 60}
    assert reads[1] <= 8 and reads[30] == 1


async def test_words_that_there_is_no_room_to_keep_are_read_again(serve, code, monkeypatch):
    server = await serve(code(RECALLING).config)
    talks = [await Conversation.begin(server) for _ in range(3)]
    for n in range(12):
        for talk in talks:
            await talk.say(f"Question {n}")
    reads = counted_reads(monkeypatch)
    assert (await verdicts(server), reads.pop(8)) == ({"identical": 36}, 3)
    monkeypatch.setattr(abridging, "KEPT_BYTES", 100)
    assert (await verdicts(server), reads.pop(8)) == ({"identical": 36}, 12)


async def test_python_runs_and_their_forks_replay_with_a_config_and_hold_up_no_other_without(serve, code, monkeypatch):
    agent = code(RECALLING, {"name": "echo", "kind": "echo"})
    server = await serve(agent.config, **WITH_TOKENS)
    await (await server.partner()).call("echo", "Hello")
    talk = await Conversation.begin(server)
    for n in range(12):
        await talk.say(f"Question {n}")
    assert (
        await cli(server, "fork", talk.runs[1], "--at", "answer/count/1", "--result", "7", "--token", "admin-token")
    ).status == 0
    await Admin(server).post("erasures", {"run": talk.runs[9]})
    await talk.say("And now?")
    monkeypatch.setattr(functions, "_loaded", {})
    ran = await cli(server, "replay", "--all")
    assert (ran.status, ran.out) == (2, "15 runs · 1 identical · 1 erased · 13 not_loaded\n")
    assert "give the --config" in ran.err
    assert await verdicts(server, "--config", agent.file) == {"identical": 12, "erased": 3}


@pytest.mark.parametrize("with_words", [False, True])
async def test_calls_failures_changes_and_erasures_are_all_noticed(
    serve, model, hub, tmp_path, monkeypatch, with_words
):
    if with_words:
        monkeypatch.setattr(abridging, "_needs_only_a_digest", lambda setup: False)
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
