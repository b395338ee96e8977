"""Keeps tokens and keys out of whatever is logged or recorded."""

import re
from urllib.parse import quote

_secrets: set[str] = set()
_CREDENTIAL = re.compile(r"\b(Bearer|Basic) +[\w.~+/=-]{12,}|\bsk-[\w*-]{12,}")


def conceal(secret: str) -> str:
    """Note a secret that this process handles, and hand it back."""
    if len(secret) >= 4:  # anything shorter would blank out ordinary words
        _secrets.update((secret, secret.replace("/", "\\/"), quote(secret, safe="", errors="replace")))  # as quoted
    return secret


def redact(text: str) -> str:
    for secret in sorted((s for s in tuple(_secrets) if s in text), key=len, reverse=True):
        text = text.replace(secret, "[redacted]")
    return _CREDENTIAL.sub("[redacted]", text)
