"""The client's address behind proxies, and the daily keyed hashes that replace it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from hashlib import blake2b
from ipaddress import ip_network
from itertools import groupby
from socket import AF_INET, AF_INET6, inet_pton
from typing import Any

from django.conf import settings
from django.utils.crypto import salted_hmac

from recommender.time_units import DAY

ADDRESS_PATTERN = re.compile(
    r"(?<![\w./])(\d{1,3}(?:\.\d{1,3}){3}|(?:[\da-fA-F]{0,4}:){2,7}[\da-fA-F.]{0,15})(\]?:\d+)?(?![\w/])",
    re.ASCII,
)
"""Captures a candidate IP address and its port."""

_MAX_HEADER_LENGTH = 500
_FORWARDING_HEADERS = (
    "HTTP_X_FORWARDED_FOR",
    "HTTP_FORWARDED",
    "HTTP_X_REAL_IP",
    "HTTP_CF_CONNECTING_IP",
    "HTTP_TRUE_CLIENT_IP",
    "HTTP_FASTLY_CLIENT_IP",
)
_MAX_HOP_COUNT = 6
_PROXY_PARAMETER = re.compile(r"\b(by|host)=[^;,]*", re.IGNORECASE)
_IPV4_MAPPED_PREFIX = bytes(10) + b"\xff\xff"


class AddressType(IntEnum):
    PUBLIC = 0
    # A proxy's address, or a client's on an intranet.
    PRIVATE = 1
    # Never a client's address.
    CDN = 2


@dataclass(slots=True)
class Address:
    text: str
    type: AddressType
    # An IPv4 address, or the /64 prefix of an IPv6 address, all of which one subscriber controls.
    network: bytes


_NETWORKS = {
    # Narrower than `ipaddress`'s is_private, which includes the documentation ranges.
    AddressType.PRIVATE: "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 "
    "192.168.0.0/16 ::/127 fc00::/8 fd00::/8 fe80::/10",
    # Cloudflare's published ranges.
    AddressType.CDN: "103.21.244.0/22 103.22.200.0/22 103.31.4.0/22 104.16.0.0/13 104.24.0.0/14 "
    "108.162.192.0/18 131.0.72.0/22 141.101.64.0/18 162.158.0.0/15 172.64.0.0/13 173.245.48.0/20 "
    "188.114.96.0/20 190.93.240.0/20 197.234.240.0/22 198.41.128.0/17 2400:cb00::/32 2405:8100::/32 "
    "2405:b500::/32 2606:4700::/32 2803:f800::/32 2a06:98c0::/29 2c0f:f248::/32",
}


def _index_ranges() -> dict[tuple[int, int], list[tuple[bytes, bytes, AddressType]]]:
    """Return each network's first and last address, keyed by address length and first byte."""
    ranges = defaultdict(list)
    for address_type, networks in _NETWORKS.items():
        for network in map(ip_network, networks.split()):
            first = network[0].packed
            ranges[len(first), first[0]].append((first, network[-1].packed, address_type))
    return dict(ranges)


_RANGES = _index_ranges()


def parse_address(text: str) -> Address | None:
    """Parse a bare IP address. `ipaddress` takes several times as long, and this runs per request."""
    try:
        packed = inet_pton(AF_INET6 if ":" in text else AF_INET, text).removeprefix(_IPV4_MAPPED_PREFIX)
    except OSError, ValueError:
        return None
    for first, last, address_type in _RANGES.get((len(packed), packed[0]), ()):
        if first <= packed <= last:
            return Address(text, address_type, packed[:8])
    return Address(text, AddressType.PUBLIC, packed[:8])


def find_addresses(text: str) -> list[Address]:
    """Return the IP addresses in `text`, whatever their separators, quotes, brackets and ports."""
    if not text:
        return []
    if address := parse_address(text):
        return [address]
    # Proxies append, so the end of an oversized header is the part that the client cannot forge.
    candidates = ADDRESS_PATTERN.findall(_PROXY_PARAMETER.sub("", text[-_MAX_HEADER_LENGTH:]))
    return [address for candidate, _ in candidates if (address := parse_address(candidate))]


def select_client_address(chain: Sequence[Address]) -> Address | None:
    """Return the first public address of a client-first `chain`, or else its first private one."""
    return min(chain, key=lambda address: address.type, default=None)


def get_client_address(meta: Mapping[str, Any]) -> str:
    """Return the address that the request claims to come from. A client can forge it."""
    values = (meta.get(name) for name in (*_FORWARDING_HEADERS, "REMOTE_ADDR"))
    address = select_client_address([item for value in values if value for item in find_addresses(value)])
    return address.text if address else ""


def compute_visitor_key(meta: Mapping[str, Any], timestamp: float) -> str:
    """Return 32 hex digits that group one browser's requests of one UTC day."""
    visitor = f"{get_client_address(meta)} {meta.get('HTTP_USER_AGENT', '')}"
    return hash_for_day(visitor.encode(errors="replace"), timestamp, 32)


def list_public_hops(addresses: Iterable[Address]) -> list[bytes]:
    """Return the public networks of `addresses`, which start with the nearest one, the peer.

    The client is both the first and the last if the server has restored its address, as nginx's real_ip does.
    """
    networks = (address.network for address in addresses if address.type is AddressType.PUBLIC)
    return [network for network, _ in groupby(networks)][:_MAX_HOP_COUNT]


def compute_client_key(meta: Mapping[str, Any], timestamp: float) -> str:
    """Return hashes of the user agent and of each public hop, joined by spaces, or "" if there is no hop."""
    addresses = list[Address]()
    for name in filter(meta.get, ("REMOTE_ADDR", *_FORWARDING_HEADERS)):
        # The other headers mostly repeat parts of X-Forwarded-For.
        known = () if name == "HTTP_X_FORWARDED_FOR" else addresses
        addresses += [address for address in reversed(find_addresses(meta[name])) if address not in known]
    if not (hops := list_public_hops(addresses)):
        return ""
    agent = hash_for_day(meta.get("HTTP_USER_AGENT", "").encode(errors="replace"), timestamp, 4)
    return " ".join([agent, *(hash_for_day(hop, timestamp, 12) for hop in hops)])


def hash_for_day(data: bytes, timestamp: float, length: int) -> str:
    """Return `length` hex digits, keyed by SECRET_KEY and the UTC day of `timestamp`."""
    key = _derive_daily_key(settings.SECRET_KEY, int(timestamp // DAY))
    return blake2b(data, key=key, digest_size=length // 2).hexdigest()


@lru_cache(4)
def _derive_daily_key(secret: str, day: int) -> bytes:
    return salted_hmac("recommender.clients", str(day), secret, algorithm="sha256").digest()
