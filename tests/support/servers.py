"""Real servers on real sockets and database files: in this process, or in one that can be killed."""

import asyncio
import os
import signal
import socket
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import yaml

from agentlog.catalog.config import parse_config
from agentlog.engine.records import load_record
from agentlog.log.search import RunFilter, find_runs
from agentlog.runtime.runtime import open_runtime
from agentlog.web.server import serving
from agentlog.web.service import Settings
from tests.support.forks import Fork
from tests.support.partner import Partner

ROOT = Path(__file__).parents[2]
QUICK = {"sse_retry_seconds": 0.2, "drain_seconds": 0}


def offering(*agents, limits=None, server=None, **sections):
    """A config in which `acme-server` and `rival-server`, of two companies, may call all these agents and teams."""
    agents = [{"skills": ["basic"], **agent} for agent in agents or [{"name": "echo", "kind": "echo"}]]
    names = [entry["name"] for entry in (*agents, *sections.get("teams", ()))]
    apps = [
        {"id": f"{c}-server", "company": c, "secret": f"{c}-server-secret", "limits": limits or {}}
        for c in ("acme", "rival")
    ]
    return {
        "server": QUICK | (server or {}),
        "agents": agents,
        "companies": [{"id": company, "agents": list(names)} for company in ("acme", "rival")],
        "apps": apps,
        **sections,
        "skills": [{"id": "basic", "published": True}, *sections.get("skills", ())],
    }


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def environment(**variables):
    """This one, without whatever would steer agentlog or reach a provider."""
    steering = ("AGENTLOG_", "DS_", "OPENAI_", "DEEPSEEK_", "ANTHROPIC_")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(steering) or k == "AGENTLOG_KEY"}  # a test's own
    return kept | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "app")])} | variables


def location_flags(location):
    return [
        "--data-dir",
        str(location.data_dir),
        *(["--database-url", location.database_url] if location.database_url else []),
    ]


async def launch(*arguments, env=None, **options):
    """Start the real command, in a process of its own."""
    return await Fork().start(arguments, environment(**(env or {})), **options)


async def agentlog(*arguments, env=None, stdin=b""):
    """Run the real command. Returns its exit status, output and errors."""
    with tempfile.TemporaryFile() as given:
        given.write(stdin)
        given.seek(0)
        process = await launch(*arguments, env=env, stdin=given)
    try:
        out, err = await asyncio.wait_for(process.communicate(), 90)
    finally:
        process.kill()
    return process.returncode, out.decode(), err.decode()


class Running:
    def __init__(self, http, location):
        self.http, self.location = http, location
        self.url = None

    async def partner(self, app="acme-server", protocol="2025-11-25", **options):
        return await Partner(self.http, self.url, app, **options).initialize(protocol)

    async def command(self, *arguments, **options):
        return await agentlog(*arguments, *location_flags(self.location), **options)

    async def is_ready(self):
        async with self.http.get(f"{self.url}/readyz") as response:
            return {200: True, 503: False}[response.status]

    async def runs(self):
        async with self.location.open(write=False) as store:
            return (await find_runs(store, RunFilter(), 100_000)).runs

    async def events(self, stream):
        async with self.location.open(write=False) as store:
            return [event async for event in store.events(stream)]

    async def record(self, run_id):
        async with self.location.open(write=False) as store:
            return await load_record(store, run_id)


class Served(Running):
    """A server in this process. `settings` are the fields of `Settings`."""

    async def start(self, config=None, *, demo=False, **settings):
        self._stack, self._again = AsyncExitStack(), (config, demo, settings)
        flags = Settings(**{"port": 0} | settings)
        try:
            self.runtime = await self._stack.enter_async_context(
                open_runtime(self.location, "serve", config and parse_config(config), demo=demo, settings=flags)
            )
            self.engine = self.runtime.engine
            self.server = await self._stack.enter_async_context(serving(self.runtime, flags))
        except BaseException:
            await self.stop()
            raise
        self.url, self.service = self.server.url, self.server.service
        return self

    async def stop(self):
        await self._stack.aclose()

    async def restart(self, config=...):
        await self.stop()
        old, demo, settings = self._again
        await self.start(
            old if config is ... else config, demo=demo, **settings | {"port": int(self.url.rpartition(":")[2])}
        )

    async def change(self, kind, entry_id, **fields):
        """Change the catalog as an admin would."""
        await self.engine.catalog.change("admin:test", lambda draft: draft.update(kind, entry_id, fields))


class Process(Running):
    """`agentlog serve` as a process of its own. It comes back on the same port."""

    process = None

    async def start(self, config=None, *flags, env=None):
        self.port = free_port()
        self.log_file = self.location.data_dir.with_name(f"server-{self.port}.log")
        self._flags, self._env = [*flags, "--port", self.port, *location_flags(self.location)], env or {}
        if config is not None:
            file = self.log_file.with_suffix(".yaml")
            file.write_text(yaml.safe_dump(config))
            self._flags += ["--config", file]
        return await self.restart()

    async def restart(self):
        await self.stop()
        with self.log_file.open("ab") as log:
            self.process = await launch("serve", *self._flags, env=self._env, stderr=log)
        self.greeting = ""
        while "is listening on" not in self.greeting:
            line = await self.process.stdout.readline()
            assert line, self.log_file.read_text()
            self.greeting += line.decode()
        self.url = self.greeting.split()[-1]
        return self

    async def stop(self, how=signal.SIGKILL):
        if self.process:
            self.process.send_signal(how)
            await self.process.communicate()
            return self.process.returncode
        return None
