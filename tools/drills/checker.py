"""The checker: pure functions from the evidence to the promises that it shows to be broken."""

from collections import defaultdict
from collections.abc import Iterator

from tools.drills.evidence import TAG, Evidence, Finding, Job, Promise
from tools.drills.world import RECEIVED


def check(evidence: Evidence) -> list[Finding]:
    listed = defaultdict(set)
    for run in evidence.runs:
        listed[TAG.findall(run["prompt"])[0]].add(run["run_id"])
    findings = list(evidence.findings)
    for job in evidence.jobs:
        findings += (*_one_run(job, listed[job.tag]), *_deliveries(job), *_writes(job, evidence))
    return [*findings, *_runs(evidence), *_catalog(evidence)]


def _one_run(job: Job, listed: set[str]) -> Iterator[Finding]:
    if not job.outcomes:
        yield Finding(Promise.ENDS, f"{job.tag} got no outcome")
    if any(outcome != job.outcomes[0] for outcome in job.outcomes):
        yield Finding(Promise.ONE_RUN, f"{job.tag} got different outcomes")
    if len(runs := job.run_ids | listed) > 1:
        yield Finding(Promise.ONE_RUN, f"{job.tag} has the runs {', '.join(sorted(runs))}")
    for run_id in job.run_ids - listed:
        yield Finding(Promise.KEPT, f"run {run_id} of {job.tag} is not listed")


def _deliveries(job: Job) -> Iterator[Finding]:
    """Each delivery must be a beginning of the one that was fetched afterwards."""
    if job.afterwards is None:
        return  # it never ended, or was not answered again: a finding already
    kept = set(job.afterwards)
    for delivery in job.deliveries:
        if lost := [seen.seq for seen in delivery if seen not in kept]:
            yield Finding(Promise.KEPT, f"events {lost} of {job.tag} are gone or changed")
        elif delivery != job.afterwards[: len(delivery)]:
            seen, whole = ([event.seq for event in events] for events in (delivery, job.afterwards))
            yield Finding(Promise.STREAMS, f"{job.tag} was shown {seen} of {whole}")


def _writes(job: Job, evidence: Evidence) -> Iterator[Finding]:
    arrivals = evidence.writes[job.tag]
    if arrivals > 1:
        yield Finding(Promise.ONE_WRITE, f"the write of {job.tag} arrived {arrivals} times")
    if job.outcomes and job.tag in evidence.unanswered_writes and job.code != "OUTCOME_UNKNOWN":
        yield Finding(Promise.ONE_WRITE, f"the write of {job.tag} got no answer, and its run ended {job.code}")
    if not arrivals and f"{RECEIVED} {job.tag}." in str(job.outcomes):
        yield Finding(Promise.ONE_WRITE, f"{job.tag} reports a write that never arrived")


def _runs(evidence: Evidence) -> Iterator[Finding]:
    for run in evidence.runs:
        run_id = run["run_id"]
        if run["status"] not in ("ok", "error"):
            yield Finding(Promise.ENDS, f"run {run_id} is still {run['status']}")
            continue
        seqs, types = zip(*evidence.streams.get(run_id) or [(0, "")], strict=True)
        if seqs != tuple(range(1, len(seqs) + 1)):
            yield Finding(Promise.STREAMS, f"run {run_id} has the events {seqs}")
        if types.count("run.ended") != 1 or types[-1] != "run.ended":
            yield Finding(Promise.ONE_RUN, f"run {run_id} does not have one end")


def _catalog(evidence: Evidence) -> Iterator[Finding]:
    for revision in evidence.revisions:
        if revision not in evidence.trail:
            yield Finding(Promise.KEPT, f"the change {revision!r} is not in the audit trail")
