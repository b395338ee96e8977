"""The private-address guard: an address that was given over HTTP may not lead into the operator's own network."""

import ipaddress
import socket
from collections.abc import Collection

from aiohttp.abc import AbstractResolver, ResolveResult

from agentlog.outbound.calls import CallFailed

_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class PrivateAddress(CallFailed):
    def __init__(self, host: str) -> None:
        super().__init__(f"{host} is a private address; list it in server.allowed_private_hosts to allow it")


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        if ip.is_site_local:  # `is_global` overlooks this withdrawn kind of private address
            return False
        # Judge an IPv4 address in disguise as itself.
        ip = ip.ipv4_mapped or ip.sixtofour or (ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip)
    return ip.is_global and not ip.is_multicast and not ip.is_reserved


class Guard(AbstractResolver):
    """A resolver that refuses private answers. The client connects to the very addresses that were checked."""

    def __init__(self, resolver: AbstractResolver, allowed: Collection[str], proxies: Collection[object] = ()) -> None:
        """`proxies` are the host and port of each. They may be private, and `Http` lets no request be aimed at one."""
        self._resolver, self._proxies = resolver, proxies
        self._allowed = {host.lower().strip("[]") for host in allowed}

    def allows(self, host: str) -> bool:
        return host.lower() in self._allowed

    def check_literal(self, host: str) -> None:
        """Clients skip the resolver for a host that is an address already, so each request is checked here too."""
        if self.allows(host) or not (":" in host or host.replace(".", "").isdigit()):
            return
        try:
            public = is_public(host)
        except ValueError:  # such as 2130706433 or 127.1
            public = False
        if not public:
            raise PrivateAddress(host)

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        if (host, port) in self._proxies:
            return await self._resolver.resolve(host, port, family)
        return await self.public_addresses(host, port, family)

    async def public_addresses(self, host: str, port: int, family: socket.AddressFamily) -> list[ResolveResult]:
        self.check_literal(host)
        answers = await self._resolver.resolve(host, port, family)
        if not self.allows(host) and not all(is_public(a["host"]) or a["host"] in self._allowed for a in answers):
            raise PrivateAddress(host)
        return answers

    async def close(self) -> None:
        await self._resolver.close()
