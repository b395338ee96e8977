"""Keeps tokens and keys out of whatever is logged or recorded."""

import re
from collections import OrderedDict
from time import monotonic
from urllib.parse import quote

# A secret that comes and goes is forgotten once it has been unused for this long, and this many have been used since.
IDLE_SECONDS = 3600
RECENT_SECRETS = 1000

# Any name that suggests a secret, for where a wrong guess only hides a setting.
# `Authorization` names a secret, and `GIT_AUTHOR_NAME` does not.
SECRET_NAME = re.compile(r"key|token|secret|pass|auth(?!or(?!i))|credential|cookie|(\b|_)pat\b", re.IGNORECASE)
# The names that surely mean one, for where a wrong guess would alter data or refuse a config.
CREDENTIAL_NAME = (
    r"(?:(?:access|refresh|id|auth|session|api)[-_]?token|token|api[-_]?key|(?:client[-_]?)?secret|passw(?:or)?d)"
)

_SHORTEST = 4  # anything shorter would blank out ordinary words
_CREDENTIAL = re.compile(r"\b(Bearer|Basic) +[\w.~+/=-]{12,}|\bsk-[\w*-]{12,}")
_lasting: set[str] = set()
_in_use: OrderedDict[str, tuple[float, set[str]]] = OrderedDict()  # each one's last use and its forms, oldest first


def conceal(secret: str) -> str:
    """Note a secret for the life of the process, and hand it back. For those of the environment and the config file."""
    _lasting.update(_forms(secret))
    return secret


def conceal_while_used(secret: str) -> str:
    """The same for one that comes and goes, such as an OAuth token. Call it each time that the secret is used."""
    now, known = monotonic(), _in_use.get(secret)
    _in_use[secret] = now, known[1] if known else _forms(secret)
    _in_use.move_to_end(secret)
    while len(_in_use) > RECENT_SECRETS and now - next(iter(_in_use.values()))[0] > IDLE_SECONDS:
        _in_use.popitem(last=False)
    return secret


def redact(text: str) -> str:
    # Each is copied in one step, since other threads log too.
    secrets = [*_lasting, *(form for _, forms in tuple(_in_use.values()) for form in forms)]
    for secret in sorted((each for each in secrets if each in text), key=len, reverse=True):
        text = text.replace(secret, "[redacted]")
    return _CREDENTIAL.sub("[redacted]", text)


def _forms(secret: str) -> set[str]:
    """As it is, and as JSON and addresses quote it."""
    if len(secret) < _SHORTEST:
        return set()
    return {secret, secret.replace("/", "\\/"), quote(secret, safe="", errors="replace")}
