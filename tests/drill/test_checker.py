"""Each of the checker's rules, by one change to sound evidence."""

from collections import Counter

import pytest

from tools.drills.checker import check
from tools.drills.evidence import Evidence, Job, Promise, Sighting
from tools.drills.world import RECEIVED

A, B, C = Sighting(1, "accepted"), Sighting(3, "text"), Sighting(4, "result")
OUTCOME = {"final": f"{RECEIVED} job-1."}
RUN = {"run_id": "r", "prompt": "See to job-1.", "status": "ok"}


def evidence(job=None, **changes):
    sound = {"deliveries": [[A], [A, B, C]], "run_ids": {"r"}, "outcomes": [OUTCOME] * 2, "afterwards": [A, B, C]}
    facts = {
        "writes": Counter(["job-1"]),
        "runs": [RUN],
        "streams": {"r": [(1, "run.accepted"), (2, "run.ended")]},
        "revisions": ["Revision 1."],
        "trail": "Revision 1.",
    }
    return Evidence([Job("job-1", None, {}, **sound | (job or {}))], **facts | changes)


def test_sound_evidence_has_no_findings():
    assert check(evidence()) == []


@pytest.mark.parametrize(
    ("changes", "broken"),
    [
        ({"job": {"afterwards": [A, C]}}, Promise.KEPT),
        ({"job": {"afterwards": [A, Sighting(3, "other text"), C]}}, Promise.KEPT),
        ({"job": {"afterwards": []}}, Promise.KEPT),
        ({"runs": []}, Promise.KEPT),
        ({"trail": "Revision 10."}, Promise.KEPT),
        ({"job": {"outcomes": [OUTCOME, {"final": "another"}]}}, Promise.ONE_RUN),
        ({"streams": {"r": [(1, "run.ended"), (2, "run.ended")]}}, Promise.ONE_RUN),
        ({"runs": [RUN, RUN | {"run_id": "unseen"}]}, Promise.ONE_RUN),
        ({"job": {"deliveries": [[A, C]]}}, Promise.STREAMS),
        ({"job": {"deliveries": [[A, A, B]]}}, Promise.STREAMS),
        ({"streams": {"r": [(1, "run.accepted"), (3, "run.ended")]}}, Promise.STREAMS),
        ({"writes": Counter(["job-1"] * 2)}, Promise.ONE_WRITE),
        ({"writes": Counter()}, Promise.ONE_WRITE),
        ({"unanswered_writes": {"job-1"}}, Promise.ONE_WRITE),
        ({"job": {"outcomes": []}}, Promise.ENDS),
        ({"runs": [RUN | {"status": "running"}]}, Promise.ENDS),
    ],
)
def test_a_broken_promise_is_found(changes, broken):
    assert check(evidence(**changes))[0].broken == broken
