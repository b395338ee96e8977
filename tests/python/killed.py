"""An example's agent, in a server that kills itself once a run's Nth event is on disk. N is in the file KILL_AT."""

import asyncio
import os
import signal
from importlib import import_module
from pathlib import Path

import shop

from agentlog.log.appender import Appender
from agentlog.log.events.runs import RUN_ACCEPTED

handle = import_module(os.environ["EXAMPLE"]).handle
_order, _append, _doomed = Path(os.environ["KILL_AT"]), Appender.append, {}


class _Ledger:
    def append(self, order):
        with _order.with_name("refunds").open("a") as refunds:
            refunds.write(order)


async def _die(appender):
    await appender.durable()
    os.kill(os.getpid(), signal.SIGKILL)


def _append_or_die(appender, type, *arguments, **options):
    if type is RUN_ACCEPTED and _order.exists():
        _doomed[appender.stream] = int(_order.read_text())
        _order.unlink()
    if isinstance(_doomed.get(appender.stream), asyncio.Task):
        raise RuntimeError("no later event may join the last commit")
    event = _append(appender, type, *arguments, **options)
    if _doomed.get(appender.stream) == event.seq:
        _doomed[appender.stream] = asyncio.ensure_future(_die(appender))
    return event


shop.refunded, Appender.append = _Ledger(), _append_or_die
