"""Changing a fallback's backends over HTTP. The list is replaced whole, yet each backend may keep its stored key."""

from collections.abc import Iterator
from typing import Any

from agentlog.catalog.problems import Invalid, Problem
from agentlog.catalog.sealing import ADDRESSES, without_stale_secrets
from agentlog.log.events import Json

_SECRETS = ("api_key", "headers")
_VARIABLES = ("api_key_env", "headers_env")


def _stored_backend(agent: Json, backend: Json) -> Json:
    """The agent's backend that has this one's id. Empty if there is none."""
    return next((stored for stored in agent.get("backends", ()) if stored["id"] == backend.get("id")), {})


def without_read_only_fields(agent: Json, backend: Any) -> Any:
    """A given backend, without the read-only fields that a client copied from the stored one."""
    if not isinstance(backend, dict):
        return backend
    stored = _stored_backend(agent, backend)
    copied = {"stored_secrets", *(name for name in _VARIABLES if backend.get(name) == stored.get(name))}
    return {name: value for name, value in backend.items() if name not in copied}


def without_stored_address(agent: Json, backend: Any) -> Any:
    """A given backend, without its address if it keeps the one that it has, and so any keys that are sealed in it."""
    if not isinstance(backend, dict):
        return backend
    stored = _stored_backend(agent, backend)
    return {name: value for name, value in backend.items() if name not in ADDRESSES or value != stored.get(name)}


def with_stored_keys(agent: Json, given_backends: list[Json], sealed_backends: list[Json]) -> Iterator[Json]:
    """The sealed backends, each with its stored key and trust where an agent would keep them after such a change.

    Raises `Invalid` for one whose `stored_secrets` shows that it expects a key that it cannot keep.
    """
    for n, (backend, sealed) in enumerate(zip(given_backends, sealed_backends, strict=True)):
        stored, given = _stored_backend(agent, backend), without_read_only_fields(agent, backend)
        inheritable = (*_SECRETS, *_VARIABLES, "trusted")
        inherited = {name: stored[name] for name in inheritable if name in stored and name not in given}
        fields = without_stale_secrets(stored, sealed | inherited, given) | sealed
        expected = backend.get("stored_secrets")
        for name in _SECRETS:
            if isinstance(expected, list) and name in expected and name not in fields and name not in given:
                raise Invalid([Problem(("backends", n, name), "cannot follow this change: give it again, or null")])
        yield fields
