"""Every background job, by the name that the process's log gives it. One that raises is restarted."""

from functools import partial
from typing import TYPE_CHECKING

from agentlog.audit import checkpoints
from agentlog.background import Job, every
from agentlog.engine.python.watchdog import name_blockers
from agentlog.engine.team.history import follow_erasures
from agentlog.log.event import SECOND, now
from agentlog.log.events.catalog import CATALOG
from agentlog.runtime.telemetry import job as telemetry

if TYPE_CHECKING:
    from agentlog.runtime.runtime import Runtime

SESSION_SWEEP_SECONDS = 60  # a session counts as ended from the moment that it expires; the sweep only records that
CLOSED_SESSIONS_SECONDS = 86400  # after the start, this is only for what a dead node has left
STRANDED_SECONDS = 600  # no change of the catalog or of a session that still lives takes this long
WAITS_SECONDS = 1  # so a wait may end this much after its deadline


def common_jobs(runtime: "Runtime") -> dict[str, Job]:
    """Those of every runtime, even a one-off command's."""
    return {"catalog": runtime.catalog.keep_current, "follower": runtime.store.follower.run}


def server_jobs(runtime: "Runtime") -> dict[str, Job]:
    engine, recovery = runtime.engine, runtime.engine.recovery
    jobs: dict[str, Job] = {
        "recovery": recovery.keep_recovering,
        "orphaned runs": recovery.watch_for_orphans,
        "cancellations": engine.cancellations.follow,
        "waits": every(WAITS_SECONDS, engine.waits.end_due),
        "relayed decisions": engine.decisions.hear_relays,
        "hub upkeep": runtime.hubs.keep_up,
        "notices": runtime.notices.keep_sending,
        "session sweep": every(SESSION_SWEEP_SECONDS, runtime.teams.sessions.clean_up),
        "closed sessions": every(CLOSED_SESSIONS_SECONDS, runtime.teams.sessions.tidy_closed),
        "stranded secrets": every(STRANDED_SECONDS, partial(drop_stranded_secrets, runtime)),
        "checkpoints": every(checkpoints.INTERVAL, partial(checkpoints.sign_new_events, runtime.store, runtime.signer)),
        "refusals": runtime.refusals.keep_recording,
        "interrupted erasure": runtime.eraser.finish_interrupted,
        "blocked loop": name_blockers,
        "retention": partial(runtime.eraser.keep_retention, lambda: runtime.catalog.retention_days),
        "erasure of leftover forks": runtime.eraser.keep_erasing_leftovers,
        "erasure from the cache": engine.forget_erased,
        "erasure from history files": partial(follow_erasures, engine),
    }
    if telemetry.is_configured():
        jobs["traces"] = partial(telemetry.keep_exporting, runtime.store, runtime.location)
    if runtime.history:
        jobs["history file"] = runtime.history.keep_file_current
    return jobs


async def drop_stranded_secrets(runtime: "Runtime") -> None:
    """Those that a crash has left in the vault with no event that names them."""

    async def named_by(stream: str) -> set[str]:
        catalog, sessions = runtime.catalog, runtime.teams.sessions
        return await (catalog.secret_names() if stream == CATALOG else sessions.secret_names(stream))

    await runtime.catalog.vault.settle(now() - STRANDED_SECONDS * SECOND, named_by)
