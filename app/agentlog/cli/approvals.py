"""`agentlog approvals`."""

import click
import orjson

from agentlog.cli.display import GOOD, facts, hint, indented, plain, show
from agentlog.cli.options import json_option, with_location
from agentlog.cli.output import print_json
from agentlog.log.event import to_the_second
from agentlog.log.events import Json
from agentlog.log.location import Location
from agentlog.runtime.operations import running_server
from agentlog.runtime.remote import RemoteOperations


@click.command()
@click.argument("decision", required=False, type=click.Choice(["approve", "reject"]))
@click.argument("approval_id", metavar="[ID]", required=False)
@click.option("--reason", default="", help="Why. It is recorded, and the model is told the reason for a rejection.")
@click.option("--token", envvar="DS_AGENT_TOKEN", show_envvar=True, help="Your own token, as a named person.")
@click.option("--url", help="The server. [default: the one that holds --data-dir]")
@json_option
@with_location
async def approvals(
    location: Location,
    decision: str | None,
    approval_id: str | None,
    reason: str,
    token: str | None,
    url: str | None,
    as_json: bool,
) -> None:
    """List the calls that are waiting for a person, or approve or reject one. It asks a running server."""
    if decision and not approval_id:
        raise click.UsageError(f"Say which one to {decision}: `agentlog approvals` lists their ids.")
    async with RemoteOperations(running_server(location, url, token)) as server:
        if decision and approval_id:
            shown = [answer := await server.decide(approval_id, decision, reason)]
        else:
            shown = [approval async for approval in server.approvals()]
            answer = {"approvals": shown}
    if as_json:
        print_json(answer)
        return
    for approval in shown:
        _show_approval(approval)
    if decision:
        show(plain(f"{answer['status'].capitalize()} by {answer['decided_by']}.", f"bold {GOOD}"))
    elif shown:
        show(hint("To decide: agentlog approvals approve|reject ID --reason TEXT"))
    else:
        show(plain("No approval is waiting."))


def _show_approval(approval: Json) -> None:
    """The arguments are shown whole, since they are what is approved."""
    if "altered" in approval:
        show(plain(f"Run {approval['run_id']} does not verify: {approval['altered']}", "bold"), "")
        return
    what = f"{approval['tool']} at {approval['hub']}" if approval["hub"] else approval["tool"] or approval["step"]
    expiry = approval["status"] == "waiting" and f"expires {to_the_second(approval['expires_at'])} UTC"
    fork = approval["forked_from"] and f"in a fork of run {approval['forked_from']}"
    show(plain(approval["id"], "bold"), facts(what, approval["agent"], f"for {approval['started_by']}", fork, expiry))
    show(indented(orjson.dumps(approval["arguments"], option=orjson.OPT_INDENT_2).decode()), "")
