"""The process's own log: one redacted JSON object a line, with the id of the run that it concerns."""

import logging
from contextvars import ContextVar
from datetime import UTC, datetime

import orjson

from agentlog.redaction import redact

current_run: ContextVar[str | None] = ContextVar("current_run", default=None)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "run_id": getattr(record, "run_id", None) or current_run.get(),
            "message": record.getMessage(),
            "traceback": record.exc_info and self.formatException(record.exc_info),
        }
        clean = {key: redact(text).encode(errors="replace").decode() for key, text in line.items() if text}
        return orjson.dumps(clean).decode()


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Anyone can send malformed HTTP. Logging it would let them fill the log, and would quote their headers."""
    return not (record.exc_info and type(record.exc_info[1]).__module__ == "aiohttp.http_exceptions")


def log_to_stderr(level: str = "warning") -> None:
    """Libraries stay at `warning` whatever the level: below it they log URLs and message bodies."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    logging.getLogger("agentlog").setLevel(level.upper())
