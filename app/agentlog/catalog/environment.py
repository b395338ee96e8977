"""Environment variables: reading secrets from them, `${VAR}` in a definition, and what a program inherits."""

import os
import re
from collections.abc import Callable, Mapping

# The name, perhaps after `env:`, and perhaps a default after `:-`.
_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?}")
_OWN_PREFIXES = ("AGENTLOG_", "DS_")
_EDITORS_OWN = ("userHome", "workspaceFolder", "workspaceFolderBasename", "workspaceRoot", "pathSeparator")

# All that a program gets of the server's environment. The second line is for Windows.
INHERITED = frozenset(
    "HOME LANG LC_ALL LC_CTYPE LOGNAME PATH SHELL TERM TMPDIR TZ USER "  # noqa: SIM905
    "APPDATA COMSPEC LOCALAPPDATA PATHEXT PROGRAMFILES SYSTEMDRIVE SYSTEMROOT TEMP USERNAME USERPROFILE".split()
)


def variable_value(name: str | None) -> str:
    """Without the white space that files leave around a secret. Empty if it is not set."""
    return os.environ.get(name or "", "").strip()


def without_own_variables() -> dict[str, str]:
    """The environment, less the variables that configure agentlog, which hold its keys and tokens."""
    return {name: value for name, value in os.environ.items() if not name.startswith(_OWN_PREFIXES)}


def inherited_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name in INHERITED}


def required_variables(text: str) -> list[str]:
    """Its placeholders that have no default. Raises `ValueError` for one that must not, or cannot, be filled."""
    closed, _ = _split_at_last_brace(text)
    found = _VARIABLE.findall(closed)
    if own := [name for name, _ in found if name.startswith(_OWN_PREFIXES)]:
        raise ValueError(f"{own[0]} is the server's own, and no entry may have it")
    if re.search(r"\$\{(input|command|config):", text) or any(name in _EDITORS_OWN for name, _ in found):
        raise ValueError("has a placeholder that only an editor can fill: write the value, or ${NAME} for a variable")
    return [match[1] for match in _VARIABLE.finditer(closed) if match[2] is None]


def filled_in(text: str, variables: Mapping[str, str]) -> list[tuple[str, str]]:
    """The name of each of its placeholders, with the variable's value or else the default."""
    return [(name, variables.get(name, "").strip() or default) for name, default in _VARIABLE.findall(text)]


def expand(text: str, variables: Mapping[str, str] = os.environ) -> str:
    """Raises `ValueError` if a variable is not set."""

    def value(name: str, default: str | None) -> str:
        if (found := variables.get(name, "").strip() or default) is None:
            raise ValueError(f"{name} is not set")
        return found

    return replace_variables(text, value)


def replace_variables(text: str, replacement: Callable[[str, str | None], str]) -> str:
    """`replacement` is given each placeholder's name, and its default if it has one."""
    closed, rest = _split_at_last_brace(text)
    return _VARIABLE.sub(lambda match: replacement(match[1], match[2]), closed) + rest


def _split_at_last_brace(text: str) -> tuple[str, str]:
    """No placeholder is in the second part, where each `${` would start a search to the end."""
    end = text.rfind("}") + 1
    return text[:end], text[end:]
