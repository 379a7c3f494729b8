"""What the documented interface reports. It runs unchanged on each release and on this code."""

import io
from itertools import pairwise

from django.apps import apps
from django.core.management import call_command

import recommender
from tests.upgrade.urls import PATHS


def export_rows(table):
    call_command("recommender_export", table, stdout=(output := io.StringIO()))
    return output.getvalue().splitlines()


def list_links(*history):
    return [[link.url, link.title] for link in recommender.recommend_for(history)]


def observe_site():
    blocks, pins = (apps.get_model("recommender", name).objects.order_by("pk") for name in ("Block", "Pin"))
    return {
        **{table: export_rows(table) for table in ("visits", "rules", "trails", "pages")},
        "links": [list_links(path) for path in [*PATHS, "/quercus/"]],
        "links_after_two_pages": [list_links(*history) for history in pairwise(PATHS)],
        "blocks": list(blocks.values_list("pattern", flat=True)),
        "pins": [list(row) for row in pins.values_list("pattern", "target")],
    }
