"""Which hosts and addresses a request may make the server call."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

Address = IPv4Address | IPv6Address

# The last label has a letter and no star, or `192.168.*` would admit `192.168.evil.example`.
_NAME = re.compile(r"\*|([a-z0-9*_-]+\.)*[0-9_-]*[a-z][a-z0-9_-]*\.?")
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Public by Python's tables, in some or all versions, but never a server on the internet.
_SPECIAL = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32")))


class HostList:
    """Names, which may hold `*`, and address ranges."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._names: list[str] = []
        self._ranges = []
        for entry in (part.strip().lower() for line in entries for part in line.split(",")):
            try:
                self._ranges.append(ip_network(entry.strip("[]"), strict=False))
            except ValueError:
                if not _NAME.fullmatch(entry):
                    forms = "as in store.example, *.corp.example or 192.168.0.0/16"
                    message = f"{entry!r} is no host name or address range, {forms}"
                    raise ValueError(message) from None
                self._names.append(entry.rstrip("."))

    def lists(self, host: str) -> bool:
        """Whether the host, as a URL spells it, is on the list."""
        if address := as_address(host):
            return self._covers(address) or "*" in self._names
        return any(fnmatchcase(host.lower().rstrip("."), name) for name in self._names)

    def permits(self, text: str) -> bool:
        """Whether a connection may go to this address: it is public, or in a listed range."""
        address = as_address(text)
        return address is not None and (is_public(address) or self._covers(address))

    def _covers(self, address: Address) -> bool:
        return any(_carried(address) in network for network in self._ranges)


def as_address(text: str) -> Address | None:
    try:
        return ip_address(text)
    except ValueError:
        return None


def is_public(address: Address) -> bool:
    address = _carried(address)
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    special = address.is_multicast or any(address in network for network in _SPECIAL)
    return address.is_global and not special


def _carried(address: Address) -> Address:
    """The IPv4 address that an IPv6 one leads to, if it does."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(int(address) & 0xFFFF_FFFF)
    return address.ipv4_mapped or address.sixtofour or address
