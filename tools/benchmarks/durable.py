"""Starting the peers of engines.py. Each yields its processes, and the first of them takes the calls."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.error import URLError

import click

from tools.benchmarks.harness import Bench
from tools.benchmarks.load import post
from tools.benchmarks.processes import Process, free_port, listening, running

ENGINES = "-m", "tools.benchmarks.engines"


@contextmanager
def dbos(bench: Bench) -> Iterator[list[Process]]:
    folder = bench.scratch()
    with listening(*ENGINES, "--dbos", f"sqlite:///{folder}/dbos.db", data_dir=folder) as server:
        yield [server]


@contextmanager
def restate(bench: Bench) -> Iterator[list[Process]]:
    """Its server asks GitHub for a newer release when it starts, and no setting stops that. It works offline."""
    if not (program := shutil.which("restate-server")):
        raise click.ClickException("restate-server is not installed: npm install -g @restatedev/restate-server")
    folder, ingress, admin, node = bench.scratch(), free_port(), free_port(), free_port()
    settings = {
        "BASE_DIR": folder,
        "DISABLE_TELEMETRY": "true",
        "LOG_FILTER": "error",
        "LISTEN_MODE": "tcp",
        "DEFAULT_NUM_PARTITIONS": 2,  # one for each core
        "BIND_ADDRESS": f"127.0.0.1:{node}",
        "ADVERTISED_ADDRESS": f"http://127.0.0.1:{node}",
        "ADMIN__BIND_ADDRESS": f"127.0.0.1:{admin}",
        "INGRESS__BIND_ADDRESS": f"127.0.0.1:{ingress}",
    }
    env = {f"RESTATE_{name}": str(value) for name, value in settings.items()}
    with listening(*ENGINES, data_dir=folder) as service, running([program], ingress, folder, env) as server:
        _once_ready(f"http://127.0.0.1:{admin}/deployments", {"uri": service.url})
        _once_ready(f"{server.url}/flows/ten_steps", {"id": "first"})
        yield [server, service]


PEERS = {"Restate": restate, "DBOS": dbos}


def _once_ready(url: str, body: object) -> bytes:
    for _ in range(150):
        try:
            return post(url, body)
        except URLError:
            time.sleep(0.2)
    return post(url, body)
