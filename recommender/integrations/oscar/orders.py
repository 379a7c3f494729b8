"""Oscar's orders, as they are placed and from its tables."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import batched
from typing import Any

from django.conf import settings
from django.utils import translation
from oscar.core.loading import get_model

from recommender.catalogue.url_patterns import resolve_route
from recommender.conversions import record_conversion
from recommender.database import MAX_PARAMETERS
from recommender.models.projects import get_current_project, get_project_sites
from recommender.serving.query import get_path
from recommender.url_normalization import SITE_ID_PREFIX, get_prefix_code, is_recordable
lazy from recommender.importing.order_writer import ImportedOrder
lazy from recommender.importing.page_views import hash_text

Product, Order, Line = (
    get_model("catalogue", "Product"),
    get_model("order", "Order"),
    get_model("order", "Line"),
)
CANCELLED_STATUSES = frozenset({"cancelled", "canceled"})
BATCH_SIZE = 2000


def record_order(order: Any, **kwargs: Any) -> None:
    # The signal has no request, but the basket's strategy has. An order placed by a script has neither.
    basket = order.basket
    request = getattr(basket.strategy, "request", None) if basket and basket.has_strategy else None
    lines = order.lines.exclude(product=None).select_related("product__parent")
    record_conversion(request, "order", lines, order.total_incl_tax, currency=order.currency)


def map_variant_paths(paths: Collection[str], **kwargs: Any) -> dict[str, str]:
    """Map each of `paths` that is a variant's URL to its parent's path, in the same language."""
    parent_paths = {}
    for batch in batched(paths, MAX_PARAMETERS):
        product_ids = {path: product_id for path in batch if (product_id := _parse_product_id(path))}
        variants = Product.objects.exclude(parent=None).filter(pk__in=product_ids.values())
        variants = {str(variant.pk): variant for variant in variants.select_related("parent")}
        for path, product_id in product_ids.items():
            if product_id in variants:
                with _override_language(path):
                    parent_paths[path] = get_path(variants[product_id])
    return parent_paths


def _parse_product_id(path: str) -> str:
    """Return the id in a product's URL, or "" if it has none that fits a 64-bit column."""
    match = resolve_route(path)
    product_id = str(match.kwargs.get("pk", "")) if match and match.view_name == "catalogue:detail" else ""
    return product_id if len(product_id) < 19 else ""


def _override_language(path: str = "") -> translation.override:
    """Activate the language in the prefix of `path`, or else the default one."""
    default_language = translation.get_supported_language_variant(settings.LANGUAGE_CODE)
    return translation.override(get_prefix_code(path) or default_language)


def iter_past_orders() -> Iterator[ImportedOrder]:
    """Yield the orders that are not cancelled, with the paths of their products in the default language."""
    with _override_language():
        products = Product.objects.select_related("parent").iterator(BATCH_SIZE)
        paths = {product.pk: path for product in products if is_recordable(path := get_path(product))}
    site = get_current_project()
    foreign_ids = [
        key.removeprefix(SITE_ID_PREFIX) for key, other in get_project_sites().items() if other != site
    ]
    orders = Order.objects.exclude(site__in=foreign_ids)
    remaining = orders = orders.order_by("pk").values_list("pk", "number", "date_placed", "status")
    while batch := list(remaining[:BATCH_SIZE]):
        order_paths = defaultdict[int, set[str]](set)
        lines = Line.objects.filter(order__gte=batch[0][0], order__lte=batch[-1][0])
        for order_id, product_id in lines.values_list("order", "product"):
            if product_id in paths:
                order_paths[order_id].add(paths[product_id])
        for order_id, number, placed_at, status in batch:
            if status.lower() not in CANCELLED_STATUSES:
                yield ImportedOrder(
                    site, sorted(order_paths[order_id]), int(placed_at.timestamp()), hash_text(number)
                )
        remaining = orders.filter(pk__gt=batch[-1][0])
