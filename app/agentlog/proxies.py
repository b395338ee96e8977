"""Which proxy a call goes through, by `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, in either letter case.

aiohttp's `trust_env` is not used: it sends loopback through the proxy, and adds passwords from `.netrc`.
"""

import ipaddress
from contextlib import suppress
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from yarl import URL

from agentlog.errors import UserError

_SCHEMES = frozenset(("http", "https"))
_LOOPBACK = "localhost,127.0.0.0/8,::1"


class Proxies:
    def __init__(self) -> None:
        """Raises `UserError` for a proxy that cannot be used, since calls must not quietly go around it."""
        given = getproxies_environment()
        self._by_scheme = {name: _parsed(name, value) for name, value in given.items() if name in _SCHEMES}
        self._direct = _DirectHosts()
        self.endpoints = {(proxy.raw_host, proxy.port) for proxy in self._by_scheme.values()}
        self.passwords = [proxy.password for proxy in self._by_scheme.values() if proxy.password]

    def for_url(self, url: URL) -> URL | None:
        proxy = self._by_scheme.get(url.scheme)
        return None if proxy is None or url in self._direct else proxy


def proxy_for(url: URL) -> URL | None:
    """For a program that calls one address. If that is reached directly, an unusable proxy does not matter."""
    return None if url in _DirectHosts() else Proxies().for_url(url)


class _DirectHosts:
    def __init__(self) -> None:
        entries = f"{getproxies_environment().get('no', '')},{_LOOPBACK}".split(",")
        self._names = [entry.strip().removeprefix("*.") for entry in entries]
        self._networks = []
        for entry in self._names:
            with suppress(ValueError):
                self._networks.append(ipaddress.ip_network(entry.strip("[]"), strict=False))

    def __contains__(self, url: URL) -> bool:
        host = url.raw_host or ""
        with suppress(ValueError):
            address = ipaddress.ip_address(host)
            if any(address in network for network in self._networks):
                return True
        return "*" in self._names or bool(proxy_bypass_environment(f"{host}:{url.port}", {"no": ",".join(self._names)}))


def _parsed(scheme: str, value: str) -> URL:
    with suppress(ValueError):
        proxy = URL(value if "://" in value else f"http://{value}")
        if proxy.scheme in _SCHEMES and proxy.host:
            return proxy
    raise UserError(f"{scheme.upper()}_PROXY must be an http:// or https:// address: correct it, or unset it")
