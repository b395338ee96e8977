"""`agentlog run`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from agentlog.cli.shared import config_option, json_option, print_json, printable, with_location
from agentlog.diagnostics import log_to_stderr
from agentlog.errors import UserError
from agentlog.log.events import Json
from agentlog.log.location import Location

LISTS = ("agents", "order", "workers")
GROUPS = {
    "budget": ("max_calls", "max_tokens", "max_cost", "max_seconds"),
    "context": ("window", "max_chars", "hide_own"),
}


@click.command()
@click.argument("prompt", required=False)
@click.option("--prompt", "prompt_option", hidden=True)
@config_option
@click.option("--demo", is_flag=True, help="Use the two mock agents. Ignored with --config.")
@click.option("--team", help="A team of the catalog, with its options.")
@click.option("--agents", metavar="A,B", help="Who takes part. By default, every enabled agent.")
@click.option("--strategy", help="auto, broadcast, sequential, debate, supervisor, consensus or relay.")
@click.option("--rounds", type=int, help="For broadcast, debate and relay.")
@click.option("--judge", help="For debate and consensus.")
@click.option("--order", metavar="A,B", help="For sequential and relay.")
@click.option("--workers", metavar="A,B", help="For supervisor.")
@click.option("--timeout", type=float, help="Seconds for each call.")
@click.option("--session", "session_id", help="Remember, and be remembered, in this session.")
@click.option("--max-calls", type=int, help="Stop the run past this many calls.")
@click.option("--max-tokens", type=int, help="Stop the run past this many tokens.")
@click.option("--max-cost", type=float, help="Stop the run past this cost.")
@click.option("--max-seconds", type=float, help="Stop the run after this long.")
@click.option("--window", type=int, help="Keep only this many remembered messages.")
@click.option("--max-chars", type=int, help="Cut each reply that is passed on to this length.")
@click.option("--hide-own", is_flag=True, default=None, help="Hide debaters' own earlier replies from them.")
@click.option("--cache/--no-cache", default=None, help="Reuse model replies, or do not.")
@click.option("--url", help="Run on this server. By default, on the one that holds the data folder, or else here.")
@click.option("--token", envvar="DS_AGENT_TOKEN", show_envvar=True, help="For a server that needs one.")
@click.option("--quiet", "-q", is_flag=True, help="Print the answer alone.")
@json_option
@with_location
async def run(
    location: Location,
    config_file: Path | None,
    demo: bool,
    url: str | None,
    token: str | None,
    quiet: bool,
    as_json: bool,
    **options: Any,
) -> int:
    """Run a team, and show it at work. A PROMPT of - is read from standard input.

    The answer goes to standard output, and all else to standard error. Ctrl-C cancels the run.
    """
    from agentlog.catalog.config import load_config
    from agentlog.cli.running import run_here, run_there
    from agentlog.cli.stage import Stage
    from agentlog.engine.team.runs import RunRequest
    from agentlog.log.sqlite import InUse

    log_to_stderr("error")
    event, demo = _event(options), demo and not config_file
    if demo and "team" not in event:
        event.setdefault("agents", ["alpha", "beta"])
    request, config = RunRequest.read(event), load_config(config_file) if config_file else None
    with Stage(quiet=quiet or as_json) as stage:
        result = None
        if not (url or (location.database_url and location.server_url())):
            with suppress(InUse):
                result = await run_here(location, config, demo, request, stage.show)
        if result is None:
            url, own_token = (url, None) if url else (location.server_url(), location.admin_token())
            if not url:
                raise UserError(f"another command is writing to {location.data_dir}: try again when it is done")
            if config:
                raise UserError("a server runs its own agents: leave out --config, or give another --data-dir")
            result = await run_there(url, token or own_token, event, stage.show)
        if meta := result.get("meta"):
            for note in meta.get("notes", ()):
                stage.say(f"note: {note}", "yellow")
            stage.say(f"{meta['elapsed_seconds']:.2f} s, {meta['usage']['total']['total_tokens']:,} tokens\n", "bold")
    if as_json:
        print_json(result)
    elif "final" in result:
        click.echo(printable(result["final"]))
    else:
        click.echo(printable(f"{result['code']}: {result.get('detail', result['error'])}"), err=True)
    return 0 if "final" in result else 1


def _event(options: dict[str, Any]) -> Json:
    """The body that `/run` would be sent."""
    prompt = options.pop("prompt") or options["prompt_option"]
    event = {name: value for name, value in options.items() if value is not None and name != "prompt_option"}
    try:
        event["prompt"] = sys.stdin.buffer.read().decode("utf-8-sig") if prompt == "-" else prompt
        "".join(map(str, event.values())).encode()
    except UnicodeError:
        raise UserError("the prompt and the options must be UTF-8 text") from None
    for name in event.keys() & LISTS:
        event[name] = [word.strip() for word in event[name].split(",") if word.strip()]
    for group, names in GROUPS.items():
        if given := {name: event.pop(name) for name in names if name in event}:
            event[group] = given
    return {"type": "run", **event}
