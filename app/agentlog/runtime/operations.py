"""The operations that commands, APIs and the console share, and the choice of where a command's are done."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from agentlog.errors import UserError
from agentlog.log.events import Json
from agentlog.log.location import Location
from agentlog.log.sqlite import InUse

if TYPE_CHECKING:  # a command imports the engine only if it turns out to need one
    from agentlog.audit.erasure_plan import ErasurePlan, Scope
    from agentlog.audit.fork import Changes
    from agentlog.audit.holds import HoldRequest
    from agentlog.audit.source import Source
    from agentlog.catalog.config import Config
    from agentlog.engine.team.runs import RunRequest
    from agentlog.runtime.definitions import Purpose

RUN_OWNER, COMMAND_ACTOR = "local:terminal", "local:command"


class Started(Protocol):
    @property
    def run_id(self) -> str: ...


class Operations(Protocol):
    """Each is done in the name of one actor. They raise `UserError` for a mistake, and `Refused` for a refusal.

    Those that only read, `find` and `export`, are never asked of a server. They are in `Queries`.
    """

    async def start(self, request: "RunRequest") -> Started:
        """Start a team run. It is on disk when this returns."""

    def follow(self, run_id: str) -> AsyncIterator[Json]:
        """The run's events as followers see them, from its first until it ends or needs a hub's authorization."""

    async def cancel(self, run_id: str) -> None:
        """Ask for a run to stop, on whichever node it is."""

    async def fork(self, source: "Source", changes: "Changes") -> str:
        """Start a fork, and return its id."""

    async def erase(self, scope: "Scope") -> "ErasurePlan":
        """Erase the scope's finished runs, and say what was done."""

    async def hold(self, request: "HoldRequest", *, release: bool = False) -> list[Json]:
        """Place legal holds, or release them, and say which."""

    async def rebuild(self) -> None:
        """Make the derived tables again from the events."""

    async def sign(self, stream: str | None = None) -> None:
        """See that a checkpoint covers a stream, or the whole log, as it stands."""


class FilesNotSent(UserError):
    """The operation needs a config file or an export, and is to be done by a server, which is sent no files."""

    def __init__(self) -> None:
        super().__init__("a server runs its own agents: leave out --config, or give another --data-dir")


@dataclass(frozen=True)
class Target:
    """A log, and how to reach its server if there is one."""

    location: Location
    url: str | None = None  # by default, the address that the server left in the folder
    token: str | None = field(default=None, repr=False)  # by default, the admin token that it left there


def running_server(location: Location, url: str | None, token: str | None) -> Target:
    """For what only a server does. The folder's admin token is not sent to a `url`, which may be anyone's."""
    if url:
        return Target(location, url, token)
    if not location.server_url():
        raise UserError(f"no server is running on {location.data_dir}: start it, or give --url")
    return Target(location, None, token or location.admin_token())


@asynccontextmanager
async def open_operations(
    target: Target, purpose: "Purpose" = "maintain", config: "Config | None" = None, *, demo: bool = False
) -> AsyncIterator[Operations]:
    """For a one-off command: in a runtime of its own if it can have the folder, and else on the server that has it.

    `run` prefers a server: the one that `url` names, or the folder's node of a shared database. To the former, which
    may be anyone's, the folder's admin token is not sent.
    """
    location, token = target.location, target.token
    elsewhere = purpose == "run" and target.url
    async with AsyncExitStack() as stack:
        operations: Operations | None = None
        if not (elsewhere or (purpose == "run" and location.database_url and location.server_url())):
            from agentlog.runtime.local import LocalOperations
            from agentlog.runtime.runtime import open_runtime

            with suppress(InUse):
                runtime = await stack.enter_async_context(open_runtime(location, purpose, config, demo=demo))
                operations = LocalOperations(runtime, RUN_OWNER if purpose == "run" else COMMAND_ACTOR, config)
        if operations is None:
            from agentlog.runtime.remote import RemoteOperations

            if config:
                raise FilesNotSent
            if not (token or elsewhere):
                token = location.admin_token()
            operations = await stack.enter_async_context(RemoteOperations(Target(location, target.url, token)))
        yield operations
