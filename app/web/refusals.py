"""Refused authentications and authorisations."""

import logging

from aiohttp import web

from app.engine.engine import Engine

logger = logging.getLogger(__name__)


class Refusals:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def note(self, request: web.Request | None, door: str, reason: str, who: str | None = None) -> None:
        """`who` is a known app's id or a caller's name, and never text from the request."""
        logger.info("refused %s at the %s door: %s", who or (request and request.remote), door, reason)
