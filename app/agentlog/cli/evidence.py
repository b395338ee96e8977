"""`agentlog checkpoint` and `export`: proof to hand to others."""

import os
import shlex
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import click

from agentlog.audit.chain import Tampered, counted
from agentlog.audit.checkpoints import Signer, find_checkpoint, is_covered
from agentlog.cli.options import json_option, with_location
from agentlog.cli.output import print_json, printable
from agentlog.cli.selection import resolve_run
from agentlog.errors import UserError
from agentlog.log.location import Location
from agentlog.log.runs import find_run
from agentlog.log.store import Store
from agentlog.runtime.operations import Target, open_operations
from agentlog.runtime.queries import open_queries


@click.command()
@click.argument("run")
@click.option("-o", "--output", metavar="FILE", help="Where to write; - for standard output. [default: RUN.jsonl]")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@json_option
@with_location
async def export(location: Location, run: str, output: str | None, force: bool, as_json: bool) -> None:
    """Write a run, the earlier turns of its conversation and their proof to one file, which verifies and replays."""
    async with open_queries(location) as queries:
        run_id, keys = await resolve_run(queries.store, run), await queries.keys()
        path = Path(output or f"{run_id}.jsonl")
        if output != "-" and path.exists() and not (force and path.is_file()):
            raise UserError(f"{path} exists: give another name, or --force")
        await _sign_if_needed(location, queries.store, run_id)
        try:
            await _write_export(queries.export(run_id), None if output == "-" else path)
        except Tampered as fault:
            raise click.ClickException(printable(f"the run does not verify: {fault}")) from None
        row = await find_run(queries.store, run_id)
    if output == "-":
        return
    assert row
    key = Signer(keys).key
    if as_json:
        print_json({"run_id": run_id, "file": str(path), "turns": row.turn, "key": key})
        return
    from agentlog.cli.display import hint, plain, show

    earlier = f" and {counted(row.turn - 1, 'earlier turn')}" if row.turn > 1 else ""
    show(plain(f"Wrote run {run_id}{earlier} to {path}."))
    show(hint(f"Anyone can check it: agentlog verify {shlex.quote(str(path))} --public-key {key}"))


async def _write_export(lines: AsyncIterator[bytes], path: Path | None) -> None:
    """To standard output, or to a private file that appears whole or not at all."""
    if path is None:
        async for line in lines:
            sys.stdout.buffer.write(line)
        return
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
