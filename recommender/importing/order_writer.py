"""Store imported orders, except those that are stored already."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import nullcontext
from itertools import batched, product
from typing import NamedTuple

from django.template.defaultfilters import pluralize

from recommender import database
from recommender.analytics.orders import (
    OrderRow,
    compute_paths_digest,
    resolve_item_ids,
    resolve_item_paths,
    store_orders,
)
from recommender.catalogue.pages import get_or_create_page_ids
from recommender.importing.page_views import hash_text
from recommender.models.imports import format_visit_id
from recommender.models.orders import Order
from recommender.models.pages import Page
from recommender.models.projects import get_project
from recommender.pipeline.leases import acquire_lease
from recommender.time_units import DAY

CHECKSUM_MASK = 0x7FFF
TIME_TOLERANCE = DAY
"""Two records of one order may differ by a time zone, or one may have only its date."""


class ImportedOrder(NamedTuple):
    site: str
    # Distinct, in their stored form.
    paths: Sequence[str]
    placed_at: int | None
    # `hash_text` of the order's name.
    name_hash: int


class OrderCounts(NamedTuple):
    new: int
    duplicate: int
    single_item: int

    def format_summary(self, dry_run: bool = False) -> str:
        return (
            f"{'Would store' if dry_run else 'Stored'} {self.new:,} order{pluralize(self.new)}. Skipped "
            f"{self.duplicate:,} that were stored already, and {self.single_item:,} with under two items."
        )


def write_orders(orders: Sequence[ImportedOrder], dry_run: bool = False) -> OrderCounts:
    """Commit in steps. After a failure, the same import stores the remaining orders."""
    # A concurrent import waits here, and then sees what this one stored.
    with nullcontext() if dry_run else acquire_lease("import", wait=True):
        return _write_orders(orders, dry_run)


def _resolve_page_ids(site: str, paths: Iterable[str], dry_run: bool) -> dict[str, int]:
    page_ids: dict[str, int] = {}
    for batch in batched(sorted(paths), 2000):
        page_ids |= get_or_create_page_ids(site, () if dry_run else batch, batch, imported=not dry_run)
    return page_ids


def _write_orders(orders: Sequence[ImportedOrder], dry_run: bool) -> OrderCounts:
    item_paths = resolve_item_paths({path for order in orders for path in order.paths})
    if any(path != item_path for path, item_path in item_paths.items()):
        orders = [
            order._replace(paths=list({item_paths[path]: None for path in order.paths})) for order in orders
        ]
    baskets = sorted(
        (order for order in orders if len(order.paths) >= 2), key=lambda order: order.placed_at or 0
    )
    site_paths = defaultdict[str, set[str]](set)
    for order in baskets:
        site_paths[order.site].update(order.paths)
    page_ids = {site: _resolve_page_ids(site, paths, dry_run) for site, paths in site_paths.items()}
    now = int(time.time())
    rows = [
        OrderRow(
            now if placed_at is None else placed_at,
            placed_at is not None,
            database.pack_integers([page_ids[site].get(path, 0) for path in paths]),
            compute_paths_digest(paths),
            name_hash & CHECKSUM_MASK,
        )
        for site, paths, placed_at, name_hash in baskets
    ]
    new_rows = _remove_duplicates(rows, set(map(get_project, site_paths))) if rows else []
    if not dry_run:
        store_orders(new_rows)
    return OrderCounts(len(new_rows), len(rows) - len(new_rows), len(orders) - len(rows))


def _remove_duplicates(rows: list[OrderRow], projects: set[str]) -> list[OrderRow]:
    """Remove the rows that match a stored order in items, name and time. A stored order matches only once.

    The items match by path or, after a rename or in another language, by item id. The name matches the one
    that the stored order was imported or exported under. A recorded order has no name, and matches any.
    Only the orders of `projects` match, since another project may have the same paths.
    """
    candidates = Order.objects.all()
    if all(row.has_time for row in rows):
        time_range = rows[0].placed_at - TIME_TOLERANCE, rows[-1].placed_at + TIME_TOLERANCE
        candidates = candidates.filter(placed_at__range=time_range) | candidates.filter(has_time=False)
    stored = {order_id: OrderRow(*values) for order_id, *values in candidates.iter_rows(*OrderRow._fields)}
    if not stored:
        return rows
    sites = dict(Page.objects.iter_rows("site", batch_size=50_000))
    item_ids = resolve_item_ids(list(sites))
    if foreign_ids := {page_id for page_id, site in sites.items() if get_project(site) not in projects}:
        stored = {
            order_id: order
            for order_id, order in stored.items()
            if foreign_ids.isdisjoint(database.unpack_integers(order.pages))
        }

    def hash_items(row: OrderRow) -> int:
        return hash(frozenset(map(item_ids.get, database.unpack_integers(row.pages))))

    item_keys: list[Callable[[OrderRow], int]] = [lambda row: row.paths_digest, hash_items]
    for get_item_key, is_exported in product(item_keys, (False, True)):
        # Each stack pops in time order, like `rows`, with the orders that have no time first.
        stacks = defaultdict[Hashable, list[int]](list)
        for order_id, order in sorted(stored.items(), key=lambda item: -item[1].has_time * item[1].placed_at):
            checksum = hash_text(format_visit_id(order_id)) & CHECKSUM_MASK if is_exported else order.checksum
            stacks[get_item_key(order), checksum].append(order_id)
        rows = [
            row
            for row in rows
            if not any(
                _pop_match(row, stacks.get((get_item_key(row), checksum)), stored)
                for checksum in (row.checksum, None)
            )
        ]
        if not (rows and stored):
            break
    return rows


def _pop_match(row: OrderRow, stack: list[int] | None, stored: dict[int, OrderRow]) -> bool:
    """Remove from `stored` the first order of `stack` that was placed at about the time of `row`."""
    while stack:
        order = stored[stack[-1]]
        offset = order.placed_at - row.placed_at if order.has_time and row.has_time else 0
        if offset > TIME_TOLERANCE:
            break
        order_id = stack.pop()
        if offset >= -TIME_TOLERANCE:
            del stored[order_id]
            return True
    return False
