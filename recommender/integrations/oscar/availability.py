"""Keep `Page.is_available` in step with what an anonymous visitor can buy."""

import time
from itertools import batched
from typing import Any

from django.db.models import F, Q
from django.db.models.functions import Coalesce
from oscar.core.loading import get_class, get_model

from recommender import database
from recommender.conf import get_config
from recommender.models.pages import Page
from recommender.models.projects import get_current_project, match_sites
from recommender.models.state import State

Product, StockRecord = get_model("catalogue", "Product"), get_model("partner", "StockRecord")
Selector = get_class("partner.strategy", "Selector")
BATCH_SIZE = 500


def create_anonymous_strategy() -> Any:
    # With no request, as in Oscar's search index. A stand-in would lack what the shop's middleware adds.
    return Selector().strategy()


def query_products() -> Any:
    """Select the products with all that a strategy reads for a price, in a fixed number of queries."""
    products = Product.objects.prefetch_related("stockrecords")
    return products.select_related("product_class").prefetch_public_children(products.public())


def update_availability(**kwargs: Any) -> None:
    """Poll, since stock is often written in bulk, with no signal.

    Only the shop's strategy knows what is available, and it is slow. So each cycle asks it about the products
    whose stock disagrees with their page, and about one batch of the others in rotation.
    """
    pages = Page.objects.filter(match_sites(get_current_project()), model_label=Product._meta.label_lower)
    rows = list(pages.iter_rows("object_id", "is_available"))
    stocked_ids = _list_stocked_ids()
    batch_count = len(rows) // BATCH_SIZE + 1
    batch_index = int(time.time() / get_config().COLLECT_EVERY) % batch_count
    due_rows = [
        (page_id, object_id, is_available)
        for index, (page_id, object_id, is_available) in enumerate(rows)
        if is_available != (object_id in stocked_ids) or index // BATCH_SIZE == batch_index
    ]
    strategy = create_anonymous_strategy()
    for batch in batched(due_rows, BATCH_SIZE):
        products = query_products().filter(pk__in={row[1] for row in batch}, is_public=True, parent=None)
        available_ids = {str(product.pk) for product in products if _is_available(strategy, product)}
        changed_ids = [page_id for page_id, object_id, old in batch if old != (object_id in available_ids)]
        if changed_ids:
            with database.atomic():
                pages.filter(id__in=changed_ids).update(is_available=~F("is_available"))
                State.invalidate_caches()


def _list_stocked_ids() -> set[str]:
    """The public products, other than variants, that Oscar's default strategy would sell."""
    records = StockRecord.objects.filter(
        Q(num_in_stock__gt=Coalesce("num_allocated", 0))
        | Q(product__product_class__track_stock=False)
        | Q(product__parent__product_class__track_stock=False),
        product__is_public=True,
    ).exclude(product__parent__is_public=False)
    return {str(parent or product) for parent, product in records.values_list("product__parent", "product")}


def _is_available(strategy: Any, product: Any) -> bool:
    fetch = strategy.fetch_for_parent if product.is_parent else strategy.fetch_for_product
    return bool(fetch(product).availability.is_available_to_buy)
