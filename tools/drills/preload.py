"""Imported once, by the process that the servers are forked from. It does the slow parts of a start ahead of them."""

import gc
import importlib
import pkgutil
from pathlib import Path

import pydantic

import agentlog
from agentlog.catalog.config import parse_config
from tools.drills.config import ConfigFile

for module in pkgutil.walk_packages(agentlog.__path__, "agentlog."):
    if module.name != "agentlog.__main__":
        importlib.import_module(module.name)
for name in ("anyio._backends._asyncio", "httpcore2", "jsonschema", "mcp", "uvloop", "tools.drills.command"):
    importlib.import_module(name)


def _build_validators(model: type[pydantic.BaseModel]) -> None:
    for subclass in model.__subclasses__():
        subclass.model_rebuild(raise_errors=False)
        _build_validators(subclass)


_build_validators(pydantic.BaseModel)
# This also loads the python agent, for `replay`. Its `--config` would undo the admin's edits, and pass over forks.
parse_config(ConfigFile(Path(), "http://127.0.0.1").current())
gc.freeze()
