"""`agentlog serve`."""

import asyncio
import base64
import gc
import os
import shlex
import signal
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click
import orjson

from agentlog.catalog.config import load_config
from agentlog.catalog.credentials import sign_in_fault, weakness
from agentlog.catalog.demo import APP_ID, demo_secret
from agentlog.catalog.reach import unreachable
from agentlog.cli.options import config_option, with_location
from agentlog.cli.output import printable
from agentlog.diagnostics import log_to_stderr
from agentlog.errors import Unavailable, UserError
from agentlog.log.location import Location
from agentlog.protocol import V1_PATH
from agentlog.runtime.reloading import reload_config
from agentlog.runtime.runtime import Runtime, open_runtime
from agentlog.web.server import Server, serving
from agentlog.web.service import Settings
from agentlog.web.tokens import Role

FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535), help="0 takes a free one.")
@config_option
@click.option("--demo", is_flag=True, help="Add two mock agents, a team and an app. Ignored with --config.")
@click.option("--token", envvar="DS_AGENT_TOKEN", show_envvar=True, help="An admin token.")
@click.option(
    "--role", "roles", multiple=True, metavar="ROLE:TOKEN", help="Repeatable. [env var: DS_AGENT_ROLES, as JSON]"
)
@click.option(
    "--history", envvar="DS_HISTORY_FILE", show_envvar=True, type=FILE, help="Turn /history on, in this file."
)
@click.option("--history-prompt-limit", type=click.IntRange(0), help="Cut prompts in the history to this length.")
@click.option("--history-final-limit", type=click.IntRange(0), help="Cut answers in the history to this length.")
@click.option(
    "--session-ttl", type=click.FloatRange(0, min_open=True), help="End team sessions idle for this many seconds."
)
@click.option("--max-sessions", type=click.IntRange(1), help="Past this many, end the least recently used.")
@click.option("--tls-cert", type=FILE, help="Serve HTTPS with this PEM certificate chain.")
@click.option("--tls-key", type=FILE, help="The certificate's private key.")
@click.option("--log-level", default="warning", show_default=True, type=click.Choice(["info", "warning", "error"]))
@with_location
async def serve(
    location: Location,
    config_file: Path | None,
    demo: bool,
    token: str | None,
    roles: tuple[str, ...],
    log_level: str,
    **flags: Any,
) -> None:
    """Serve MCP, the team API, the admin API and the console on one port. SIGHUP reloads the config file."""
    log_to_stderr(log_level)
    settings = Settings(tokens=_tokens(token, roles), **flags)
    if settings.tls_key and not settings.tls_cert:
        raise UserError("--tls-key needs --tls-cert")
    hangup = _on_signals(*[signal.SIGHUP] if sys.platform != "win32" else [])  # first, or one would end the start
    config, demo = load_config(config_file) if config_file else None, demo and not config_file
    _warn(config.warnings() if config else ())
    _warn(
        warning for role, secret in settings.tokens for warning in weakness(f"a token of the role {role.name}", secret)
    )
    stop = _on_signals(signal.SIGINT, signal.SIGTERM)
    _tune_process()
    try:
        async with open_runtime(location, "serve", config, demo=demo, settings=settings) as runtime:
            runtime.is_told_to_stop = stop.is_set
            async with serving(runtime, settings) as server:
                _warn(unreachable(runtime.catalog))
                runtime.supervise("reload", partial(_keep_reloading, runtime, config_file, hangup))
                gc.freeze()  # what was loaded at start is never garbage, so collections need not look at it
                click.echo(_greeting(server, demo))
                await stop.wait()
    except Unavailable:
        if not stop.is_set():  # otherwise it was waiting for the database, and stops as it was told to
            raise


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(printable(f"warning: {warning}"), err=True)


def _tokens(token: str | None, roles: tuple[str, ...]) -> tuple[tuple[Role, str], ...]:
    pairs = [(role, secret) for role, _, secret in (item.partition(":") for item in roles)]
    if not pairs and (text := os.environ.get("DS_AGENT_ROLES", "").strip()):
        try:
            pairs = list(orjson.loads(text).items())
        except (ValueError, AttributeError):
            raise UserError('DS_AGENT_ROLES must be a JSON object, such as {"user": "a-token"}') from None
    if token is not None:
        pairs.append(("admin", token))
    if not all(role in Role.__members__ and isinstance(secret, str) and secret.strip() for role, secret in pairs):
        raise UserError(
            f"each token must be text that is not empty, with one of the roles {', '.join(Role.__members__)}"
        )
    tokens = {(Role[role], secret.strip()) for role, secret in pairs}
    if len({secret for _, secret in tokens}) < len(tokens):
        raise UserError("one token is given two roles")
    for role, secret in tokens:
        if fault := sign_in_fault(secret):
            raise UserError(f"a token of the role {role.name} {fault}")
    return tuple(tokens)


async def _keep_reloading(runtime: Runtime, file: Path | None, hangup: asyncio.Event) -> None:
    while await hangup.wait():
        hangup.clear()
        await reload_config(runtime, file)


def _on_signals(*numbers: int) -> asyncio.Event:
    received, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in numbers:
        signal.signal(number, lambda *_: None if loop.is_closed() else loop.call_soon_threadsafe(received.set))
    return received


def _tune_process() -> None:
    sys.setswitchinterval(0.001)  # a commit's thread needs the interpreter several times, and would wait 5 ms for each
    gc.set_threshold(10_000, 1, 100)  # runs leave almost no cycles: keep each pause short, and full ones rare
    if sys.platform == "linux":  # each stream is a socket, and the usual soft limit is 1,024
        import resource

        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def _greeting(server: Server, demo: bool) -> str:
    keys, tokens = server.service.runtime.keys, server.service.tokens
    lines = []
    if demo:
        basic = base64.b64encode(f"{APP_ID}:{demo_secret(keys)}".encode()).decode()
        client = {
            "mcpServers": {"agentlog": {"url": server.url + V1_PATH, "headers": {"Authorization": f"Basic {basic}"}}}
        }
        run = orjson.dumps({"type": "run", "prompt": "hello", "strategy": "debate", "rounds": 1}).decode()
        token = "" if tokens.is_open else ' -H "Authorization: Bearer $TOKEN"'
        lines += [
            "An MCP client config for the demo app:",
            orjson.dumps(client, option=orjson.OPT_INDENT_2).decode(),
            "",
        ]
        lines += [
            "Ask the team:",
            f"curl -s {server.url}/run{token} -H 'Content-Type: application/json' -d {shlex.quote(run)}",
            "",
        ]
    if tokens.admin_token_file:
        lines.append(f"The admin token, for {server.url}/console, is in {tokens.admin_token_file}")
    return "\n".join([*lines, f"agentlog is listening on {server.url}"])
