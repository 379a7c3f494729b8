"""A log's clients as 63-bit ids, and the check that they are visitors and not proxies.

From the most significant bit, an id has the `AddressType` (2 bits), a hash of the network (29 bits), a
hash of the address (12 bits), and another XOR a hash of the user agent (20 bits).
"""

from collections.abc import Sequence
from itertools import islice
from typing import Any
from zlib import crc32

import numpy as np

from recommender.capture.admission import MAX_PROXY_COUNT
from recommender.capture.clients import (
    ADDRESS_PATTERN,
    Address,
    AddressType,
    find_addresses,
    list_public_hops,
    parse_address,
    select_client_address,
)
from recommender.importing.fields import NULL_VALUES, Batch
from recommender.importing.page_views import Column
from recommender.importing.report import ImportReport, InvalidImportError

ADDRESS_SHIFT, NETWORK_SHIFT, TYPE_SHIFT = 20, 32, 61
AGENT_MASK = (1 << ADDRESS_SHIFT) - 1
# Stored checksums derive from the remainder, so it must not change.
_ADDRESS_MODULUS = 3_141_592_653_589_861
_MAX_DAILY_AGENTS = 3
"""The most user agents that one machine has in a day."""
_MAX_TYPICAL_VIEWS = 50


type HopsByAddress = dict[int, tuple[int, ...]]
"""The network hashes of `list_public_hops`, by id >> ADDRESS_SHIFT, for the clients that have several."""


def hash_client_addresses(batch: Batch, hops_by_address: HopsByAddress) -> Column:
    """Return the id of the address that each row claims, without the user agent. Update `hops_by_address`.

    Most distinct clients occur in one batch only, so this works on whole columns and keeps no cache.
    """
    columns = [batch.columns.get(name) for name in ("address", "forwarded", "extra")]
    rows: Sequence[Any] = columns[0] or []
    if columns[1] or columns[2] or not columns[0]:
        rows = list(zip(*(column or [""] * len(batch) for column in columns), strict=True))
    distinct = list(dict.fromkeys(rows))
    chains = [find_addresses(row) if isinstance(row, str) else _list_addresses(*row) for row in distinct]
    clients = [
        select_client_address(chain) or _create_opaque_address(row if isinstance(row, str) else row[0])
        for row, chain in zip(distinct, chains, strict=True)
    ]
    texts = [client.text.encode(errors="replace") for client in clients]
    types, network_hashes, text_hashes, remainders = np.array(
        [
            [client.type for client in clients],
            [_hash_network(client.network) for client in clients],
            list(map(crc32, texts)),
            [number % _ADDRESS_MODULUS for number in map(int.from_bytes, texts)],
        ],
        np.int64,
    )
    ids = types << TYPE_SHIFT | network_hashes << NETWORK_SHIFT | text_hashes >> 20 << ADDRESS_SHIFT
    for address, chain in zip((ids >> ADDRESS_SHIFT).tolist(), chains, strict=True):
        if len(chain) > 1 and len(hops := list_public_hops(reversed(chain))) > 1:
            hops_by_address[address] = tuple(map(_hash_network, hops))
    id_by_row = dict(zip(distinct, (ids | remainders & AGENT_MASK).tolist(), strict=True))
    return np.fromiter(map(id_by_row.__getitem__, rows), np.int64, len(rows))


def _hash_network(network: bytes) -> int:
    return crc32(network) >> 3


def _list_addresses(address: str, forwarded: str, extra: str) -> list[Address]:
    return [*find_addresses(forwarded), *_find_extra_addresses(extra), *find_addresses(address)]


def _create_opaque_address(text: str) -> Address:
    """A host name or a pseudonym identifies a client. An empty value or a socket does not."""
    is_hidden = text in NULL_VALUES or text.startswith(("unix:", "localhost"))
    return Address(
        text, AddressType.PRIVATE if is_hidden else AddressType.PUBLIC, text.encode(errors="replace")
    )


def _find_extra_addresses(text: str) -> list[Address]:
    """A private address with a port is an upstream server's."""
    return [
        address
        for candidate, port in ADDRESS_PATTERN.findall(text)
        if (address := parse_address(candidate)) and not (port and address.type is AddressType.PRIVATE)
    ]


def has_forwarded_extra(batch: Batch) -> bool:
    """Return whether the `extra` field holds clients' addresses, rather than none or only servers'."""
    text = "\n".join(set(batch.columns.get("extra", ())))
    # This test is much faster than ADDRESS_PATTERN, and most logs have no address here.
    if "." not in text and ":" not in text:
        return False
    distinct = set[str]()
    for match in ADDRESS_PATTERN.finditer(text):
        distinct.add(match[0])
        if len(distinct) > 4 * MAX_PROXY_COUNT:
            return True
    if not (extras := _find_extra_addresses(" ".join(distinct))):
        return False
    best_type = min(address.type for address in extras)
    peers = map(parse_address, set(batch.columns.get("address", ())))
    clients = (address for address in peers if address and address.type <= best_type)
    # Servers are fewer than their clients.
    return next(islice(clients, len(extras), None), None) is None


def mark_proxy_visits(clients: Column, days: Column, view_counts: Column, report: ImportReport) -> Column:
    """Return a mask of the visits that mix several people. Refuse the import if they are most of it."""
    types, total = clients >> TYPE_SHIFT, int(view_counts.sum())
    is_private, is_cdn = types == AddressType.PRIVATE, types == AddressType.CDN
    is_shared, is_long = _mark_shared_addresses(clients, days), view_counts > _MAX_TYPICAL_VIEWS
    is_mixed: Column = is_cdn | (is_private & is_shared)
    _, addresses = np.unique(clients >> ADDRESS_SHIFT, return_inverse=True)
    address_views = np.bincount(addresses, view_counts)
    # Beside many other addresses, a busy one with few user agents is a scraper.
    has_few_addresses = len(address_views) <= 2 * MAX_PROXY_COUNT
    # Offices and mobile carriers share public addresses too, and a small log may be a developer's own.
    for mask, max_share, min_total, source in (
        (is_cdn, 0.5, 0, "Cloudflare's addresses"),
        (is_mixed, 0.5, 0, "private addresses that many user agents share"),
        (is_shared, 0.9, 30, "addresses that many user agents share"),
        (has_few_addresses & (addresses == address_views.argmax()), 0.9, 100, "one client address"),
        (is_long & (is_private | has_few_addresses), 0.5, 100, f"visits of over {_MAX_TYPICAL_VIEWS} pages"),
    ):
        if total >= min_total and (share := view_counts[mask].sum() / total) > max_share:
            raise InvalidImportError(
                f"{share:.0%} of the page views come from {source}, so this log holds a proxy's address and "
                "cannot tell visitors apart. Import the proxy's own log, or log X-Forwarded-For. If the "
                "lines already have the client's address, locate it with --format or --column forwarded=NAME."
            )
    for mask, label in (is_private, "private"), (is_shared, "shared"):
        if 2 * view_counts[mask].sum() > total:
            report.notes.append(
                f"Most page views come from {label} addresses. If those are proxies', visits mix several "
                "people: log X-Forwarded-For."
            )
    return is_mixed


def _mark_shared_addresses(clients: Column, days: Column) -> Column:
    """Return a mask of the visits whose address has over `_MAX_DAILY_AGENTS` user agents on their day."""
    _, address_days = np.unique(clients & ~AGENT_MASK | days & AGENT_MASK, return_inverse=True)
    browser_days = np.sort(address_days << ADDRESS_SHIFT | clients & AGENT_MASK)
    browser_days = browser_days[np.diff(browser_days, prepend=-1) > 0]
    is_shared: Column = np.bincount(browser_days >> ADDRESS_SHIFT)[address_days] > _MAX_DAILY_AGENTS
    return is_shared
