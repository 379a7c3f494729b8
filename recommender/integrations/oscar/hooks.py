"""Connects Oscar's models and signals to the recommender. Importing this module registers them."""

from typing import Any

from django.http import HttpRequest
from oscar.apps.order.signals import order_placed
from oscar.core.loading import get_model

from recommender.catalogue.signals import crawl_finished, resolving_item_paths
from recommender.integrations.oscar import availability, orders
from recommender.serving.objects import queryset_factories
from recommender.serving.query import get_url
from recommender.serving.rendering import request_processors


@get_url.register(get_model("catalogue", "Product"))
def _get_product_url(product: Any) -> str:
    return str((product.parent or product).get_absolute_url())


@get_url.register(get_model("basket", "Line"))
@get_url.register(get_model("order", "Line"))
def _get_line_url(line: Any) -> str:
    return get_url(line.product) if line.product else ""


def _add_strategy(request: HttpRequest) -> None:
    """Oscar's price helpers need it. An anonymous request has none, and nor has a cached page's."""
    if not hasattr(request, "strategy"):
        vars(request)["strategy"] = availability.create_anonymous_strategy()


request_processors.append(_add_strategy)
queryset_factories[availability.Product] = availability.query_products
resolving_item_paths.connect(orders.map_variant_paths)
order_placed.connect(orders.record_order)
crawl_finished.connect(availability.update_availability)
