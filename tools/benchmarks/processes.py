"""Servers under test, each a process of its own."""

import os
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]


@dataclass
class Process:
    url: str
    pid: int
    start_seconds: float
    data_dir: Path

    def memory_mb(self, field: str = "VmRSS") -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024

    def disk_kb(self) -> float:
        return sum(file.stat().st_size for file in self.data_dir.rglob("*") if file.is_file()) / 1024

    def cpu_seconds(self) -> float:
        """With its children, since npm's `restate-server` is a wrapper."""
        parent = psutil.Process(self.pid)
        return sum(sum(each.cpu_times()[:2]) for each in (parent, *parent.children(recursive=True)))

    def wait_for_index(self) -> None:
        """If it is agentlog, until its search index has every run that has ended, so that this work is counted."""
        sql = """SELECT coalesce((SELECT position FROM reports WHERE name = 'words'), 0) >= (
            SELECT position FROM events WHERE type = 'step.finished' ORDER BY position DESC LIMIT 1)"""
        if (file := self.data_dir / "events.db").exists():
            with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as db:
                while not db.execute(sql).fetchall()[0][0]:
                    time.sleep(0.1)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(*arguments: object, data_dir: Path, env: dict[str, str] | None = None) -> AbstractContextManager[Process]:
    """Run `python ARGUMENTS --port PORT` until the block ends."""
    port = free_port()
    return running([sys.executable, *map(str, arguments), "--port", str(port)], port, data_dir, env)


@contextmanager
def running(command: list[str], port: int, data_dir: Path, env: dict[str, str] | None) -> Iterator[Process]:
    began = time.monotonic()
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("AGENTLOG_", "DS_"))}
    with subprocess.Popen(command, cwd=ROOT, env=inherited | (env or {}), stdout=subprocess.DEVNULL) as process:
        try:
            while not _answers(port):
                if process.poll() is not None or time.monotonic() - began > 120:
                    raise RuntimeError(f"{' '.join(command)} did not start")
                time.sleep(0.005)
            yield Process(f"http://127.0.0.1:{port}", process.pid, time.monotonic() - began, data_dir)
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)):
            return False
        probe.sendall(b"GET /livez HTTP/1.0\r\n\r\n")
        return bool(probe.recv(1))
