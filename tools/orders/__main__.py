import asyncio
import json
import os
import secrets
import socket
import sys
import tempfile
from pathlib import Path

import click
import uvicorn

from tools.orders.hub import hub
from tools.orders.model import complete

CONFIG = Path(__file__).parents[2] / "config" / "orders.yaml"
PORT = 8002  # as in the config


async def agentlog(*arguments: object, env: dict[str, str]) -> asyncio.subprocess.Process:
    command = [sys.executable, "-m", "agentlog", *map(str, arguments)]
    return await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE, env=env)


async def output(*arguments: object, env: dict[str, str]) -> str:
    return (await (await agentlog(*arguments, env=env)).communicate())[0].decode()


async def show(message: str, hub_port: int, folder: Path) -> bool:
    """Serve the config, call its agent as a partner would, and print the run's trace and the answer."""
    config, secret = folder / CONFIG.name, secrets.token_urlsafe()
    config.write_text(CONFIG.read_text().replace(f":{PORT}/", f":{hub_port}/"))
    env = {name: value for name, value in os.environ.items() if not name.startswith(("AGENTLOG_", "DS_"))}
    env |= {"AGENTLOG_DATA_DIR": str(folder / "data"), "ACME_APP_SECRET": secret, "AGENTLOG_APP_SECRET": secret}
    server = await agentlog("serve", "--config", config, "--port", 0, env=env)
    try:
        async for line in server.stdout:
            if b"is listening on" in line:
                break
        result = json.loads(
            await output("call", "--app", "acme-server", "--json", "--", "orders", message, env=env) or "{}"
        )
        if "runId" in result:
            trace = await output("trace", result["runId"], env=env)
            click.echo(trace.rpartition("\n\n")[0])  # without its last hint, since the run will be gone
        return "answer" in result
    finally:
        if server.returncode is None:
            server.terminate()
        await server.communicate()


async def run(message: str, hub_only: bool, port: int) -> bool:
    hub.custom_route("/v1/chat/completions", methods=["POST"])(complete)
    server = uvicorn.Server(uvicorn.Config(hub.streamable_http_app(), log_level="error", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", port if hub_only else 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        serving = asyncio.create_task(server.serve([listener]))
        if hub_only:
            port = listener.getsockname()[1]
            how = "" if port == PORT else f", with {port} in place of {PORT},"
            click.echo(f"The hub is at http://127.0.0.1:{port}/mcp. Serve {os.path.relpath(CONFIG)}{how} to use it.")
            await serving
            return True
        try:
            with tempfile.TemporaryDirectory(prefix="agentlog-example-") as folder:
                return await show(message, listener.getsockname()[1], Path(folder))
        finally:
            server.should_exit = True
            await serving


@click.command()
@click.argument("message", default="Please refund order 1002.")
@click.option("--hub-only", is_flag=True, help="Only run the hub and the stand-in model, until Ctrl-C.")
@click.option("--port", type=click.IntRange(0, 65535), help=f"For --hub-only: {PORT} by default, and 0 for any.")
def main(message: str, hub_only: bool, port: int | None) -> None:
    """Start the example hub and agentlog, send MESSAGE to the agent, and show its run. Nothing is left behind."""
    if port is not None and not hub_only:
        raise click.UsageError("--port goes with --hub-only")
    try:
        sys.exit(not asyncio.run(run(message, hub_only, PORT if port is None else port)))
    except OSError as error:
        raise click.ClickException(str(error)) from None


main(prog_name="tools/example")
