"""What makes an async function a command: the options that several take, the event loop, and Ctrl-C."""

import asyncio
import re
import signal
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeVar

import click

from agentlog.errors import UserError
from agentlog.log.location import Location

Command = TypeVar("Command", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_config = partial(
    click.option, "--config", "config_file", type=click.Path(path_type=Path), help="A YAML or JSON config file."
)
config_option, required_config_option = _config(), _config(required=True)

_UNDECODED = re.compile("[\ud800-\udfff]")


def server_options(command: Command) -> Command:
    token = click.option(
        "--token", envvar="DS_AGENT_TOKEN", show_envvar=True, help="An admin token, if a server holds the folder."
    )
    url = click.option(
        "--url", help="That server's address, if its certificate is for another name than it listens on."
    )
    return token(url(command))


def on_interrupt(cancel: Callable[[], Awaitable[object]]) -> None:
    """The first Ctrl-C calls `cancel`. A second one leaves at once."""
    loop, pending = asyncio.get_running_loop(), []  # the loop keeps only weak references to its tasks

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        loop.call_soon_threadsafe(lambda: pending.append(asyncio.ensure_future(cancel())))

    signal.signal(signal.SIGINT, interrupt)


def unwind_on_termination() -> None:
    """Have SIGTERM and SIGHUP end the command as Ctrl-C does, so that it deletes its temporary files."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        return

    def terminate(*_: object) -> None:
        assert task
        if not (loop.is_closed() or task.cancelling()):  # a second signal must not cut the cleaning up short
            loop.call_soon_threadsafe(task.cancel)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under `nohup`
            signal.signal(number, terminate)


def with_location(command: Callable[..., Coroutine[Any, Any, int | None]]) -> Callable[..., None]:
    """Make an async function a command's body. It is given a `location`, and returns the exit status."""

    @click.option(
        "--data-dir",
        envvar="AGENTLOG_DATA_DIR",
        show_envvar=True,
        default="./agentlog-data",
        show_default=True,
        type=click.Path(file_okay=False, path_type=Path),
        help="The folder of the log and its key.",
    )
    @click.option(
        "--database-url", envvar="AGENTLOG_DATABASE_URL", show_envvar=True, help="Keep the log in PostgreSQL."
    )
    @wraps(command)
    def run(data_dir: Path, database_url: str | None, **options: Any) -> None:
        if any(isinstance(value, str) and _UNDECODED.search(value) for value in options.values()):
            raise UserError("arguments and options must be UTF-8 text")
        with asyncio.Runner(loop_factory=_new_loop) as runner:
            try:
                sys.exit(runner.run(command(location=Location(data_dir, database_url), **options)))
            except asyncio.CancelledError:  # by `unwind_on_termination`
                raise KeyboardInterrupt from None

    return run


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    class Loop(uvloop.Loop):
        """uvloop connects and spawns in C, where the audit hook that watches python agents would not see it."""

    def audited(method: str, event: str) -> None:
        def call(*arguments: Any, **options: Any) -> Any:
            sys.audit(event)
            return getattr(uvloop.Loop, method)(*arguments, **options)

        setattr(Loop, method, call)

    for method in ("create_connection", "create_unix_connection", "create_datagram_endpoint", "getaddrinfo"):
        audited(method, "agentlog.connect")
    for method in ("subprocess_exec", "subprocess_shell"):
        audited(method, "agentlog.spawn")
    return Loop()


def _parse_labels(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, str] | None:
    if not all("=" in label for label in given):
        raise click.BadParameter("give NAME=VALUE")
    return dict(label.split("=", 1) for label in given) or None


def subject_options(command: Command) -> Command:
    """For the commands that start a run."""
    subject = click.option("--subject", help="Whom the run is about, such as a customer's number.")
    labels = click.option(
        "--label", "labels", metavar="NAME=VALUE", multiple=True, callback=_parse_labels, help="Repeatable."
    )
    return subject(labels(command))
