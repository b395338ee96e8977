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


async def test_a_run_is_found_and_erased_by_words_that_are_only_in_a_steps_arguments(serve, code):
    server = await serve(code(SOURCE).config)
    run_id = (await (await server.partner()).call("bot", "yremogtnoM rof lecrap eht gnidneS"))["runId"]

    async def found(phrase):
        page = (await cli(server, "runs", "--text", phrase, "--json")).json
        return [(run["run_id"], run["match"]["where"]) for run in page["runs"]]

    for phrase in ("parcel for Montgomery", "grüße your parcel", "the courier"):
        assert await found(phrase) == [(run_id, "arguments")]
    for directive in ("requests", "text", "at", "1"):
        assert await found(directive) == []
    assert (await cli(server, "erase", "--text", "Montgomery", "--yes", "--json")).json["runs"] == 1
    assert await found("Montgomery") == []
