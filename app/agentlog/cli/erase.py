"""`agentlog erase`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from pydantic import TypeAdapter

from agentlog.audit.chain import counted
from agentlog.audit.erasure_list import list_erasures
from agentlog.audit.erasure_plan import ErasurePlan, Scope
from agentlog.catalog.problems import validate
from agentlog.cli import display
from agentlog.cli.display import bullets, plain, show
from agentlog.cli.options import json_option, server_options, with_location
from agentlog.cli.output import print_json
from agentlog.cli.selection import checked_filter, filter_options, given_filters, resolve_run
from agentlog.errors import UserError
from agentlog.log.location import Location
from agentlog.runtime.operations import Target, open_operations
from agentlog.runtime.queries import open_queries

MAX_REMARKS = 20
_SCOPE = TypeAdapter(Scope)


@click.command()
@click.argument("run", required=False)
@filter_options
@click.option("--reason", help="Why. It stays on the record.")
@click.option("--imported-history", is_flag=True, help="Erase the records that --history found in its files.")
@click.option(
    "--export",
    "list_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Erase nothing: write the list of all erasures so far, for `restore`.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would happen.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@server_options
@json_option
@with_location
async def erase(
    location: Location,
    run: str | None,
    reason: str | None,
    imported_history: bool,
    list_file: Path | None,
    dry_run: bool,
    yes: bool,
    token: str | None,
    url: str | None,
    as_json: bool,
    **filters: Any,
) -> int:
    """Erase, for good, all that was said in finished runs. The log still verifies."""
    given = given_filters(filters)
    if (run is not None) + bool(given) + imported_history + bool(list_file) != 1:
        raise click.UsageError("Give one of RUN, filters such as --subject, --imported-history and --export.")
    if list_file:
        return await _export_list(location, list_file, as_json)
    if as_json and not (yes or dry_run):
        raise click.UsageError("With --json, give --yes or --dry-run.")
    async with open_queries(location) as queries:
        await checked_filter(queries, filters)
        run_id = None if run is None else await resolve_run(queries.store, run)
        scope = validate(
            _SCOPE, given | {"run": run_id, "imported_history": imported_history or None, "reason": reason}
        )
        plan = await queries.plan_erasure(scope)
        if not as_json:
            _show_plan(scope, plan)
        if not (yes or dry_run):
            continues = any(later.conversation == plan.conversation for later in plan.later_turns)
            if continues and click.confirm("\nErase the whole conversation instead?"):
                scope = Scope(conversation=plan.conversation, reason=reason)
                plan = await queries.plan_erasure(scope)
                _show_plan(scope, plan)
            click.confirm("\nThis cannot be undone. Erase?", abort=True)
            scope = scope.model_copy(update={"previewed": plan.digest})
    if not dry_run:
        async with open_operations(Target(location, url, token)) as operations:
            plan = await operations.erase(scope)
    if as_json:
        print_json({"erased": not dry_run, **asdict(plan)})
    elif not dry_run:
        erased = "the imported records" if imported_history else counted(plan.runs, "run")
        show(plain(f"\nErased {erased}.", f"bold {display.GOOD}"))
        for why, left in (("unfinished", plan.unfinished), ("held", plan.held)):
            if left:
                show(plain(f"Not erased, because {why}: {counted(len(left), 'run')}.", display.ODD))
        show(plain("Backups and exports that were made earlier still hold the text.", "dim"))
    return int(bool(plan.unfinished or plan.held) and not dry_run)


async def _export_list(location: Location, file: Path, as_json: bool) -> int:
    async with location.open(write=False) as store:
        erasures = await list_erasures(store)
    try:
        file.write_text(erasures.model_dump_json(indent=1) + "\n")
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}") from None
    if as_json:
        print_json({"file": str(file), "erasures": len(erasures.erased)})
    else:
        show(plain(f"Listed {counted(len(erasures.erased), 'erasure')} in {file}."))
    return 0


def _show_plan(scope: Scope, plan: ErasurePlan) -> None:
    if scope.imported_history:
        show(plain("Every record that was imported from a history file is to be erased, there too.", "bold"))
        return
    given = scope.selection.items()
    named = ", ".join(f"{'text' if k == 'q' else k} {' '.join(v) if isinstance(v, list) else v}" for k, v in given)
    show(plain(f"{named[0].upper()}{named[1:]}: {counted(plan.runs, 'run')} to erase.", "bold"))
    if plan.apps and not (scope.run or scope.conversation):
        show(plain(f"Matched in: {', '.join(plan.apps)}."))
    remarks = [f"Fork {fork[:12]} holds a copy, and is erased too." for fork in plan.forks]
    why = "it, or a turn that remembers it, is unfinished"
    remarks += [f"Run {run_id[:12]} is left as it is: {why}." for run_id in plan.unfinished]
    remarks += [f"Run {run_id[:12]} is held, and is left as it is." for run_id in plan.held]
    for later in plan.later_turns:
        effects = [f"quotes {'it' if scope.run else 'an erased turn'}, and keeps those words"] * later.quotes
        if not later.replayable:
            effects.append("will no longer replay")
        where = "" if later.conversation == plan.conversation else f" of conversation {later.conversation}"
        remarks.append(f"Turn {later.turn} ({later.run_id[:12]}){where} {'; it '.join(effects)}.")
    if len(remarks) > MAX_REMARKS:
        remarks[MAX_REMARKS:] = [f"And {len(remarks) - MAX_REMARKS:,} more; --dry-run --json lists them."]
    if remarks:
        show(bullets(plain("!", display.ODD), remarks))
    if conversations := {later.conversation for later in plan.later_turns}:
        which = conversations.pop() if len(conversations) == 1 else "ID"
        show(plain(f"To erase those too: agentlog erase --conversation {which}", "dim"))
