"""The process that exports. It reads the store's location, and then a range of positions a line, and answers each."""

import asyncio
import logging
import os
import sys
from importlib.metadata import entry_points
from pathlib import Path

import orjson
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from agentlog import limits
from agentlog.diagnostics import log_to_stderr
from agentlog.engine.records import load_memory, load_record
from agentlog.errors import Unavailable
from agentlog.log.location import Location
from agentlog.log.runs import ended_between
from agentlog.log.store import Store
from agentlog.runtime.telemetry.job import SENT
from agentlog.runtime.telemetry.spans import SpanMaker

logger = logging.getLogger(__name__)

_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def _exporter() -> SpanExporter:
    named = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    name = _EXPORTERS.get((named or "http/protobuf").strip(), "")
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = entry.load()()
        return exporter
    sys.exit(f"cannot export traces by {named}: use http/protobuf, or grpc with opentelemetry-exporter-otlp-proto-grpc")


async def _spans(store: Store, maker: SpanMaker, after: int, until: int) -> list[ReadableSpan]:
    spans: list[ReadableSpan] = []
    for run_id in await ended_between(store, after, until):
        try:
            record = await load_record(store, run_id)
            assert record
            with_text = maker.captures_text and not record.erased
            spans += maker.spans_of(record, await load_memory(store, record) if with_text else None)
        except Unavailable:
            raise
        except Exception:  # it would fail again, and every later run would wait behind it
            logger.exception("the run cannot be exported, and is passed over", extra={"run_id": run_id})
    return spans


def _send(exporter: SpanExporter, maker: SpanMaker, spans: list[ReadableSpan]) -> bool:
    """False if the collector takes nothing for now. A span that it refuses while it takes others is passed over.

    The library does not say why an export failed, so a probe tells an outage from a refusal of these very spans.
    """
    for _ in range(limits.SPAN_REFUSALS if len(spans) == 1 else 1):
        if exporter.export(spans) == SpanExportResult.SUCCESS:
            return True
        if exporter.export([maker.probe()]) != SpanExportResult.SUCCESS:
            return False
    if half := len(spans) // 2:
        return _send(exporter, maker, spans[:half]) and _send(exporter, maker, spans[half:])
    logger.error(
        "the collector refuses the span %r of trace %032x: passed over", spans[0].name, spans[0].context.trace_id
    )
    return True


async def _send_all(exporter: SpanExporter, maker: SpanMaker, spans: list[ReadableSpan]) -> bool:
    for start in range(0, len(spans), limits.SPANS_AT_ONCE):
        if not await asyncio.to_thread(_send, exporter, maker, spans[start : start + limits.SPANS_AT_ONCE]):
            return False
    return True


async def main() -> None:
    log_to_stderr()
    if sys.platform != "win32":
        os.nice(10)
    exporter, maker = _exporter(), SpanMaker()
    if not (first := sys.stdin.buffer.readline()):
        return
    data_dir, database_url = orjson.loads(first)
    async with Location(Path(data_dir), database_url).open(write=False) as store:
        while line := await asyncio.to_thread(sys.stdin.buffer.readline):
            after, until = map(int, line.split())
            try:
                sent = await _send_all(exporter, maker, await _spans(store, maker, after, until))
            except Unavailable:
                sent = False
            try:
                os.write(sys.stdout.fileno(), SENT if sent else b"failed\n")
            except BrokenPipeError:  # the server was killed meanwhile
                return


if __name__ == "__main__":
    asyncio.run(main())
