from agentlog.log.event import EventType
from agentlog.log.upcasting import NEWEST
from tests.audit.support import cli
from tests.support.waiting import until


async def replayed(where, source, *flags):
    return (await cli(where, "replay", source, *flags, "--json")).json


async def cut_off(server, events, count):
    """A copy of a run as a kill after that many events would leave it, since a commit is whole or absent."""
    run_id = f"{count:032}"
    appender = server.engine.store.appender(run_id)
    for event in events[:count]:
        envelope = event.envelope | {"conversation": run_id} if event.seq == 1 else event.envelope
        appender.append(EventType(event.type, NEWEST.get(event.type, 1)), envelope, event.payload)
    await appender.durable()
    await server.engine.recovery.recover()
    return await ended(server, run_id)


async def ended(server, run_id):
    async def record():
        return found if (found := await server.record(run_id)).ended else None

    return await until(record)
