"""Hubs as people have them in their editors: the `mcpServers` block, and `${VAR}` placeholders."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from agentlog.catalog.environment import INHERITED, expand, required_variables
from agentlog.catalog.problems import Invalid, Path, Problem
from agentlog.log.events import Json
from agentlog.redaction import CREDENTIAL_NAME

BLOCK = "mcpServers"
_URL_KEYS = ("serverUrl", "httpUrl")
# The transport is found by trying, and skills say which tools may be used.
_IGNORED = (
    "type", "transport", "transportType", "description", "autoApprove", "alwaysAllow", "trust",
    "tools", "disabledTools", "includeTools", "excludeTools",
)  # fmt: skip
_SECRET_NAME = rf"(?:{CREDENTIAL_NAME}|access[-_]?key)"
# `--api-key VALUE`, `GITHUB_TOKEN=VALUE`, `Authorization: Bearer VALUE`, and a password in an address.
_WRITTEN_SECRET = re.compile(
    rf"(?i)(?:{_SECRET_NAME}=|--[\w-]{{0,64}}?{_SECRET_NAME}\0|--key[=\0]|api-key: ?|bearer )"
    r"(?![-./~])[^\s\0$]{8,4096}(?![^\s\0])"
    r"|://[^/\s\0:@]{0,256}:[^/\s\0@$]{1,256}@"
)


def with_plain_hubs(config: Any) -> tuple[Any, dict[int, str]]:
    """The config with its `mcpServers` added to its `hubs`, and the name of each by its place there.

    Raises `Invalid`. What is merely malformed is left for validation to report.
    """
    if not isinstance(config, dict) or not isinstance(config.get("hubs", []), list):
        return config, {}
    servers = config.get(BLOCK, {})
    if not (isinstance(servers, dict) and all(isinstance(server, dict) for server in servers.values())):
        raise Invalid([Problem((BLOCK,), "must map each server's name to its `command` or `url`")])
    hubs = [_filled(hub, ("hubs", n), ("env",)) for n, hub in enumerate(config.get("hubs", []))]
    names = dict(enumerate(servers, len(hubs)))
    hubs += [_filled(_as_hub(name, server), (BLOCK, name), ("env", "headers")) for name, server in servers.items()]
    return {key: value for key, value in config.items() if key != BLOCK} | {"hubs": hubs}, names


def in_the_block(problem: Problem, names: dict[int, str]) -> Problem:
    """The problem at the place where it was written."""
    match problem.path:
        case ("hubs", int(n), *rest) if n in names:
            return Problem((BLOCK, names[n], *rest), problem.message)
    return problem


def _as_hub(name: str, server: Json) -> Json:
    hub = {"url" if key in _URL_KEYS else key: value for key, value in server.items() if key not in _IGNORED}
    if str(hub.pop("disabled", False)).lower() == "true":
        hub["enabled"] = False
    with suppress(KeyError, TypeError, ValueError):
        if float(hub["timeout"]) >= 5000:  # some editors count milliseconds
            hub["timeout"] = float(hub["timeout"]) / 1000
    hub_id = re.sub(r"[^A-Za-z0-9._-]+", "-", name).strip("._-")
    return ({"id": hub_id} if hub_id == name else {"id": hub_id, "name": name}) | hub


def _filled(hub: Any, path: Path, secret_maps: tuple[str, ...]) -> Any:
    """The hub with the placeholders of its secrets filled in, and with `required_env` naming the variables it needs.

    A secret whose variable is not set is left out, and the hub is then not contacted. A program's command line goes
    on the record, so it keeps its placeholders until the program is started.
    """
    if not isinstance(hub, dict):
        return hub
    hub, required = dict(hub), []
    if isinstance(hub.get("args"), list):
        hub["args"] = list(map(_as_text, hub["args"]))
        if _WRITTEN_SECRET.search("\0".join(map(str, hub["args"]))):
            advice = "put it in `env`, which is kept secret, and write ${NAME} here"
            raise Invalid([Problem((*path, "args"), f"holds a key or a password, and goes on the record: {advice}")])
    own_env = hub["env"] if isinstance(hub.get("env"), dict) else {}
    for field in ("url", "command", "args", "cwd"):
        with _at((*path, field)):
            words = hub.get(field)
            for word in words if isinstance(words, list) else [words]:
                required += [name for name in required_variables(str(word)) if name not in own_env]
    for field in secret_maps:
        if isinstance(written := hub.get(field), dict):
            hub[field] = {}
            for name, value in written.items():
                text = _as_text(value)
                with _at((*path, field, name)):
                    required += required_variables(str(text))
                with suppress(ValueError):
                    hub[field][name] = expand(text) if isinstance(text, str) else text
    if needed := [name for name in dict.fromkeys(required) if name not in INHERITED]:
        hub["required_env"] = needed
    return hub


def _as_text(value: Any) -> Any:
    """A JSON file may have a number or a boolean where a program takes text."""
    return str(value).lower() if isinstance(value, int | float) else value


@contextmanager
def _at(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise Invalid([Problem(path, str(error))]) from None
