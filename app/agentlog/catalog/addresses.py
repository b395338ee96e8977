"""Keys inside addresses. An address goes on the record, so the vault holds each key in its path or query.

As written, a key is `${secret:VALUE}`, a query parameter that is named like a secret or, in a file, a `${VAR}`.
On the record it is `${sealed:NAME}`, with its name in the vault.

Any other part that looks random may be a key or only an id. It is `${masked:NAME}` on the record, and redacted from
errors. Unlike a sealed key, it is left in a hub's results and a program's environment, where an id would be missed.
"""

import re
from collections.abc import Callable
from urllib.parse import quote

from agentlog import limits
from agentlog.catalog.environment import expand, replace_variables, required_variables, variable_value
from agentlog.placeholders import is_placeholder
from agentlog.redaction import SECRET_NAME

IN_VAULT = re.compile(r"\$\{(?:sealed|masked):([0-9a-f]{32})}")
SEALED = re.compile(r"\$\{sealed:([0-9a-f]{32})}")
_SIGNATURE_NAME = re.compile(r"code|sig|.*signature|jwt|pwd", re.IGNORECASE)  # secrets only in a query
_MARKED = re.compile(r"\$\{secret:([^{}]+)}")
_PLACEHOLDER = re.compile(r"\$\{[^{}]*}")
_PARAMETER = re.compile(r"(?<=[?&])([^=?&#{}]+)=([^&#{}]+)(?=[&#]|$)")
_PART = re.compile(rf"{_PLACEHOLDER.pattern}|([\w.~%+:@-]+)", re.ASCII)
# One of the pieces of a name such as `gpt-4o-mini-2024-07-18`, `us-central1` or `answerQuestions`.
_WORD = re.compile(r".{0,3}|[A-Za-z][a-z]{2,15}(?:[A-Z][a-z]{2,15})*\d{0,2}|[A-Z]{4,12}|\d{4,12}")
_BEFORE_PATH = re.compile(r"(?:\$\{[^}]*}?|://|[^/?#])*")


def with_variables_marked(address: str) -> str:
    """A file's address with its variables filled in. Whatever they give to the path or the query is marked secret.

    One there that is not set stays as it is. Raises `ValueError` for any other that cannot be filled.
    """
    required_variables(address)
    written, rest = _split_at_path(address)
    origin, path = _split_at_path(expand(written))
    if path[1:] and path not in written:  # a variable holds the whole address
        path = path[0] + _marked(path[1:])

    def filled(name: str, default: str | None) -> str:
        if value := variable_value(name):
            return _marked(value)
        return f"${{{name}}}" if default is None else default

    parts = _MARKED.split(rest)  # every second one is a value that was marked by hand
    parts = [_marked(part) if n % 2 else replace_variables(part, filled) for n, part in enumerate(parts)]
    return origin + path + "".join(parts)


def address_fault(address: str, *, from_file: bool) -> str | None:
    """Why this address may not be given, if it is for a placeholder. A file's has had its variables marked."""
    origin, rest = _split_at_path(address)
    if IN_VAULT.search(address):
        return "has a sealed key, which stays with its own address: give the key again, as ${secret:KEY}"
    if is_placeholder(origin):
        return "is a placeholder, and nothing expands it: write the scheme, host and port themselves"
    rest = _MARKED.sub("", rest)
    if from_file:
        rest = replace_variables(rest, lambda name, default: "")
    if "${" in rest or any(is_placeholder(value) for _, value in _PARAMETER.findall(rest)):
        return "has a placeholder that nothing expands: write ${secret:KEY} or, in the config file, ${NAME}"
    return None


def sealed_address(address: str, name_of: Callable[[str], str]) -> str:
    """`name_of` gives a key's name in the vault."""

    def parameter(found: re.Match[str]) -> str:
        name, value = found.groups()
        is_named_so = SECRET_NAME.search(name) or _SIGNATURE_NAME.fullmatch(name)
        is_key = is_named_so and len(value) >= limits.SHORTEST_SECRET_CHARS  # `auth=true` is a setting
        return f"{name}=${{sealed:{name_of(value)}}}" if is_key else found[0]

    address = _MARKED.sub(lambda found: f"${{sealed:{name_of(found[1])}}}", address)
    return _PARAMETER.sub(parameter, address)


def masked_address(address: str, name_of: Callable[[str], str]) -> str:
    """Each long part of the path or the query is masked, unless it is made of words and numbers."""

    def masked(found: re.Match[str]) -> str:
        part = found[1] or ""
        is_name = len(part) < limits.STRONG_SECRET_CHARS or all(map(_WORD.fullmatch, re.split(r"[-_.:@]", part)))
        return found[0] if is_name else f"${{masked:{name_of(part)}}}"

    origin, rest = _split_at_path(address)
    return origin + _PART.sub(masked, rest)


def has_key_in_path(address: str) -> bool:
    return "${" in address.partition("?")[0]


def without_keys(address: str) -> str:
    """What stays the same whether its keys are written out, sealed, replaced or not set."""
    return _PLACEHOLDER.sub("${}", masked_address(sealed_address(address, lambda key: ""), lambda part: ""))


def keys_given_by(value: str) -> set[str]:
    """What may be sealed of a variable with this value: all of it or, of a whole address, all after the host."""
    parts = value.strip(), _split_at_path(value.strip())[1][1:]
    return {_escaped(part) for part in parts if len(part) >= limits.SHORTEST_SECRET_CHARS}


def _marked(value: str) -> str:
    return "${secret:" + _escaped(value) + "}"


def _escaped(value: str) -> str:
    """As in an editor's file, the value is taken as part of an address: only what cannot be in one is escaped."""
    return quote(value, safe="%/?&=+:@,;!$'()*", errors="replace")


def _split_at_path(address: str) -> tuple[str, str]:
    rest = _BEFORE_PATH.sub("", address, count=1)
    return address.removesuffix(rest), rest
