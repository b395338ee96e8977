"""Checkpoints, exports, erasure and backups over HTTP."""

from app.web.service import Route, Service


async def routes(service: Service) -> list[Route]:
    return []
