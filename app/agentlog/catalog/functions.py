"""Users' Python functions. Only a config file can name one: a log, an export or a request never makes us import."""

import importlib
import inspect
import sys
import sysconfig
import traceback
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

from pydantic import PydanticUserError, TypeAdapter

from agentlog.errors import UserError

_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
Role = Literal["agent", "tool"]
# By `module:function` and role, so that an export cannot have a tool called as an agent. As global as `sys.modules`.
_loaded: dict[tuple[str, Role], Callable[..., Any]] = {}
_sources: dict[str, bytes | None] = {}  # the digest of each file that they were imported from


class NotLoaded(UserError):
    """A record names a function that no config file has loaded."""


def is_hosting() -> bool:
    """Whether this process runs users' code for agentlog."""
    return bool(_loaded)


def load_function(reference: str, role: Role, folder: Path | None) -> Callable[..., Any]:
    """Import it, from the config file's folder first. Raises `ValueError`, which says where the import failed."""
    module_name, _, name = reference.partition(":")
    if folder and str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    known = set(sys.modules)
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise ValueError(f"cannot import {module_name}: {type(error).__name__}: {error}{_place(error)}") from None
    _note_sources({module_name, *(set(sys.modules) - known)})
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        stale = ", as it was when it was imported" if getattr(module, "__file__", None) in changed_sources() else ""
        raise ValueError(f"{getattr(module, '__file__', module_name)} has no function {name}{stale}")
    _loaded[reference, role] = function
    return function


def changed_sources() -> list[str]:
    """The files of users' modules that have changed since they were imported. No module is imported twice."""
    return [file for file, digest in _sources.items() if _digest(file) != digest]


def _note_sources(modules: set[str]) -> None:
    """Of those that are neither Python's own nor installed."""
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    for name in modules:
        file = getattr(sys.modules.get(name), "__file__", None)
        if isinstance(file, str) and file not in _sources and not file.startswith(libraries):
            _sources[file] = _digest(file)


def _digest(file: str) -> bytes | None:
    try:
        return sha256(Path(file).read_bytes()).digest()
    except OSError:
        return None


def loaded_function(reference: str, role: Role) -> Callable[..., Any]:
    if (reference, role) not in _loaded:
        raise NotLoaded(f"the function {reference[:200]} is not loaded: give the --config that names it")
    return _loaded[reference, role]


@cache
def tool_shape(function: Callable[..., Any]) -> dict[str, Any]:
    """As a hub would list it, from its docstring and its signature. Raises `ValueError`."""
    if any(each.kind not in _BY_NAME for each in inspect.signature(function).parameters.values()):
        raise ValueError("a tool takes its arguments by name, so it cannot have *args, **kwargs or /")
    try:
        schema = TypeAdapter(inspect.unwrap(function)).json_schema()
    except (PydanticUserError, NameError) as error:
        raise ValueError(f"its parameters have no JSON Schema: {str(error).splitlines()[0]}") from None
    return {"description": inspect.getdoc(function) or "", "inputSchema": schema, "annotations": {}}


def _place(error: BaseException) -> str:
    """The deepest line that is neither ours nor Python's import machinery. A syntax error names its own."""
    frames = [f for f in traceback.extract_tb(error.__traceback__)[1:] if "importlib" not in f.filename]
    return f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
