"""The pages of people, holds, erasure and the audit trail."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.console.support import Visitor, team_run
from tests.people.support import PEOPLE
from tests.support.admin import TOKENS, Admin
from tests.support.servers import offering


@pytest.fixture
async def server(serve):
    return await serve(offering(people=PEOPLE), tokens=TOKENS)


@pytest.fixture
async def ada(server):
    return await Visitor(server).sign_in("ada-own-token")


async def erased(server):
    return {row.id for row in await server.runs() if row.erased}


def token_in(answer):
    return re.search(r"alp_[\w-]+", answer.text)[0]


async def test_a_person_is_added_promoted_given_a_new_token_and_disabled(server, ada):
    token = token_in(await ada.post("/people", {"name": "王芳", "role": "user"}))
    assert token not in (await ada.get("/people")).html
    fang = await Visitor(server).sign_in(token)
    assert (await fang.get("/people")).status == 403
    await ada.post("/people/change", {"person": "王芳", "role": "operator"})
    listed = (await fang.get("/people")).text
    assert "王芳 You Operator" in listed
    assert "New token" not in listed
    renewed = await Visitor(server).sign_in(token_in(await ada.post("/people/reset-token", {"person": "王芳"})))
    assert [(await each.get("")).status for each in (fang, renewed)] == [303, 200]
    await ada.post("/people/change", {"person": "王芳", "enabled": "false"})
    assert (await renewed.get("")).status == 303
    await ada.post("/people/archive", {"person": "王芳"})
    others = await ada.get("/people")
    assert "王芳" not in others.text
    assert "王芳 Archived" in (await ada.get(others.link("Archived people"))).text
    taken = await ada.post("/people", {"name": "王芳", "role": "admin"})
    assert (taken.status, taken.value("name"), "already in use" in taken.text) == (400, "王芳", True)


async def test_a_hold_keeps_a_subject_from_erasure_until_it_is_released(server, ada):
    run_id, hold = await team_run(server, subject="客户 7"), {"hold": "subject", "target": "客户 7"}
    assert "is required" in (await ada.post("/holds", hold)).text
    assert (await ada.post("/holds", hold | {"reason": "诉讼 12"})).status == 303
    assert re.search("客户 7 .*诉讼 12 .*ada", (await ada.get("/holds")).text)
    assert re.search(f"Nothing to erase.*held: 1 run.*{run_id[:8]}", (await ada.post("/erasure", {"run": run_id})).text)
    await ada.post("/holds", hold | {"release": ""})
    assert "No holds" in (await ada.get("/holds")).text
    assert "1 run to erase" in (await ada.post("/erasure", {"run": run_id})).text
    assert "There is no run" in (await ada.post("/holds", {"hold": "run", "target": "x", "reason": "r"})).text


async def test_erasure_takes_only_the_runs_that_its_preview_showed(server, ada):
    scope, first = {"subject": "客户 7", "reason": "They asked."}, await team_run(server, subject="客户 7")
    await team_run(server, subject="someone else")
    preview = await ada.post("/erasure", scope)
    assert re.search(f"1 run to erase.*{first[:8]}", preview.text)
    second = await team_run(server, subject="客户 7")
    again = await ada.post("/erasure", scope | {"previewed": preview.value("previewed")})
    assert (again.status, "2 runs to erase" in again.text, await erased(server)) == (409, True, set())
    assert "Erased 2 runs" in (await ada.post("/erasure", scope | {"previewed": again.value("previewed")})).text
    assert await erased(server) == {first, second}
    assert "Erasure started They asked." in (await ada.get("/audit?source=erasures")).text


async def test_as_many_other_runs_are_not_taken_for_those_of_the_preview(server, ada):
    scope, first = {"subject": "7"}, await team_run(server, subject="7")
    preview = await ada.post("/erasure", scope)
    await Admin(server).post("erasures", {"run": first})
    second = await team_run(server, subject="7")
    again = await ada.post("/erasure", scope | {"previewed": preview.value("previewed")})
    assert (again.status, second[:8] in again.text, await erased(server)) == (409, True, {first})


async def test_the_preview_of_one_turn_names_the_later_turns_that_it_affects(server, ada):
    first = await team_run(server, "My account number is 12345.", session_id="s")
    await team_run(server, "My account number is 12345.", session_id="s")
    form = await ada.get((await ada.get(f"/runs/{first}")).link("Erase"))
    preview = await ada.post("/erasure", {"run": form.value("run")})
    assert "Turn 2 quotes it" in preview.text
    assert "2 runs to erase" in (await ada.post("/erasure", {"conversation": preview.value("conversation")})).text


@pytest.mark.parametrize(
    ("scope", "problem"),
    [
        ({"subject": " ", "previewed": "1"}, "Give either one run or some filters"),
        ({"run": "x", "app": "acme-server"}, "Give either one run or some filters"),
        ({"app": "nobody"}, "There is no app"),
        ({"q": "!"}, "Phrase must have a letter"),
    ],
)
async def test_an_erasure_that_names_nothing_is_refused(server, ada, scope, problem):
    await team_run(server)
    answer = await ada.post("/erasure", scope)
    assert (answer.status, problem in answer.text, await erased(server)) == (400, True, set())


async def test_the_audit_page_has_the_trails_filters_and_its_reads(server, ada):
    run_id, today = await team_run(server), datetime.now(UTC).date()
    await ada.get(f"/runs/{run_id}")
    await Admin(server).patch("agents/echo", {"description": "new words"})
    for query, shown in {
        "actor=ada": ["Opened 1 run"],
        "actor=person:ada&source=changes": [],
        f"run={run_id}": ["Opened 1 run"],
        "entry=agents/echo": ["new words"],
        f"since={today - timedelta(1)}&until={today}": ["Opened 1 run", "new words"],
        f"until={today - timedelta(2)}": [],
    }.items():
        text = (await ada.get(f"/audit?{query}")).text
        assert [words for words in ("Opened 1 run", "new words") if words in text] == shown, query
    for field in ("run", "since", "until"):
        answer = await ada.get(f"/audit?{field}=odd")
        assert (answer.status, f'id="{field}-problem"' in answer.html) == (400, True)


async def test_the_audit_page_says_what_left_a_list(server, ada):
    await Admin(server).patch("companies/acme", {"agents": []})
    assert "Changed company acme agents: -echo" in (await ada.get("/audit")).text
