import os
from contextlib import asynccontextmanager

import aiohttp
import pytest
from hypothesis import HealthCheck, settings

from agentlog.log.location import Location
from tests.support.model import Model
from tests.support.servers import Process, Served

pytest_plugins = ["tests.support.databases"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Keep each test's log in PostgreSQL.")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AGENTLOG_", "OTEL_", "DS_", "OPENAI_", "DEEPSEEK_", "ANTHROPIC_")):
            monkeypatch.delenv(name)
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)


@pytest.fixture
def location(tmp_path, request):
    if request.config.getoption("--postgres") and not request.node.get_closest_marker("sqlite_only"):
        return Location(tmp_path / "data", request.getfixturevalue("database_url"))
    return Location(tmp_path / "data")


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True)) as session:
        yield session


@pytest.fixture
async def model(aiohttp_server):
    model = Model()
    model.url = str((await aiohttp_server(model.app)).make_url("/v1"))
    return model


@asynccontextmanager
async def _starter(kind, http, default_location):
    started = []

    async def start(*args, location=default_location, **options):
        started.append(kind(http, location))
        return await started[-1].start(*args, **options)

    yield start
    for server in started:
        await server.stop()


@pytest.fixture
async def serve(http, location, model):
    """Starts a server in this process: `await serve(config)`."""
    async with _starter(Served, http, location) as start:
        yield start


@pytest.fixture
async def spawn(http, location, model):
    """Starts `agentlog serve`: `await spawn(config, *flags)`."""
    async with _starter(Process, http, location) as start:
        yield start
