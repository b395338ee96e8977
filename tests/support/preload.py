"""Imported once, by a process that servers are forked from. It does the slow parts of a start ahead of them."""

import gc
import importlib
import pkgutil

import pydantic

import agentlog

for module in pkgutil.walk_packages(agentlog.__path__, "agentlog."):
    if module.name != "agentlog.__main__":
        importlib.import_module(module.name)
for name in ("anyio._backends._asyncio", "asyncpg", "httpcore2", "jsonschema", "mcp", "uvloop"):
    importlib.import_module(name)


def _build_validators(model: type[pydantic.BaseModel]) -> None:
    for subclass in model.__subclasses__():
        subclass.model_rebuild(raise_errors=False)
        _build_validators(subclass)


_build_validators(pydantic.BaseModel)
gc.freeze()
