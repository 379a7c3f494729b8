"""Stored orders: their rows, the identity of their items, and their retention."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import batched
from typing import Any, NamedTuple

from recommender import database
from recommender.catalogue.signals import resolving_item_paths
from recommender.digests import compute_digest
from recommender.models.orders import Order
from recommender.models.pages import Page
from recommender.time_units import DAY

RETENTION_DAYS = 730
"""Counted back from the newest order. Orders are far fewer than visits, and many shops are seasonal."""
MAX_RECORDING_DELAY = 60
"""The seconds by which the shop's own time of an order may differ from that of `record_conversion`."""


class OrderRow(NamedTuple):
    """The columns of `Order`."""

    placed_at: int
    has_time: bool
    pages: bytes
    paths_digest: int
    checksum: int | None


def compute_paths_digest(paths: Iterable[str]) -> int:
    return compute_digest(sorted(paths))


def store_orders(rows: Iterable[OrderRow]) -> None:
    # In short transactions, as SQLite's write lock is the host's too.
    for batch in batched(rows, 5000):
        database.insert_rows(Order, OrderRow._fields, batch)


def resolve_item_paths(paths: Collection[str]) -> dict[str, str]:
    """Map each of `paths` to itself or, if it is a product's variant, to that product's path."""
    item_paths = {path: path for path in paths}
    responses: list[tuple[Any, Any]] = resolving_item_paths.send(None, paths=paths)
    for _receiver, replacements in responses:
        item_paths |= replacements
    return item_paths


def resolve_item_ids(page_ids: Collection[int]) -> dict[int, int]:
    """Map each existing page to an id that it shares with its former paths and its translations."""
    canonical_ids = Page.objects.resolve_merged_ids(page_ids)
    translated = Page.objects.exclude(translation_group=None).values_list("id", "translation_group")
    groups = dict(
        row
        for batch in batched(set(canonical_ids.values()), database.MAX_PARAMETERS)
        for row in translated.filter(id__in=batch)
    )
    return {page_id: groups.get(target) or target for page_id, target in canonical_ids.items()}


def remove_imported_orders(rows: Sequence[OrderRow]) -> Sequence[OrderRow]:
    """Remove the recorded orders that an import stored while they were still in a live visit."""
    if not (times := [row.placed_at for row in rows]):
        return rows
    time_range = min(times) - MAX_RECORDING_DELAY, max(times) + MAX_RECORDING_DELAY
    imported = Order.objects.filter(placed_at__range=time_range, has_time=True, checksum__isnull=False)
    imported_times = defaultdict[int, list[int]](list)
    for paths_digest, placed_at in imported.values_list("paths_digest", "placed_at"):
        imported_times[paths_digest].append(placed_at)
    new_rows = []
    for row in rows:
        candidates = imported_times[row.paths_digest]
        if matches := [each for each in candidates if abs(each - row.placed_at) <= MAX_RECORDING_DELAY]:
            candidates.remove(matches[0])
        else:
            new_rows.append(row)
    return new_rows


def prune_orders() -> None:
    times = Order.objects.filter(placed_at__lte=time.time()).order_by("-placed_at")
    if newest := times.values_list("placed_at", flat=True).first():
        expired = Order.objects.filter(placed_at__lt=newest - RETENTION_DAYS * DAY)
        while ids := list(expired.values_list("id", flat=True)[: database.MAX_PARAMETERS]):
            Order.objects.filter(id__in=ids).delete()
