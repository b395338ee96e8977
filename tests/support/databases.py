"""Fixtures for tests on PostgreSQL."""

import pytest

from tests.support.programs import need
from tools.postgres import KEY, PROGRAMS, Postgres


@pytest.fixture(scope="session")
def postgres():
    need("pg_ctl", PROGRAMS)
    with Postgres(fsync="off", max_connections=200) as server:  # tests kill processes, never the machine
        yield server


@pytest.fixture
def database_url(postgres, monkeypatch, clean_environment):
    """An empty database, with the key that nodes share in the environment."""
    monkeypatch.setenv("AGENTLOG_KEY", KEY)
    url = postgres.create("STRATEGY FILE_COPY")  # without fsync, it is quicker than copying through the WAL
    yield url
    postgres.drop(url)
