"""The two ways in which `agentlog run` gets a run done: in this process, or on a server. Each returns its result."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import aiohttp
import orjson

from agentlog import limits
from agentlog.catalog.config import Config
from agentlog.engine.engine import open_engine
from agentlog.engine.team.runs import RunRequest, Teams
from agentlog.engine.team.sessions import TeamSessions
from agentlog.errors import UserError
from agentlog.event_stream import EventStreamParser
from agentlog.log.event import AnyEvent
from agentlog.log.events import Json
from agentlog.log.location import Location
from agentlog.log.runs import last_turn
from agentlog.projections.record import Record
from agentlog.projections.team import public_event

OWNER = "local:terminal"
RECONNECTIONS = 30  # a second apart

Show = Callable[[Json], None]


async def run_here(location: Location, config: Config | None, demo: bool, request: RunRequest, show: Show) -> Json:
    """Raises `InUse` if a server holds the folder."""
    async with open_engine(location, config, demo=demo) as engine:
        teams = Teams(engine, TeamSessions(engine))
        session = await teams.sessions.find(request.session_id) if request.session_id else None
        if session and (last := await last_turn(engine.store, session.conversation)) and last.status == "running":
            raise UserError(f"run {last.id} of this session is unfinished: only `agentlog serve` can finish it")
        if not teams.agents(session):
            raise UserError("there are no agents to run: give --config or --demo")
        admitted = await teams.start(OWNER, request)
        _on_interrupt(partial(engine.cancel, admitted.run_id, f"cancelled by {OWNER}"))
        record = Record(admitted.events[0])
        show(public_event(record, record.accepted))
        while not record.ended:
            for event in await _unless(engine.driver.dropped, engine.store.next(record.id, record.last.seq)):
                record.add(event)
                show(shown := public_event(record, event))
        return dict(shown["result"])


async def _unless(dropped: asyncio.Event, page: Awaitable[list[AnyEvent]]) -> list[AnyEvent]:
    reading, failing = asyncio.ensure_future(page), asyncio.ensure_future(dropped.wait())
    await asyncio.wait([reading, failing], return_when=asyncio.FIRST_COMPLETED)
    failing.cancel()
    if reading.cancel():
        raise UserError("the log cannot be written: `agentlog serve` will finish the run once it can")
    return reading.result()


async def run_there(url: str, token: str | None, event: Json, show: Show) -> Json:
    url, headers = url.rstrip("/"), {"Authorization": f"Bearer {token}"} if token else {}
    try:
        async with aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(sock_connect=10)) as http:
            async with http.post(f"{url}/run", json=event, headers={"Prefer": "respond-async"}) as response:
                body = await response.json()
            if response.status != 202:
                raise UserError(f"{url} answered {response.status}: {body['error']}")
            run = f"{url}/runs/{body['run_id']}"

            async def cancel() -> None:
                with suppress(aiohttp.ClientError):
                    (await http.post(f"{run}/cancel")).release()

            _on_interrupt(cancel)
            return await _follow(http, run, show)
    except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
        raise UserError(f"--url must be an http:// or https:// address, not {url}") from None
    except aiohttp.ContentTypeError as error:
        raise UserError(f"{url} answered {error.status}, and not as an agentlog server does") from None
    except (aiohttp.ClientError, ValueError, LookupError) as error:
        raise UserError(f"cannot use the server at {url}: {error}") from None


async def _follow(http: aiohttp.ClientSession, run: str, show: Show) -> Json:
    """It outlasts a restart of the server."""
    cursor, failures = 0, 0
    while failures < RECONNECTIONS:
        parser = EventStreamParser(16 * limits.RUN_CHARS)
        with suppress(aiohttp.ClientError):
            async with http.get(f"{run}/events?after={cursor}", raise_for_status=True) as response:
                async for chunk in response.content.iter_any():
                    for frame in parser.feed(chunk):
                        show(shown := orjson.loads(frame.data))
                        cursor, failures = shown["seq"], 0
                        if "result" in shown:
                            return dict(shown["result"])
        failures += 1
        await asyncio.sleep(1)
    raise UserError(f"lost the server. The run goes on, and its result will be at {run}/result")


def _on_interrupt(cancel: Callable[[], Awaitable[object]]) -> None:
    """The first Ctrl-C cancels the run, which would otherwise go on, or be recovered. A second one leaves at once."""
    loop, pending = asyncio.get_running_loop(), []

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        loop.call_soon_threadsafe(lambda: pending.append(asyncio.ensure_future(cancel())))

    signal.signal(signal.SIGINT, interrupt)
