"""`agentlog rotate-key`."""

import os

import click

from agentlog.audit.rotation import NEW_KEY_VARIABLE, rotate
from agentlog.catalog.catalog import read_catalog
from agentlog.cli.display import GOOD, bullets, plain, show
from agentlog.cli.options import json_option, with_location
from agentlog.cli.output import print_json
from agentlog.log.keys import KEY_FILE
from agentlog.log.location import Location
from agentlog.runtime.operations import COMMAND_ACTOR


@click.command("rotate-key")
@json_option
@with_location
async def rotate_key(location: Location, as_json: bool) -> None:
    """Replace the master key. Stop every server first.

    A key in master.key is replaced there. If it is in AGENTLOG_KEY, give the new one in AGENTLOG_NEW_KEY.
    """
    handover = await rotate(location, COMMAND_ACTOR)
    if as_json:
        print_json(handover)
        return
    if os.environ.get("AGENTLOG_KEY"):
        where = f"Set AGENTLOG_KEY to the value of {NEW_KEY_VARIABLE} on every node, and keep a copy."
    else:
        where = f"The new key is in {location.data_dir / KEY_FILE}. Keep a copy in another place."
    advice = [
        where,
        "Earlier backups still need the old key. Take a new one.",
        f"Give your auditors the new public key: {handover['new']}",
        f"The old one, {handover['old']}, signed up to checkpoint {handover['checkpoint']}.",
    ]
    async with location.open(write=False) as store:
        apps = (await read_catalog(store)).apps.values()
    if derived := ", ".join(app.id for app in apps if app.callback_url and not app.callback_secret):
        advice.append(f"The first key can still sign notices to: {derived}. If it leaked, give each a callback_secret.")
    show(plain("The master key has been replaced.", f"bold {GOOD}"), bullets(plain("•", "dim"), advice))
