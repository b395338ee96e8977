"""`agentlog checkpoint`."""

import click

from agentlog.audit.checkpoints import find_checkpoint, is_covered
from agentlog.cli.shared import json_option, print_json, printable, with_location
from agentlog.errors import UserError
from agentlog.log.location import Location
from agentlog.runtime.operations import Target, open_operations


@click.command()
@click.argument("number", required=False, type=click.IntRange(1, 2**62))
@json_option
@with_location
async def checkpoint(location: Location, number: int | None, as_json: bool) -> None:
    """Print the latest signed checkpoint, or an earlier one, with the public key. It is always JSON.

    Keep it where this machine's operators cannot change it, and give it to `agentlog verify --checkpoint`.
    """
    async with location.open(write=False) as store:
        if number is None and not await is_covered(store):
            try:
                async with open_operations(Target(location), "sign") as operations:
                    await operations.sign()
            except UserError as error:
                click.echo(printable(f"warning: the newest events cannot be signed, because {error}"), err=True)
        if not (found := await find_checkpoint(store, number)):
            raise UserError(f"there is no checkpoint {number or 'yet'}")
    print_json(found)
