"""Builds an Oscar shop with past orders, buys from it in Chromium, and prints what the pages showed."""

import csv
import io
import json
import os
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

from django.core.management import call_command
from playwright.sync_api import sync_playwright

from demo_site.servers import find_program
from tests.browsers import AGENT
from tests.integrations import project
from tests.integrations.oscar_shop import ADDRESS, start_shop

ORIGIN = "http://shore.example"


def create_products_and_orders():
    from oscar.apps.order.signals import order_placed
    from oscar.test.factories import create_basket, create_order, create_product

    from recommender.integrations.oscar.orders import record_order

    prices = {"Anchor": 5, "Buoy": 7, "Sold out": 1}
    products = {
        title: create_product(title=title, price=price, num_in_stock=99) for title, price in prices.items()
    }
    jacket = create_product(title="Jacket", structure="parent")
    products["Variant"] = create_product(
        title="Large", parent=jacket, structure="child", price=30, num_in_stock=99
    )
    # These orders predate the app's installation.
    order_placed.disconnect(record_order)
    for titles in [("Buoy", "Sold out")] * 3 + [("Buoy", "Variant")] * 2:
        basket = create_basket(empty=True)
        for title in titles:
            basket.add_product(products[title])
        create_order(basket=basket)
    order_placed.connect(record_order)
    products["Sold out"].stockrecords.update(num_in_stock=0)
    return products


def run_command(*arguments):
    call_command(*arguments, stdout=(output := io.StringIO()))
    return output.getvalue()


def import_variant_order(products):
    """Import one order of a product and of another's variant, and return the paths that were stored."""
    from django.conf import settings

    paths = [products[title].get_absolute_url() for title in ("Anchor", "Variant")]
    paths.append(f"/catalogue/unknown_{10**20}/")
    orders_file = Path(settings.MEDIA_ROOT, "orders.csv")
    orders_file.write_text("order,time,path\n" + "".join(f"7,2020-01-01,{path}\n" for path in paths))
    run_command("recommender_import", "--orders", str(orders_file))
    rows = csv.DictReader(run_command("recommender_export", "orders").splitlines())
    return sorted(row["path"].partition("_")[0] for row in rows if row["time"].startswith("2020"))


def run_second_project(products):
    """Move two orders to another SITE_ID, and import them and check the stock with its settings."""
    from django.contrib.sites.models import Site
    from django.test import override_settings
    from oscar.apps.order.models import Order

    from recommender.catalogue.crawler.cycle import run_crawl_cycle
    from recommender.models.pages import Page

    site = Site.objects.create(domain="second.example")
    Order.objects.filter(lines__product=products["Variant"]).update(site=site)
    products["Anchor"].stockrecords.update(num_in_stock=0)
    with override_settings(SITE_ID=site.pk):
        run_crawl_cycle()
        output = run_command("recommender_import_oscar")
    pages = Page.objects.filter(path=products["Anchor"].get_absolute_url())
    return {"import": output, "availability": dict(pages.values_list("site", "is_available"))}


def count_card_queries(links):
    from django.db import connection
    from django.template.loader import render_to_string
    from django.test.utils import CaptureQueriesContext
    from oscar.apps.partner.strategy import Default

    with CaptureQueriesContext(connection) as queries:
        render_to_string(
            "recommender/oscar/cards.html", {"links": links, "request": SimpleNamespace(strategy=Default())}
        )
    return len(queries)


def start_server():
    from django.contrib.staticfiles.handlers import StaticFilesHandler
    from django.core.servers.basehttp import ThreadedWSGIServer
    from django.core.wsgi import get_wsgi_application
    from django.test.testcases import QuietWSGIRequestHandler

    server = ThreadedWSGIServer(("127.0.0.1", 0), QuietWSGIRequestHandler)
    server.set_app(StaticFilesHandler(get_wsgi_application()))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def buy_products(page, products):
    results, add_button = {}, "#add_to_basket_form button[type=submit]"
    page.goto(ORIGIN + products["Anchor"].get_absolute_url())
    page.click(add_button)
    page.goto(ORIGIN + products["Anchor"].get_absolute_url())
    results["card_titles"] = page.locator(".recommendations a").all_inner_texts()
    page.click(".recommendations a:text('Buoy')")
    page.wait_for_url("**/buoy*/")
    page.click(add_button)
    page.goto(f"{ORIGIN}/basket/")
    results["basket_heading"] = page.text_content(".recommendations h2")
    results["basket_titles"] = page.locator(".recommendations a").all_inner_texts()
    results["basket_prices"] = page.locator(".recommendations-price").all_inner_texts()
    page.goto(f"{ORIGIN}/checkout/")
    page.fill("#id_username", "guest@example.com")
    page.click("form:has(#id_username) button[type=submit]")
    for name, value in ADDRESS.items():
        page.fill(f"#id_{name}", value)
    page.click("#new_shipping_address button[type=submit]")
    page.wait_for_url("**/payment-details/")
    page.goto(f"{ORIGIN}/checkout/preview/")
    page.click("#place-order")
    page.wait_for_url("**/thank-you/")
    return results


def run_scenario(playwright):
    from django.contrib.auth.models import User

    from recommender import recommend_for
    from recommender.capture.backends import event_buffer

    products = create_products_and_orders()
    results = {"first_import": run_command("recommender_import_oscar")}
    run_command("recommender_mine")
    # Every host name but the shop's fails to resolve.
    rules = f"--host-resolver-rules=MAP shore.example 127.0.0.1:{start_server()}, MAP * ~NOTFOUND"
    browser = playwright.chromium.launch(executable_path=find_program("chromium", "chromium"), args=[rules])
    page = browser.new_page(user_agent=AGENT)
    results |= buy_products(page, products)

    event_buffer.flush()
    products["Sold out"].stockrecords.update(num_in_stock=50)
    project.mine_after_one_hour()
    session = project.create_client(User.objects.create_superuser("owner")).cookies["sessionid"].value
    page.context.add_cookies([{"name": "sessionid", "value": session, "url": ORIGIN}])
    page.goto(f"{ORIGIN}/admin/recommender/dashboard/proof/")
    results["attributed_row"] = [
        text.strip() for text in page.locator("#conversion_names td").all_text_contents()
    ]
    results["second_import"] = run_command("recommender_import_oscar")
    links = recommend_for([products["Buoy"]], strategy="bought_together")
    browser.close()
    links_to_all = recommend_for(["/"], 10, model="catalogue.Product")
    results["cards"] = {"count": len(links_to_all), "query_count": count_card_queries(links_to_all)}
    results["variant_order"] = import_variant_order(products)
    results["second_project"] = run_second_project(products)
    return results | {"titles_after_restock": [link.title for link in links]}


if __name__ == "__main__":
    # Playwright runs an event loop in this thread.
    os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"
    start_shop("oscar_checkout", sys.argv[1])
    with sync_playwright() as playwright:
        print(json.dumps(run_scenario(playwright)))
