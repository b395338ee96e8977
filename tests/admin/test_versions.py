"""Every version of an agent, a team or a skill can be listed, compared and restored, and its runs found."""

import pytest

from tests.audit.support import ADMIN, WITH_TOKENS, cli, team_run
from tests.people.support import sign_in
from tests.support.admin import Admin
from tests.support.servers import offering


@pytest.fixture
async def server(serve, model):
    bot = model.agent(system_prompt="Old.", api_key="the-stored-key")
    teams = [{"name": "panel", "agents": ["bot"], "strategy": "broadcast"}]
    return await serve(offering(bot, teams=teams), **WITH_TOKENS)


async def test_an_agent_is_compared_and_restored_and_its_runs_are_found_by_version(server, model):
    admin, partner = Admin(server), await server.partner()
    runs = [(await partner.call("bot"))["runId"]]
    await admin.patch("agents/bot", {"system_prompt": "New.", "temperature": 0.5})
    runs.append((await partner.call("bot"))["runId"])
    compared = await cli(server, "versions", "bot", 1, 2)
    assert compared.status == 1 and "-system_prompt: Old.\n+system_prompt: New.\n" in compared.out
    assert (await cli(server, "versions", "bot", 1, "--restore", "--token", "admin-token")).status == 0
    runs.append((await partner.call("bot"))["runId"])
    assert (model.requests[-1], model.headers[-1]["Authorization"]) == (model.requests[0], "Bearer the-stored-key")

    listed = await admin.get("agents/bot/versions")
    assert listed == (await cli(server, "versions", "bot", "--json")).json and "the-stored-key" not in str(listed)
    assert [each["changed"] for each in listed["versions"][1:]] == [["system_prompt", "temperature"]] * 2
    assert await admin.get("agents/bot/versions/1/diff/3") == {"diff": []}
    assert "system_prompt, temperature" in (await cli(server, "versions", "bot")).out
    for version, expected in enumerate([*([run] for run in runs), []], 1):
        found = (await cli(server, "runs", "--agent", "bot", "--version", version, "--json")).json["runs"]
        assert [run["run_id"] for run in found] == expected
    async with server.http.get(f"{server.url}/runs?agent=bot&version=2", headers=ADMIN) as response:
        assert [run["run_id"] for run in (await response.json())["runs"]] == [runs[1]]
    signed_in = await sign_in(server, "admin-token")
    async with server.http.get(f"{server.url}/console/runs?agent=bot&version=2", headers=signed_in) as response:
        page = await response.text()
    assert [run in page for run in runs] == [False, True, False]


async def test_a_skill_is_published_again_and_a_disabled_team_stays_disabled(server):
    admin = Admin(server)
    await admin.patch("skills/basic", {"instructions": "Rhyme."})
    await admin.post("skills/basic/publish")
    restored = await admin.post("skills/basic/versions/1/restore")
    assert (restored["version"], restored["instructions"]) == (3, "")
    assert "instructions: Rhyme." in (await cli(server, "versions", "basic", 2)).out

    before = await admin.get("teams/panel")
    await admin.patch("teams/panel", {"budget": {"max_calls": 1}, "context": {"window": 2}, "enabled": False})
    assert await admin.post("teams/panel/versions/1/restore") == before | {"enabled": False}


async def test_runs_are_found_by_the_version_of_a_skill(server):
    admin, partner = Admin(server), await server.partner()
    first = [(await partner.call("bot", word))["runId"] for word in ("pear", "quince")]
    await admin.patch("skills/basic", {"instructions": "Rhyme."})
    await admin.post("skills/basic/publish")
    second = (await partner.call("panel", "pear"))["runId"]
    await admin.patch("agents/bot", {"skills": []})
    await team_run(server)

    async def found(*flags):
        return [run["run_id"] for run in (await cli(server, "runs", "--skill", "basic", *flags, "--json")).json["runs"]]

    assert [await found("--version", version) for version in (1, 2, 3, 9)] == [first[::-1], [second], [], []]
    assert await found() == [second, *first[::-1]]
    assert await found("--version", 1, "--text", "pear") == first[:1]
    async with server.http.get(f"{server.url}/runs?skill=basic&version=1&limit=1", headers=ADMIN) as response:
        page = await response.json()
    assert [run["run_id"] for run in page["runs"]] + await found("--version", 1, "--cursor", page["next"]) == first[
        ::-1
    ]
    assert "no skill 'basi'" in (await cli(server, "runs", "--skill", "basi")).err
    assert "not both" in (await cli(server, "runs", "--skill", "basic", "--agent", "bot", "--version", 1)).err


async def test_a_version_that_does_not_exist_is_refused(server):
    for path in ("agents/bot/versions/2", "agents/bot/versions/x", "agents/nobody/versions/1"):
        assert (await Admin(server).send("POST", f"{path}/restore"))[0] == 404
    assert "the latest is 1" in (await cli(server, "versions", "bot", 0)).err
    assert "did you mean 'bot'" in (await cli(server, "versions", "bott")).err
    assert "needs an agent" in (await cli(server, "runs", "--version", 1)).err
