"""Finding a python agent's runs by what their steps were given."""

from tests.audit.support import cli

SOURCE = """
    @step
    async def notify(note: dict, copy: str):
        pass

    async def handle(run):
        note = {"to": run.message[::-1], "lines": ["Grüße,\\nyour parcel"] + ["is on its way"] * 100}
        await notify(note, run.message)
        await notify(note | {"to": "the courier"}, run.message)  # stored as references to the first
        return "sent"
"""


async def found(server, phrase):
    page = (await cli(server, "runs", "--text", phrase, "--json")).json
    return [(run["run_id"], run["match"]["where"]) for run in page["runs"]]


async def test_a_run_is_found_and_erased_by_words_that_are_only_in_a_steps_arguments(serve, code):
    server = await serve(code(SOURCE).config)
    run_id = (await (await server.partner()).call("bot", "yremogtnoM rof lecrap eht gnidneS"))["runId"]

    for phrase in ("parcel for Montgomery", "grüße your parcel", "the courier"):
        assert await found(server, phrase) == [(run_id, "arguments")]
    for directive in ("requests", "text", "at", "1"):
        assert await found(server, directive) == []
    assert (await cli(server, "erase", "--text", "Montgomery", "--yes", "--json")).json["runs"] == 1
    assert await found(server, "Montgomery") == []


TYPED = """
    from pydantic import BaseModel, SecretStr

    class Letter(BaseModel):
        to: str
        key: SecretStr

    @step
    async def post(letter: Letter, history: list, quote: str):
        pass

    async def handle(run):
        letter = Letter(to=run.message[::-1], key=SecretStr("swordfish"))
        await post(letter, run.history, " ".join(["Earlier:", *(content for _, content in run.history)]))
        await post(letter, [{"role": role, "content": content} for role, content in run.history], "")
        return "It has been posted"
"""


async def test_a_steps_secrets_and_the_history_that_it_is_given_are_not_searched(serve, code):
    server = await serve(code(TYPED).config)
    partner = await server.partner()
    first = await partner.call("bot", "yremogtnoM rof rettel A")
    second = await partner.call("bot", "And one for Penelope", conversationId=first["conversationId"])
    await partner.call("bot", "Thank you very much", conversationId=first["conversationId"])

    assert await found(server, "letter for Montgomery") == [(first["runId"], "arguments")]
    assert await found(server, "rettel") == [(first["runId"], "message")]
    assert await found(server, "Penelope") == [(second["runId"], "message")]
    for absent in ("swordfish", "memory", "each", "as", "item", "0", "2"):
        assert await found(server, absent) == [], absent
