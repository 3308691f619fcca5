"""Which addresses `web_fetch` may connect to."""

import ipaddress
import socket
from collections.abc import Sequence
from contextlib import suppress

from aiohttp import ThreadedResolver
from aiohttp.abc import ResolveResult

from agentloop.errors import ToolError

_WRAPPERS_OF_IPV4 = tuple(map(ipaddress.IPv6Network, ("::ffff:0:0/96", "64:ff9b::/96", "::/96")))


def is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    if isinstance(parsed, ipaddress.IPv6Address):
        if any(parsed in network for network in _WRAPPERS_OF_IPV4):
            return is_public(str(ipaddress.IPv4Address(int(parsed) & 0xFFFFFFFF)))
        if parsed.sixtofour or parsed.teredo or parsed.is_site_local or parsed.is_reserved:
            return False
    return parsed.is_global and not parsed.is_multicast


class Guard(ThreadedResolver):
    """As the resolver, it checks the very addresses that are connected to, so a name cannot change in between."""

    def __init__(self, allowed: Sequence[str]) -> None:
        super().__init__()
        self._names = {each.lower() for each in allowed}
        self._networks = []
        for each in allowed:
            with suppress(ValueError):
                self._networks.append(ipaddress.ip_network(each, strict=False))

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        for each in found:
            self._check(host, each["host"])
        return found

    def check_literal(self, host: str) -> None:
        """aiohttp asks no resolver about a host that looks like an address."""
        if ":" in host or host.replace(".", "").isdigit():
            try:
                self._check(host, host)
            except ValueError:
                raise ToolError(f"{host} is refused: it is not an address in the usual form.") from None

    def _check(self, host: str, address: str) -> None:
        parsed = ipaddress.ip_address(address)
        if not (is_public(address) or host.lower() in self._names or any(parsed in each for each in self._networks)):
            raise ToolError(f"{host} is refused: it is a loopback, private or link-local address (web_fetch.allow).")
