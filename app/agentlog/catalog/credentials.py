"""Credentials and addresses that cannot be what was meant: placeholders, and secrets that are too short.

These are checked where a value is given, and not by its type, so that a stored entry can always be disabled.
"""

from collections.abc import Iterator
from typing import Any

from agentlog import limits
from agentlog.catalog.addresses import address_fault
from agentlog.catalog.environment import variable_value
from agentlog.catalog.problems import Path, Problem
from agentlog.catalog.sealing import ADDRESSES, ENV, HEADERS, SECRETS, SIGN_IN_SECRETS
from agentlog.placeholders import is_placeholder

_WITHOUT_VARIABLE = ("issuer", "client_id", "allowed_origins", "allowed_private_hosts")  # and any other `*url`


def sign_in_fault(secret: str) -> str | None:
    """Why nobody may sign in with this secret or token, if that is so."""
    if is_placeholder(secret):
        return "is a placeholder that nothing has expanded"
    if len(secret) < limits.SHORTEST_SECRET_CHARS:
        return f"must have at least {limits.SHORTEST_SECRET_CHARS} characters"
    return None


def weakness(what: str, secret: str) -> Iterator[str]:
    """A warning, if the secret is short enough to be guessed."""
    if 0 < len(secret) < limits.STRONG_SECRET_CHARS:
        yield f"{what} has fewer than {limits.STRONG_SECRET_CHARS} characters: make one with openssl rand -hex 16"


def credential_problems(kind: str, given: Any, path: Path = (), *, from_file: bool = False) -> Iterator[Problem]:
    """Those of one entry, or of the section `server`, as it was written."""
    for name, value in given.items() if isinstance(given, dict) else ():
        if name == "backends" and isinstance(value, list):
            for n, backend in enumerate(value):
                yield from credential_problems(kind, backend, (*path, name, n), from_file=from_file)
        elif name in ADDRESSES:
            if isinstance(value, str) and (fault := address_fault(value, from_file=from_file)):
                yield Problem((*path, name), fault)
        elif fault := _fault(kind, str(name), value):
            yield Problem((*path, name), fault)


def _fault(kind: str, name: str, value: Any) -> str | None:
    texts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    texts = [text.strip() for text in texts if isinstance(text, str) and text.strip()]
    if name in SECRETS and any(map(is_placeholder, texts)):
        if name == ENV:
            return "has a placeholder in a form that is not expanded: write ${NAME}"
        named = "each variable" if name == HEADERS else "the variable"
        return f"is a placeholder, and nothing expands it: name {named} in `{name}_env`, in the config file"
    if (name.endswith("url") or name in _WITHOUT_VARIABLE) and any(map(is_placeholder, texts)):
        return "is a placeholder, and nothing expands it: write the value itself, since only secrets have `*_env` keys"
    if texts and name == SIGN_IN_SECRETS.get(kind):
        return sign_in_fault(texts[0])
    if texts and kind in SIGN_IN_SECRETS and name == f"{SIGN_IN_SECRETS[kind]}_env" and texts[0].isidentifier():
        held = variable_value(texts[0])
        if held and (fault := sign_in_fault(held)):
            return f"the value of {texts[0]} {fault}"
    return None
