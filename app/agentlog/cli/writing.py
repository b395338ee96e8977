"""For commands that write. While a server holds the data folder, they ask it to do the writing."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import click
import orjson

from agentlog.errors import UserError
from agentlog.log.location import Location

F = TypeVar("F", bound=Callable[..., Any])

ACTOR = "local:command"


def server_options(command: F) -> F:
    token = click.option(
        "--token", envvar="DS_AGENT_TOKEN", show_envvar=True, help="An admin token, if a server holds the folder."
    )
    url = click.option(
        "--url", help="That server's address, if its certificate is for another name than it listens on."
    )
    return token(url(command))


@dataclass(frozen=True)
class RunningServer:
    location: Location
    url: str | None
    token: str | None = field(repr=False)

    async def post(self, path: str, body: object = None) -> Any:
        import aiohttp

        url = self.url or self.location.server_url()
        if not url:
            raise UserError(f"another agentlog is using {self.location.data_dir}, and is not serving: try again soon")
        token = self.token or self.location.admin_token() or ""
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_connect=10)) as session,
                session.post(
                    f"{url.rstrip('/')}/admin/v1/{path}",
                    json=body,
                    headers={"Authorization": f"Bearer {token.strip()}"},
                    allow_redirects=False,
                ) as response,
            ):
                answer = orjson.loads(await response.read())
        except (aiohttp.ClientError, ValueError) as error:
            raise UserError(f"the server at {url} holds this folder, and did not answer: {error}") from None
        if response.status in (401, 403):
            raise UserError(f"the server at {url} holds this folder: give its admin token with --token")
        if not response.ok:
            raise UserError(str(answer.get("error")))
        return answer
