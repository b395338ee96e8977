"""Imported once, by the process that the drill's servers are forked from."""

import gc
from pathlib import Path

import tools.drills.command  # noqa: F401
from agentlog.catalog.config import parse_config
from tools.drills.config import ConfigFile

# This also loads the python agent, for `replay`. Its `--config` would undo the admin's edits, and pass over forks.
parse_config(ConfigFile(Path(), "http://127.0.0.1").current())
gc.freeze()
