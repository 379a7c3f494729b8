"""Builds an Oscar shop, browses it, and prints the recommended links."""

import json
import sys

import oscar
from oscar import defaults

from tests.integrations import project
from tests.integrations.project import (
    create_client,
    get_all_links,
    get_page_links,
    mine_after_one_hour,
    open_pages,
)

PRODUCTS = ("Anchor", "Buoy", "Compass", "Dinghy", "Ensign", "Fender")
ADDRESS = {"first_name": "A", "last_name": "B", "line1": "1 Quay", "line4": "Port", "postcode": "N12 9RT"}


def create_products():
    from oscar.test.factories import create_product

    products = {title: create_product(title=title, price=5, num_in_stock=99) for title in PRODUCTS}
    products["Prototype"] = create_product(title="Prototype", price=5, is_public=False)
    return products


def check_out(client, product):
    steps = [
        (f"/basket/add/{product.pk}/", {"quantity": 1}),
        ("/checkout/", {"username": "guest@example.com", "options": "anonymous"}),
        ("/checkout/shipping-address/", ADDRESS | {"country": "GB"}),
        ("/checkout/preview/", {"action": "place_order"}),
    ]
    for path, data in steps:
        response = client.post(path, data, follow=True)
    assert b"confirmation" in response.content


def run_scenario():
    from django.contrib.auth.models import User
    from django.db.models import Sum
    from oscar.apps.analytics.models import ProductRecord
    from oscar.apps.customer.utils import get_password_reset_url
    from oscar.apps.order.models import Order
    from oscar.apps.wishlists.models import WishList

    from recommender.models.pages import Page

    products = create_products()
    urls = {title: product.get_absolute_url() for title, product in products.items()}
    staff = User.objects.create_superuser("staff")
    member = User.objects.create_user("member", "member@example.com", "password")
    wish_list = WishList.objects.create(owner=member, name="Surprise party", visibility=WishList.PUBLIC)
    wish_list_url = wish_list.get_shared_url()
    wrong_slug_url = urls["Buoy"].replace("buoy", "rude-words")
    buyer = create_client()
    open_pages(buyer, urls["Anchor"])
    check_out(buyer, products["Anchor"])
    order = Order.objects.get()
    order_status_url = f"/accounts/order-status-form/{order.number}/{order.verification_hash()}/"
    for _ in range(2):
        open_pages(buyer, urls["Anchor"], "/checkout/thank-you/")
        open_pages(create_client(), urls["Anchor"], urls["Dinghy"], "/basket/")
        open_pages(create_client(), urls["Anchor"], wish_list_url, order_status_url, urls["Dinghy"])
        open_pages(create_client(member), urls["Anchor"], "/accounts/profile/", "/accounts/orders/")
        open_pages(create_client(staff), urls["Anchor"], urls["Prototype"])
        guest = create_client()
        open_pages(guest, urls["Anchor"], "/password-reset/confirm/MQ/expired-token/")
        guest.get(get_password_reset_url(member), follow=True)
        guest.get(wrong_slug_url)
    project.assert_reports_are_not_imported()
    view_counts = [ProductRecord.objects.aggregate(total=Sum("num_views"))["total"]]
    mine_after_one_hour()
    view_counts.append(ProductRecord.objects.aggregate(total=Sum("num_views"))["total"])
    results = {"start": get_all_links(), "on_anchor": get_page_links(urls["Anchor"]), "urls": urls}
    results["private"] = [urls["Prototype"], "/checkout/thank-you/", "/accounts/orders/"]
    results["secret"], results["view_counts"] = [wish_list_url, order_status_url], view_counts
    results["recorded"] = list(Page.objects.values_list("path", flat=True))

    products["Dinghy"].is_public = False
    products["Dinghy"].save()
    assert create_client().get(urls["Dinghy"]).status_code == 404
    project.crawl_after_changes()
    return results | {"hidden": get_all_links(), "requested": project.crawled_paths}


def start_shop(name, directory):
    project.start_project(
        name,
        directory,
        [*oscar.INSTALLED_APPS, "sorl.thumbnail"],
        ["oscar.apps.basket.middleware.BasketMiddleware"],
        [
            "oscar.apps.search.context_processors.search_form",
            "oscar.apps.checkout.context_processors.checkout",
            "oscar.core.context_processors.metadata",
        ],
        **{name: value for name, value in vars(defaults).items() if name.isupper()}
        | {
            "OSCAR_SHOP_NAME": "Chandlery",
            "OSCAR_SHOP_TAGLINE": "All for boats",
            "OSCAR_ALLOW_ANON_CHECKOUT": True,
        },
        SITE_ID=1,
        DEFAULT_AUTO_FIELD="django.db.models.AutoField",
        AUTHENTICATION_BACKENDS=["oscar.apps.customer.auth_backends.EmailBackend"],
        HAYSTACK_CONNECTIONS={
            "default": {"ENGINE": "haystack.backends.whoosh_backend.WhooshEngine", "STORAGE": "ram"}
        },
    )

    from django.apps import apps
    from django.contrib import admin
    from django.urls import include, path
    from oscar.apps.address.models import Country

    project.urlpatterns += [
        path("admin/", admin.site.urls),
        path("", include(apps.get_app_config("oscar").urls[0])),
    ]
    Country.objects.create(iso_3166_1_a2="GB", printable_name="United Kingdom", is_shipping_country=True)


if __name__ == "__main__":
    start_shop("oscar_shop", sys.argv[1])
    print(json.dumps(run_scenario()))
