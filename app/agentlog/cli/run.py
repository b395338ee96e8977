"""`agentlog run`."""

import sys
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import click
from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from agentlog.cli.display import duration, indented, plain
from agentlog.cli.options import config_option, json_option, on_interrupt, subject_options, with_location
from agentlog.cli.output import print_json, printable
from agentlog.diagnostics import log_to_stderr
from agentlog.errors import UserError
from agentlog.log.events import Json
from agentlog.log.location import Location
from agentlog.runtime.operations import Operations, Target, open_operations

LISTS = ("agents", "order", "workers")
GROUPS = {
    "budget": ("max_calls", "max_tokens", "max_cost", "max_seconds"),
    "context": ("window", "max_chars", "hide_own"),
}
REPLY_CHARS = 2000  # of each step; `agentlog trace` has the rest


@click.command()
@click.argument("prompt", required=False)
@click.option("--prompt", "prompt_option", hidden=True)
@config_option
@click.option("--demo", is_flag=True, help="Use the two mock agents. Ignored with --config.")
@click.option("--team", help="A team of the catalog, with its options.")
@click.option("--agents", metavar="A,B", help="Who takes part. By default, every enabled agent.")
@click.option("--app", help="Run as this app, with its agents' tools and its quota. It takes an admin.")
@click.option("--strategy", help="auto, broadcast, sequential, debate, supervisor, consensus or relay.")
@click.option("--rounds", type=int, help="For broadcast, debate and relay.")
@click.option("--judge", help="For debate and consensus.")
@click.option("--order", metavar="A,B", help="For sequential and relay.")
@click.option("--workers", metavar="A,B", help="For supervisor.")
@click.option("--timeout", type=float, help="Seconds for each call.")
@click.option("--session", "session_id", help="Remember, and be remembered, in this session.")
@subject_options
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
    from agentlog.engine.team.runs import RunRequest

    log_to_stderr("error")
    event, demo = _request_body(options), demo and not config_file
    if demo and "team" not in event:
        event.setdefault("agents", ["alpha", "beta"])
    request, config = RunRequest.read(event), load_config(config_file) if config_file else None
    with RunProgress(quiet=quiet or as_json) as progress:
        async with open_operations(Target(location, url, token), "run", config, demo=demo) as operations:
            run_id = (await operations.start(request)).run_id
            on_interrupt(partial(_cancel, operations, run_id))
            async for latest in operations.follow(run_id):
                progress.show(latest)
            if "result" not in latest:  # only a repeated request resumes such a run, and a command repeats none
                await _cancel(operations, run_id)
                raise UserError(f"hub {latest['hub']!r} refused the app's credentials, so run {run_id} is given up")
        result = latest["result"]
        if meta := result.get("meta"):
            for note in meta.get("notes", ()):
                progress.say(f"note: {note}", "yellow")
            progress.say(
                f"{meta['elapsed_seconds']:.2f} s, {meta['usage']['total']['total_tokens']:,} tokens\n", "bold"
            )
    if as_json:
        print_json(result)
    elif "final" in result:
        click.echo(printable(result["final"]))
    else:
        click.echo(printable(f"{result['code']}: {result.get('detail', result['error'])}"), err=True)
    return 0 if "final" in result else 1


async def _cancel(operations: Operations, run_id: str) -> None:
    """Otherwise the run would go on without the command, or be recovered by the next server."""
    try:
        await operations.cancel(run_id)
    except UserError as error:
        click.echo(printable(f"warning: the run is not cancelled: {error}"), err=True)


def _request_body(options: dict[str, Any]) -> Json:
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


class RunProgress:
    def __init__(self, *, quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet, highlight=False)
        self._working: dict[str, tuple[str, str]] = {}  # by step: its title, and the end of its reply so far
        self._live = Live(console=self._console, transient=True, redirect_stdout=False, redirect_stderr=False)

    def __enter__(self) -> "RunProgress":
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def say(self, text: str, style: str = "") -> None:
        self._console.print(plain(text, style), soft_wrap=True)

    def show(self, event: Json) -> None:
        """Take one event, as `projections.team.public_event` puts it."""
        step = event.get("step", "")
        match event["type"]:
            case "run.accepted":
                self.say(f"{event['strategy']}: {', '.join(event.get('agents', ()))} (run {event['run_id']})", "bold")
            case "step.started":
                agent = event.get("agent", "")
                self._working[step] = step if step.endswith(agent) else f"{step} ({agent})", ""
            case "step.streamed":
                title, text = self._working[step]
                self._working[step] = title, (text + event.get("text", ""))[-REPLY_CHARS:]
            case "step.finished":
                self._show_outcome(event, "cached" if event.get("cached") else "done", "green", event.get("text", ""))
            case "approval.requested":
                self._working.pop(step)
                self.say(f"{step}: waiting for a person; see agentlog approvals", "yellow")
            case "approval.decided":
                self.say(f"{step}: {event['decision']}", "green" if event["decision"] == "approved" else "red")
            case "step.failed":
                self._show_outcome(event, event["reason"], "red", event.get("detail", ""))
        if self._console.is_terminal:  # thousands of steps may be at work, and only a screenful is shown
            shown = islice(self._working.values(), self._console.height)
            self._live.update(Group(*(self._line(title, text) for title, text in shown)))

    def _show_outcome(self, event: Json, status: str, color: str, text: str) -> None:
        title, _ = self._working.pop(event["step"])
        self.say(f"{title}: {status}, {duration(event['ms'])}", color)
        more = f" [{len(text) - REPLY_CHARS:,} more characters]" if len(text) > REPLY_CHARS else ""
        self._console.print(indented(text[:REPLY_CHARS] + more, "dim"), soft_wrap=True)

    def _line(self, title: str, text: str) -> Spinner:
        room = max(1, self._console.width - len(title) - 6)
        line = Text.assemble(plain(title, "cyan"), "  ", plain(" ".join(text.split())[-room:], "dim"))
        return Spinner("dots", line)
