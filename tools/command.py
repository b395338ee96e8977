"""Runs one of agentlog's commands from this checkout, for the scripts beside it."""

import os
import sys
from importlib.util import find_spec


def run(name: str) -> None:
    tools = sys.path[0]
    sys.path[0] = f"{tools}/../app"  # in place of this folder, whose trace.py would hide the standard module
    if not find_spec("aiosqlite"):  # this Python lacks the dependencies, which tools/agentlog installs for itself
        os.execv(f"{tools}/agentlog", ["agentlog", name, *sys.argv[1:]])
    from agentlog.cli import main

    main([name, *sys.argv[1:]], prog_name="agentlog")
