import compileall
import gc
import logging
import os
import signal
import sys
from contextlib import asynccontextmanager

import aiohttp
import pytest
from hypothesis import HealthCheck, settings

from agentlog.diagnostics import JsonLines
from agentlog.log.location import Location
from tests.support.forks import start_fork_server
from tests.support.model import Model
from tests.support.servers import ROOT, Process, Served, environment

pytest_plugins = ["tests.support.databases"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Keep each test's log in PostgreSQL.")


def pytest_configure(config):
    # After `command &` or `nohup` these are ignored, and so they would be by each process that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    sys.dont_write_bytecode = False  # or every worker of every run would rewrite each test's assertions again
    if not hasattr(config, "workerinput"):
        for folder in ("app", "tools"):  # under PYTHONDONTWRITEBYTECODE, every process would compile them again
            compileall.compile_dir(ROOT / folder, quiet=1)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries that tests import are millions of objects, and each full collection would visit them all."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.set_threshold(10_000)  # as in `agentlog serve`; at the default, starting a server sets off many collections
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The longest tests go first, so that none is left to run alone at the end."""
    for item in items:
        if item.path.parent.name == "drill":
            item.add_marker("slow")
    items.sort(key=lambda item: not item.get_closest_marker("slow"))
    for item in items:
        if "postgres" in item.name or {"postgres", "chromium"} & set(item.fixturenames):
            item.add_marker("slow")


def pytest_xdist_auto_num_workers():
    """More than there are cores, since tests also wait for disks, sockets and timers."""
    return min(2 * os.cpu_count(), 8)


@pytest.fixture(scope="session", autouse=True)
def fork_server():
    start_fork_server(environment())


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AGENTLOG_", "OTEL_", "DS_", "OPENAI_", "DEEPSEEK_", "ANTHROPIC_")):
            monkeypatch.delenv(name)
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)


@pytest.fixture(autouse=True)
def clean_logging():
    """A command that runs in this process sets up logging for all of it."""
    yield
    logging.getLogger("agentlog").setLevel(logging.NOTSET)
    logging.root.handlers = [each for each in logging.root.handlers if not isinstance(each.formatter, JsonLines)]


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
