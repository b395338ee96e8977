"""Connection URLs as libpq takes them, and as hosting providers hand them out, put in asyncpg's terms.

asyncpg sends each parameter that it does not know to the server as a setting, and the server refuses libpq's own.
"""

import os
import ssl
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

# They tune libpq itself. The store has deadlines and keepalives of its own.
_PASSED_OVER = {
    *("connect_timeout", "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("tcp_user_timeout", "fallback_application_name", "load_balance_hosts", "sslcompression", "sslsni", "pgbouncer"),
}


class Address(NamedTuple):
    dsn: str
    settings: dict[str, str]  # agentlog's own, such as `agentlog.lease_seconds`
    ssl: bool | None  # True: verify the server against the system's authorities


def parse_url(url: str) -> Address:
    """Raises `ValueError`."""
    base, _, query = url.partition("?")
    given = dict(parse_qsl(query, strict_parsing=True))
    settings = {name: given.pop(name) for name in list(given) if name.startswith("agentlog.")}
    kept = {name: value for name, value in given.items() if name not in _PASSED_OVER}
    if kept.get("gssencmode") in ("disable", "prefer"):
        del kept["gssencmode"]
    binding = kept.pop("channel_binding", os.environ.get("PGCHANNELBINDING", "prefer"))
    if binding not in ("disable", "prefer", "require"):
        raise ValueError("channel_binding")
    authorities, by_default = kept.get("sslrootcert", os.environ.get("PGSSLROOTCERT")), None
    if binding == "require":  # asyncpg cannot bind the channel, and a verified certificate keeps out the same attacker
        authorities = authorities or "system"
        if kept.get("sslmode") != "verify-ca":
            kept["sslmode"] = "verify-full"
    if authorities == "system":
        kept["sslmode"] = "verify-full"
        if file := ssl.get_default_verify_paths().cafile:
            kept["sslrootcert"] = file
        else:
            by_default = True
    return Address(f"{base}?{urlencode(kept)}", settings, by_default)
