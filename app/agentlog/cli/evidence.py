"""`agentlog checkpoint` and `export`: proof to hand to others."""

import os
import shlex
import sys
import tempfile
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import click

from agentlog.audit.chain import counted
from agentlog.audit.checkpoints import Signer, find_checkpoint, is_covered
from agentlog.cli.options import json_option, with_location
from agentlog.cli.output import print_json, printable
from agentlog.cli.selection import checked_filter, filter_options, given_filters, refusing_altered_runs, resolve_run
from agentlog.errors import UserError
from agentlog.log.location import Location
from agentlog.log.runs import RunRow, find_run
from agentlog.log.store import Store
from agentlog.runtime.operations import Target, open_operations
from agentlog.runtime.queries import open_queries

STANDARD_OUTPUT = Path("-")


@click.command()
@click.argument("run", required=False)
@filter_options
@click.option("-o", "--output", metavar="FILE", help="Where to write; - for standard output. [default: RUN.jsonl]")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@json_option
@with_location
async def export(
    location: Location, run: str | None, output: str | None, force: bool, as_json: bool, **filters: Any
) -> None:
    """Write a run, the earlier turns of its conversation and their proof to one file, which verifies and replays.

    With filters in place of RUN, write every run that matches to one file.
    """
    if (run is not None) == bool(given_filters(filters)):
        raise click.UsageError("Give either a RUN, or filters such as --subject.")
    if run is None:
        await _export_many(location, filters, output, force, as_json)
        return
    async with open_queries(location) as queries:
        run_id, keys = await resolve_run(queries.store, run), await queries.keys()
        path = Path(output or f"{run_id}.jsonl")
        _check_free(path, force)
        await _sign_if_needed(location, queries.store, run_id)
        await _write_export(queries.export(run_id), path)
        row = await find_run(queries.store, run_id)
    if output == "-":
        return
    assert row
    key = Signer(keys).key
    if as_json:
        print_json({"run_id": run_id, "file": str(path), "turns": row.turn, "key": key})
        return
    earlier = f" and {counted(row.turn - 1, 'earlier turn')}" if row.turn > 1 else ""
    _show_written(f"Wrote run {run_id}{earlier} to {path}.", path, key)


async def _export_many(
    location: Location, filters: dict[str, Any], output: str | None, force: bool, as_json: bool
) -> None:
    from agentlog.audit.bundle import last_turns

    if output is None:
        raise click.UsageError("With filters, give -o FILE.")
    _check_free(path := Path(output), force)
    by_app: Counter[str] = Counter()
    async with open_queries(location) as queries:
        only, key = await checked_filter(queries, filters), Signer(await queries.keys()).key
        if not (await queries.find(only, 1)).runs:
            raise click.ClickException("no runs match")
        await _sign_if_needed(location, queries.store)

        async def counting() -> AsyncIterator[RunRow]:
            async for run in queries.each(only):
                by_app[run.owner] += 1
                yield run

        await _write_export(queries.export_many(last_turns(counting())), path)
    if output != "-" and as_json:
        print_json({"file": output, "runs": by_app.total(), "apps": sorted(by_app), "key": key})
    elif output != "-":
        wrote = f"Wrote {counted(by_app.total(), 'run')}, and any earlier turns, to {path}."
        _show_written(f"{wrote}\nMatched in: {', '.join(sorted(by_app))}.", path, key)


def _check_free(path: Path, force: bool) -> None:
    if path != STANDARD_OUTPUT and path.exists() and not (force and path.is_file()):
        raise UserError(f"{path} exists: give another name, or --force")


def _show_written(summary: str, path: Path, key: str) -> None:
    from agentlog.cli.display import hint, plain, show

    show(plain(summary))
    show(hint(f"Anyone can check it: agentlog verify {shlex.quote(str(path))} --public-key {key}"))


async def _write_export(lines: AsyncIterator[bytes], path: Path) -> None:
    """To standard output, or to a private file that appears whole or not at all."""
    with refusing_altered_runs():
        if path == STANDARD_OUTPUT:
            async for line in lines:
                sys.stdout.buffer.write(line)
        else:
            await _write_file(lines, path)


async def _write_file(lines: AsyncIterator[bytes], path: Path) -> None:
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, "export")
            draft.touch(mode=0o600)
            with draft.open("wb") as file:
                async for line in lines:
                    file.write(line)
            draft.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


@click.command()
@click.argument("number", required=False, type=click.IntRange(1, 2**62))
@json_option
@with_location
async def checkpoint(location: Location, number: int | None, as_json: bool) -> None:
    """Print the latest signed checkpoint, or an earlier one, with the public key. It is always JSON.

    Keep it where this machine's operators cannot change it, and give it to `agentlog verify --checkpoint`.
    """
    async with location.open(write=False) as store:
        if number is None:
            try:
                await _sign_if_needed(location, store)
            except UserError as error:
                _warn_unsigned(error)
        if not (found := await find_checkpoint(store, number)):
            raise UserError(f"there is no checkpoint {number or 'yet'}")
    print_json(found)


async def _sign_if_needed(location: Location, store: Store, stream: str | None = None) -> None:
    """In a read-only folder, such as a backup's, only what is signed already can be proved."""
    if await is_covered(store, stream):
        return
    if not location.database_url and not os.access(location.data_dir, os.W_OK):
        _warn_unsigned(f"{location.data_dir} is read-only")
        return
    async with open_operations(Target(location), "sign") as operations:
        await operations.sign(stream)


def _warn_unsigned(reason: object) -> None:
    click.echo(printable(f"warning: the newest events cannot be signed, because {reason}"), err=True)
