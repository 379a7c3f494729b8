import gzip
import io
import time

import pytest
from django.core.management import CommandError, call_command

from recommender import database
from recommender.analytics.aggregation import aggregate_visits
from recommender.capture.finished import Conversion, FinishedVisit
from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.models.orders import Order
from recommender.models.pages import Page, Status
from recommender.models.visits import Visit

pytestmark = pytest.mark.django_db

ORDERS = """order,time,path
1,2026-03-01T10:00:00Z,/a/
2,2026-03-01T10:00:00Z,/a/
1,2026-03-01T10:00:00Z,/b/
2,2026-03-01T10:00:00Z,/b/
2,2026-03-01T10:00:00Z,/b/
3,2026-03-02T10:00:00Z,/c/
"""


@pytest.fixture
def import_orders(tmp_path):
    def import_orders(content, *arguments):
        (file := tmp_path / "orders.csv").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        call_command(
            "recommender_import", "--orders", str(file), *arguments, stdout=(output := io.StringIO())
        )
        return output.getvalue()

    return import_orders


def list_orders():
    paths = dict(Page.objects.values_list("id", "path"))
    rows = Order.objects.order_by("placed_at", "id").values_list("pages", flat=True)
    return ["".join(sorted(paths[page].strip("/") for page in database.unpack_integers(row))) for row in rows]


def export_orders():
    call_command("recommender_export", "orders", stdout=(output := io.StringIO()))
    return output.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        ORDERS,
        gzip.compress(ORDERS.encode()),
        ORDERS.replace(",", "\t"),
        "\ufeff"
        + ORDERS.replace("order,time,path", "Order ID,Date,URL").replace(",", ";").replace("\n", "\r\n"),
        ORDERS.replace("time,", "").replace("2026-03-01T10:00:00Z,", "").replace("2026-03-02T10:00:00Z,", ""),
    ],
    ids=["plain", "gzip", "tabs", "spreadsheet", "untimed"],
)
def test_orders_are_stored_once_and_apart_from_visits(import_orders, content):
    assert "Stored 2 orders" in import_orders(content)
    assert "Skipped 2 that were stored already, and 1 with" in import_orders(content)
    assert list_orders() == ["ab", "ab"]
    assert not Visit.objects.exists()


def test_overlapping_file_adds_only_its_new_orders(import_orders):
    import_orders(ORDERS)
    import_orders("order,path\n2,/b/\n2,/a/\n4,/a/\n4,/b/\n5,/c/\n5,/d/\n")
    assert list_orders() == ["ab", "ab", "ab", "cd"]


def test_restarted_order_numbers_are_separate_orders(import_orders):
    import_orders(ORDERS + "1,2027-01-01T10:00:00Z,/a/\n1,2027-01-01T10:00:00Z,/b/\n")
    assert list_orders() == ["ab"] * 3


def test_order_of_another_project_is_not_a_duplicate(import_orders, settings):
    for site_id in 3, 4:
        settings.SITE_ID = site_id
        run_crawl_cycle()
        assert "Stored 2 orders." in import_orders(ORDERS)
        assert "Stored 0 orders." in import_orders(ORDERS)


def test_recorded_order_is_not_imported_again(import_orders):
    aggregate_visits([FinishedVisit("", [], conversions=[Conversion(time.time(), "order", ["/a/", "/b/"])])])
    today = time.strftime("%Y-%m-%d", time.gmtime())
    import_orders(
        "order,time,path\n" + "".join(f"{name},{today},/{item}/\n" for name in "12" for item in "ab")
    )
    assert list_orders() == ["ab", "ab"]


def test_order_imported_while_its_visit_is_live_is_stored_once(import_orders):
    now = time.time()
    placed_at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now))
    import_orders(f"order,time,path\n1,{placed_at},/a/\n1,{placed_at},/b/\n")
    orders = (1, "ab"), (2, "ab"), (3, "ac"), (600, "ab")
    conversions = [
        Conversion(now + delay, "order", [f"/{item}/" for item in items]) for delay, items in orders
    ]
    aggregate_visits([FinishedVisit("", [], conversions=conversions)])
    assert list_orders() == ["ab", "ab", "ac", "ab"]


def test_export_round_trips(import_orders):
    import_orders(ORDERS)
    exported = export_orders()
    assert exported.splitlines()[0] == "order,time,path"
    assert "Stored 0" in import_orders(exported)
    Order.objects.all().delete()
    import_orders(exported)
    assert list_orders() == ["ab", "ab"]
    assert export_orders().count("2026-03-01T10:00:00Z") == 4


def test_renamed_or_purged_item_does_not_duplicate_its_orders(import_orders):
    import_orders(ORDERS)
    renamed = Page.objects.create(path="/renamed/", status=Status.PUBLIC)
    Page.objects.filter(path="/a/").update(status=Status.MERGED, merged_into=renamed.id)
    assert "Stored 0" in import_orders(ORDERS.replace("/a/", "/renamed/"))
    Page.objects.filter(path="/b/").delete()
    assert "Stored 0" in import_orders(ORDERS)


def test_dry_run_stores_nothing(import_orders):
    assert "Would store 2 orders" in import_orders(ORDERS, "--dry-run")
    assert not Order.objects.exists()
    assert not Page.objects.exists()


def test_columns_can_be_mapped(import_orders):
    import_orders("Beleg,Artikel\n1,/a/\n1,/b/\n", "--column", "order=Beleg", "--column", "path=Artikel")
    assert list_orders() == ["ab"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("visit,path\n1,/a/\n1,/b/\n", "order"),
        ("order,sku\n1,A\n1,B\n", "path"),
        ("order,path\n1,SKU-1\n1,SKU-2\n", "path"),
        ("order,time,path\n1,soon,/a/\n1,soon,/b/\n", "time"),
        (
            '203.0.113.1 - - [01/Mar/2026:10:00:00 +0000] "GET /a/ HTTP/1.1" 200 5 "-" "Mozilla/5.0"\n',
            "order",
        ),
    ],
)
def test_other_files_are_refused_with_the_cause(import_orders, content, message):
    with pytest.raises(CommandError, match=message):
        import_orders(content)
    assert not Order.objects.exists()
