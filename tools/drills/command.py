"""`agentlog`, forked from a process that has imported everything, so that a start takes milliseconds."""

import importlib
import multiprocessing
import os
import subprocess
import sys
from dataclasses import dataclass, field
from multiprocessing.process import BaseProcess
from pathlib import Path

import click

from tests.support.forks import end_with_parent
from tests.support.servers import ROOT
from tools.drills.bugs import BUGS

RELEASE = "1027355"

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["tools.drills.preload"])


@dataclass
class Program:
    """Which code runs, and with which keys."""

    bug: str | None = None
    release: Path | None = None  # a folder with the released code, to run in place of this checkout's
    variables: dict[str, str] = field(default_factory=dict)

    def launch(self, arguments: list[str], output: Path) -> BaseProcess:
        process = _forks.Process(target=self._run, args=(arguments, output), daemon=True)
        process.start()
        return process

    def _run(self, arguments: list[str], output: Path) -> None:
        end_with_parent()
        with output.open("ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        for name in [name for name in os.environ if name.startswith(("AGENTLOG_", "DS_"))]:
            del os.environ[name]
        os.environ |= self.variables
        if self.bug:
            BUGS[self.bug].plant()
        if self.release:
            sys.path.insert(0, str(self.release))
        importlib.import_module("app.cli" if self.release else "agentlog.cli").main(arguments, "agentlog")


def check_out_release(folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", RELEASE, "app", "schema.sql"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise click.ClickException(f"an upgrade needs the commit {RELEASE}: run git fetch --unshallow")
    folder.mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder
