"""The server's side of the export: it keeps the position, and hands ranges of the log to the exporter."""

import asyncio
import logging
import os
import sys
from contextlib import suppress

import orjson

from agentlog.catalog.environment import without_own_variables
from agentlog.log.location import Location
from agentlog.log.marks import Bookmark
from agentlog.log.store import Store

logger = logging.getLogger(__name__)

MARK = "traces"
STRIDE = 2048  # positions whose runs are exported before the position is stored
REST_SECONDS, LONGEST_REST = 1.0, 30.0
SENT = b"sent\n"


def is_configured() -> bool:
    """Unlike the library, it sends nothing to a default address unless `OTEL_TRACES_EXPORTER` asks for OTLP."""
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    if exporters := os.environ.get("OTEL_TRACES_EXPORTER", "").replace(" ", "").lower():
        return "otlp" in exporters.split(",")
    return bool(os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))


async def begin(store: Store) -> None:
    """On a store that has never been exported, export from here."""
    if is_configured():
        await Bookmark(store, MARK).unread(0)


async def keep_exporting(store: Store, location: Location) -> None:
    bookmark, pipe = Bookmark(store, MARK), asyncio.subprocess.PIPE
    exporter = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "agentlog.runtime.telemetry.exporter"),
        stdin=pipe,
        stdout=pipe,
        env=without_own_variables(),
        start_new_session=True,  # Ctrl-C and SIGHUP are for the server; the exporter ends with its input
    )
    assert exporter.stdin and exporter.stdout
    try:
        exporter.stdin.write(orjson.dumps([str(location.data_dir), location.database_url]) + b"\n")
        rest = REST_SECONDS
        while exporter.returncode is None:
            after, until = await bookmark.unread(STRIDE)
            if after < until and await bookmark.is_ours():
                exporter.stdin.write(b"%d %d\n" % (after, until))
                if await exporter.stdout.readline() == SENT:
                    await bookmark.move(until)
                    rest = REST_SECONDS
                    if until - after == STRIDE:
                        continue
                else:
                    rest = min(2 * rest, LONGEST_REST)
                    logger.warning("traces were not exported, and are tried again in %g s", rest)
            await asyncio.sleep(rest)
        raise ChildProcessError(f"the exporter of traces ended with status {exporter.returncode}")
    finally:
        with suppress(ProcessLookupError):
            exporter.kill()
        await exporter.communicate()
