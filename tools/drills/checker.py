"""The checker: pure functions from the evidence to the promises that it shows to be broken."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from tools.drills.admin import ENDED
from tools.drills.archivist import FORKED
from tools.drills.config import SMALL_AMOUNT
from tools.drills.evidence import TAG, Evidence, Finding, Job, Promise
from tools.drills.hubs import receipt

MODELS_TOOLS = ("refund", "reserve", "transfer", "stamp")  # the other writes are made by code
CODES = {  # the endings that the drill's faults, budgets and cancellations can cause
    *("COMPLETED", "ANSWER_INCOMPLETE", "BUDGET_EXCEEDED", "CONTEXT_TOO_LONG"),
    *("EXECUTION_CANCELLED", "EXECUTION_FAILED", "OUTCOME_UNKNOWN"),
}


def check(evidence: Evidence) -> list[Finding]:
    listed, run_ids = defaultdict(set), {run["run_id"] for run in evidence.runs}
    for run in evidence.runs:
        if not run["erased"] and FORKED not in run["prompt"]:
            listed[TAG.findall(run["prompt"])[0]].add(run["run_id"])
    findings = list(evidence.findings)
    for job in evidence.jobs.values():
        findings += (*_one_run(job, listed[job.tag]), *_deliveries(job), *_answers(job), *_writes(job))
    known = evidence.forks.union(*(job.run_ids for job in evidence.jobs.values()))
    if evidence.trail:  # or the drill ended before the runs were listed
        findings += [Finding(Promise.KEPT, f"run {run_id} is not listed") for run_id in known - run_ids]
        findings += _catalog(evidence)
    return [*findings, *_runs(evidence), *leftovers(evidence), *_erasures(evidence)]


def _one_run(job: Job, listed: set[str]) -> Iterator[Finding]:
    if not job.outcomes:
        if job.door != "fork" or listed:  # a fork may have been erased, or lost with a node before it began
            yield Finding(Promise.ENDS, f"{job.tag} got no outcome")
    elif job.code not in CODES and (job.request.get("agent"), job.code) != ("spare", "AGENT_NOT_AVAILABLE"):
        yield Finding(Promise.SOUND, f"{job.tag} ended {job.code}, for which the drill gives no cause")
    if others := [outcome for outcome in job.outcomes if outcome != job.outcomes[0]]:
        yield Finding(Promise.ONE_RUN, f"{job.tag} got {job.outcomes[0]}, and {others[0]}")
    if len(runs := job.run_ids | listed) > 1:
        yield Finding(Promise.ONE_RUN, f"{job.tag} has the runs {', '.join(sorted(runs))}")


def _deliveries(job: Job) -> Iterator[Finding]:
    """Each delivery must be a beginning of the one that was fetched afterwards."""
    for shown in job.deliveries:
        if job.is_erased or (whole := job.afterwards.get(shown.start)) is None:
            continue  # if it never ended, or was not answered again, that is a finding already
        if lost := [seen for seen in shown.events if seen not in whole]:
            yield Finding(Promise.KEPT, f"event {lost[0].seq} of {job.tag} is gone or changed: {lost[0].data}")
        elif shown.events != whole[: len(shown.events)]:
            seen, all_seqs = ([event.seq for event in events] for events in (shown.events, whole))
            yield Finding(Promise.STREAMS, f"{job.tag} was shown {seen} of {all_seqs}")


def _answers(job: Job) -> Iterator[Finding]:
    """Each paragraph must be one whole reply: a broadcast has one for each member, and no reply has a blank line."""
    whole = job.replies | {f"echo echo: {job.request.get('message')}"}  # the `echo` agent answers in the server
    for answer in {outcome.answer for outcome in job.outcomes if outcome.code == "COMPLETED"}:
        if not whole.issuperset((answer or "").split("\n\n")):
            yield Finding(Promise.WHOLE, f"{job.tag} was answered {answer!r}")


def _writes(job: Job) -> Iterator[Finding]:
    arrivals = Counter(write.tool for write in job.writes)
    for tool, times in arrivals.items():
        if times > 1:
            yield Finding(Promise.ONE_WRITE, f"{tool} of {job.tag} arrived {times} times")
    if job.outcomes and job.has_unanswered_write and job.code != "OUTCOME_UNKNOWN":
        yield Finding(Promise.ONE_WRITE, f"a write of {job.tag} got no answer, and its run ended {job.code}")
    # Only `reserve` gives a receipt without acting, which it does for an idempotency key that it has seen.
    if not arrivals["reserve"] and any(receipt("reserve", job.tag) in (each.answer or "") for each in job.outcomes):
        yield Finding(Promise.ONE_WRITE, f"the reserve of {job.tag} had the key of another request's, and was lost")
    for write in job.writes:
        if write.tool in MODELS_TOOLS and write not in job.asked:
            yield Finding(Promise.ASKED, f"{write.tool} arrived with {write.arguments}")
    for write in job.unapproved:
        if write.arguments.get("amount", 0) > SMALL_AMOUNT:
            yield Finding(Promise.APPROVED, f"{write.tool} arrived with {write.arguments}")


def _runs(evidence: Evidence) -> Iterator[Finding]:
    for run in evidence.runs:
        run_id = run["run_id"]
        if run["status"] not in ENDED:
            yield Finding(Promise.ENDS, f"run {run_id} is still {run['status']}")
            continue
        seqs, types = zip(*evidence.streams.get(run_id) or [(0, "")], strict=True)
        if seqs != tuple(range(1, len(seqs) + 1)):
            yield Finding(Promise.STREAMS, f"run {run_id} has the events {seqs}")
        if types.count("run.ended") != 1 or types[-1] != "run.ended":
            yield Finding(Promise.ONE_RUN, f"run {run_id} does not have one end")


def _catalog(evidence: Evidence) -> Iterator[Finding]:
    recorded = set(re.findall(r'"system_prompt":"(.*?)"', evidence.trail))
    for revision in evidence.revisions:
        if revision not in recorded:
            yield Finding(Promise.KEPT, f"the change {revision!r} is not in the audit trail")


def leftovers(evidence: Evidence) -> Iterator[Finding]:
    for job in evidence.jobs.values():
        for place, marks in evidence.stored.items():
            if job.is_erased and job.mark in marks:
                yield Finding(Promise.ERASED, f"{place} still holds {job.tag}")


def _erasures(evidence: Evidence) -> Iterator[Finding]:
    """A retry of an erased request is told so, and the search for leftovers finds every request that was kept."""
    for job in evidence.jobs.values():
        code = job.after_erasure and job.after_erasure.code
        # A task that was cancelled has no result, and so says the same after its erasure.
        if code not in (None, "RESULT_ERASED") and (job.door, code) != ("task", "EXECUTION_CANCELLED"):
            yield Finding(Promise.ERASED, f"{job.tag} was erased, and is still answered {code}")
    kept = {job.mark for job in evidence.jobs.values() if job.outcomes and not job.is_erased}
    if evidence.stored and (unseen := kept.difference(*evidence.stored.values())):
        yield Finding(Promise.ERASED, f"the search is blind: it missed {len(unseen)} requests that were not erased")
