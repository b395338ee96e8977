"""`agentlog`, forked from a process that has imported everything, so that a start takes milliseconds."""

import multiprocessing
import os
import pkgutil
from multiprocessing.process import BaseProcess
from pathlib import Path

import agentlog
from agentlog.cli import main
from tools.drills.bugs import BUGS
from tools.postgres import KEY

_forks = multiprocessing.get_context("forkserver")
_ours = [
    module.name
    for module in pkgutil.walk_packages(agentlog.__path__, "agentlog.")
    if module.name != "agentlog.__main__"
]
_forks.set_forkserver_preload([__name__, *_ours, "jsonschema", "mcp", "uvloop"])


def launch(arguments: list[str], output: Path, bug: str | None = None) -> BaseProcess:
    process = _forks.Process(target=_run, args=(arguments, output, bug), daemon=True)
    process.start()
    return process


def _run(arguments: list[str], output: Path, bug: str | None) -> None:
    with output.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    for name in [name for name in os.environ if name.startswith(("AGENTLOG_", "DS_"))]:
        del os.environ[name]
    os.environ["AGENTLOG_KEY"] = KEY
    if bug:
        BUGS[bug].plant()
    main(arguments, "agentlog")
