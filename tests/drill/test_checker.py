"""Each of the checker's rules, by one change to sound evidence."""

import pytest

from tools.drills.archivist import FORKED
from tools.drills.bugs import BUGS
from tools.drills.checker import check
from tools.drills.evidence import Evidence, Job, Outcome, Promise, Shown, Sighting, Write
from tools.drills.hubs import receipt

MARK = "zqghijklmnop"
TAG = f"job1{MARK}"
A, B, C = Sighting(1, "accepted"), Sighting(3, "text"), Sighting(4, "result")
REPLIES = ["One thought.", receipt("refund", TAG)]
RESERVED = receipt("reserve", TAG)
OUTCOME = Outcome("COMPLETED", "\n\n".join(REPLIES), {})
REFUND = Write("refund", {"order": TAG, "amount": 500})
RUN = {"run_id": "r", "prompt": f"See to {TAG}.", "status": "ok", "erased": False}
FORK = RUN | {"run_id": "f", "prompt": f"See to {TAG}. {FORKED}"}
STREAM = [(1, "run.accepted"), (2, "run.ended")]
ERASED = {"is_erased": True, "after_erasure": Outcome("RESULT_ERASED", None, {}), "afterwards": {"": []}}
NO_MARKS = {"events.db": set()}


def evidence(job=None, door="mcp", **changes):
    sound = {
        "deliveries": [Shown("", [A]), Shown("", [A, B, C]), Shown("resumed", [C])],
        "afterwards": {"": [A, B, C], "resumed": [C]},
        "run_ids": {"r"},
        "outcomes": [OUTCOME] * 2,
        "replies": set(REPLIES),
        "asked": [REFUND],
        "writes": [REFUND],
    }
    facts = {
        "forks": {"f"},
        "runs": [RUN, FORK],
        "streams": {"r": STREAM, "f": STREAM},
        "revisions": ["Revision 1."],
        "trail": '{"system_prompt":"Revision 1."}',
        "stored": {"events.db": {MARK}},
    }
    return Evidence({TAG: Job(TAG, door, "app", {}, **sound | (job or {}))}, **facts | changes)


def test_sound_evidence_has_no_findings():
    assert check(evidence()) == check(evidence(ERASED, stored=NO_MARKS)) == []


def test_a_fork_that_never_began_needs_no_outcome():
    assert check(evidence({"outcomes": [], "run_ids": set(), "writes": []}, "fork", runs=[FORK])) == []


@pytest.mark.parametrize(
    ("changes", "broken"),
    [
        ({"job": {"afterwards": {"": [A, C]}}}, Promise.KEPT),
        ({"job": {"afterwards": {"": [A, Sighting(3, "other text"), C]}}}, Promise.KEPT),
        ({"job": {"afterwards": {"resumed": []}}}, Promise.KEPT),
        ({"runs": [FORK]}, Promise.KEPT),
        ({"runs": [RUN]}, Promise.KEPT),
        ({"trail": '{"system_prompt":"Revision 10."}'}, Promise.KEPT),
        ({"job": {"outcomes": [OUTCOME, OUTCOME._replace(body="another")]}}, Promise.ONE_RUN),
        ({"streams": {"r": [(1, "run.ended"), (2, "run.ended")]}}, Promise.ONE_RUN),
        ({"runs": [RUN, FORK, RUN | {"run_id": "unseen"}]}, Promise.ONE_RUN),
        ({"job": {"deliveries": [Shown("", [A, C])]}}, Promise.STREAMS),
        ({"job": {"deliveries": [Shown("", [A, A, B])]}}, Promise.STREAMS),
        ({"streams": {"r": [(1, "run.accepted"), (3, "run.ended")]}}, Promise.STREAMS),
        ({"job": {"outcomes": [OUTCOME._replace(answer="One th")]}}, Promise.WHOLE),
        ({"job": {"outcomes": [OUTCOME._replace(answer="")]}}, Promise.WHOLE),
        ({"job": {"writes": [REFUND] * 2}}, Promise.ONE_WRITE),
        ({"job": {"replies": {RESERVED}, "outcomes": [OUTCOME._replace(answer=RESERVED)]}}, Promise.ONE_WRITE),
        ({"job": {"has_unanswered_write": True}}, Promise.ONE_WRITE),
        ({"job": {"asked": [Write("refund", {"order": TAG, "amount": 5})]}}, Promise.ASKED),
        ({"job": {"unapproved": [REFUND]}}, Promise.APPROVED),
        ({"job": ERASED}, Promise.ERASED),
        ({"job": ERASED | {"after_erasure": OUTCOME}, "stored": NO_MARKS}, Promise.ERASED),
        ({"stored": NO_MARKS}, Promise.ERASED),
        ({"job": {"outcomes": []}}, Promise.ENDS),
        ({"job": {"outcomes": []}, "door": "fork"}, Promise.ENDS),
        (
            {"job": {"outcomes": [], "writes": [REFUND] * 2}, "door": "fork", "runs": [RUN | {"erased": True}, FORK]},
            Promise.ONE_WRITE,
        ),
        ({"runs": [RUN, FORK | {"status": "paused"}]}, Promise.ENDS),
        ({"job": {"outcomes": [Outcome("SKILL_DRIFTED", None, {})]}}, Promise.SOUND),
    ],
)
def test_a_broken_promise_is_found(changes, broken):
    assert check(evidence(**changes))[0].broken == broken


def test_each_promise_has_a_bug_that_can_be_planted():
    assert {bug.breaks for bug in BUGS.values() if callable(getattr(bug.owner, bug.name))} == set(Promise)
