"""`agentlog export`."""

import shlex
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import click

from agentlog.audit.chain import Tampered, counted
from agentlog.audit.checkpoints import Signer, is_covered
from agentlog.audit.export import export_lines
from agentlog.cli.display import hint, plain, show
from agentlog.cli.shared import json_option, print_json, printable, with_location
from agentlog.cli.sources import resolve_run
from agentlog.errors import UserError
from agentlog.log.keys import load_keys
from agentlog.log.location import Location
from agentlog.log.runs import find_run
from agentlog.runtime.operations import Target, open_operations


@click.command()
@click.argument("run")
@click.option("-o", "--output", metavar="FILE", help="Where to write; - for standard output. [default: RUN.jsonl]")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@json_option
@with_location
async def export(location: Location, run: str, output: str | None, force: bool, as_json: bool) -> None:
    """Write a run, the earlier turns of its conversation and their proof to one file, which verifies and replays."""
    async with location.open(write=False) as store:
        run_id, keys = await resolve_run(store, run), await load_keys(store, location.data_dir)
        path = Path(output or f"{run_id}.jsonl")
        if output != "-" and path.exists() and not (force and path.is_file()):
            raise UserError(f"{path} exists: give another name, or --force")
        if not await is_covered(store, run_id):
            async with open_operations(Target(location), "sign") as operations:
                await operations.sign(run_id)
        try:
            await _write(export_lines(store, keys, run_id), None if output == "-" else path)
        except Tampered as fault:
            raise click.ClickException(printable(f"the run does not verify: {fault}")) from None
        row = await find_run(store, run_id)
    if output == "-":
        return
    assert row
    key = Signer(keys).key
    if as_json:
        print_json({"run_id": run_id, "file": str(path), "turns": row.turn, "key": key})
        return
    earlier = f" and {counted(row.turn - 1, 'earlier turn')}" if row.turn > 1 else ""
    show(plain(f"Wrote run {run_id}{earlier} to {path}."))
    show(hint(f"Anyone can check it: agentlog verify {shlex.quote(str(path))} --public-key {key}"))


async def _write(lines: AsyncIterator[bytes], path: Path | None) -> None:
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
