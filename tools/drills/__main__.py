import asyncio
import shutil
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from time import monotonic

import click

from tools.drills.bugs import BUGS
from tools.drills.checker import check
from tools.drills.drill import Plan, drill
from tools.drills.evidence import Evidence, Promise
from tools.drills.python_agent import SLOWLY

SHOWN = 5  # findings for each promise
TRIES = 5  # a planted bug shows only when a fault strikes at the right moment


@click.command()
@click.option("--kills", default=20, show_default=True, type=click.IntRange(1))
@click.option("--nodes", default=1, show_default=True, type=click.IntRange(1, 8), help="Several use PostgreSQL.")
@click.option("--clients", default=16, show_default=True, type=click.IntRange(1))
@click.option("--seed", default=1, show_default=True)
@click.option("--patience", default=60.0, show_default=True, help="Seconds for all to end after the last fault.")
@click.option("--upgrade", is_flag=True, help="Begin with the released version, from Git, and upgrade in mid-load.")
@click.option("--power-cuts", is_flag=True, help="The store also loses what was not flushed. Needs Linux, and root.")
@click.option("--plant", type=click.Choice([*BUGS, "all"]), help="Plant a bug, and succeed only if it is caught.")
def main(plant: str | None, **options) -> None:
    """Kill agentlog again and again under a mixed load, and check its promises against what the clients saw."""
    plan = Plan(**options)
    if plant:
        missed = [name for name in (BUGS if plant == "all" else [plant]) if not _catches(plan, name)]
        sys.exit(1 if missed else 0)
    folder, began = Path(tempfile.mkdtemp(prefix="agentlog-drill-")), monotonic()
    evidence = asyncio.run(drill(plan, folder))
    findings = check(evidence)
    click.echo(
        f"Seed {plan.seed}, {'SQLite' if plan.nodes == 1 else f'{plan.nodes} nodes'}, {monotonic() - began:.0f} s"
    )
    for name, count in _figures(evidence).items():
        click.echo(f"{count:>10,}  {name}")
    for promise in Promise:
        details = [finding.detail for finding in findings if finding.broken == promise]
        click.echo(f"{f'BROKEN {len(details)}' if details else 'held':>10}  {promise}")
        for detail in details[:SHOWN]:
            click.echo(f"{'':14}{detail}")
    if findings:
        sys.exit(f"The servers' files are in {folder}")
    shutil.rmtree(folder)


def _catches(plan: Plan, name: str) -> bool:
    bug = BUGS[name]
    for attempt in range(TRIES):
        with tempfile.TemporaryDirectory(prefix="agentlog-drill-") as folder:
            planted = replace(plan, seed=plan.seed + attempt, nodes=bug.nodes, power_cuts=bug.power_cuts, bug=name)
            findings = check(asyncio.run(drill(planted, Path(folder))))
        if caught := [finding.detail for finding in findings if finding.broken == bug.breaks]:
            click.echo(f"caught {name} ({bug.breaks}): {caught[0]}")
            return True
    click.echo(f"MISSED {name}")
    return False


def _figures(evidence: Evidence) -> dict[str, int]:
    jobs = [job for job in evidence.jobs.values() if job.door != "fork"]
    forks = [fork for job in jobs for fork in job.forks]
    endings = Counter(f"ended {job.code}" for job in jobs)
    types = Counter(kind for stream in evidence.streams.values() for _, kind in stream)
    return {
        **dict(sorted(evidence.counts.items())),
        "requests": len(jobs),
        **Counter(f"requests by {job.door}" for job in jobs),
        "requests to the python agent": sum(job.request.get("agent") == "claims" for job in jobs),
        "runs paused for authorization": sum(job.was_paused for job in jobs),
        "long sleeps": sum(SLOWLY in job.request.get("message", "") for job in jobs),
        **dict(endings.most_common()),
        "recoveries": types["run.recovered"],
        "events of runs": types.total(),
        "events shown to clients": sum(len(shown.events) for job in jobs for shown in job.deliveries),
        "writes": sum(len(job.writes) for job in jobs),
        **Counter(f"writes to {write.tool}" for job in jobs for write in job.writes),
        "forks": len(evidence.forks),
        "forks that may write": sum(bool(fork.run_ids) for fork in forks),
        **Counter(f"forks that may write ended {fork.code}" for fork in forks if fork.outcomes),
        "writes of forks": sum(len(fork.writes) for fork in forks),
        "prompt changes": len(evidence.revisions),
    }


if __name__ == "__main__":
    main()
