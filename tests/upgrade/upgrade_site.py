"""Load a release's rows at its migration, upgrade, and print what the site reports at each step."""

import io
import json
import os
import sys

import django
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import connection, transaction
from django.db.migrations.loader import MigrationLoader
from django.db.models import Sum
from django.test import Client

from demo_site.servers import wait_until
lazy from recommender.models.analytics import DayTotal, ExperimentTotal, PageTotal, PositionTotal
lazy from recommender.models.pages import Page
lazy from tests.upgrade.observations import observe_site


def load_rows(rows, migration):
    call_command("migrate", "recommender", migration, verbosity=0)
    models = MigrationLoader(connection).project_state(("recommender", migration)).apps
    with transaction.atomic(), connection.cursor() as cursor:
        for row in rows:
            model = models.get_model(row["model"])
            values = {model._meta.get_field(name): value for name, value in row["fields"].items()}
            columns = {field.attname: field.to_python(value) for field, value in values.items()}
            model.objects.create(pk=row["pk"], **columns)
        for statement in connection.ops.sequence_reset_sql(no_style(), models.get_models()):
            cursor.execute(statement)


def sum_totals():
    columns = {
        DayTotal: ["bounces", "views", "views_with_links", "views_with_learned_links"],
        PositionTotal: ["shown", "clicked"],
        PageTotal: ["shown", "clicked", "inbound_shown", "inbound_clicked"],
        ExperimentTotal: ["visits", "pages", "sum_of_squares"],
    }
    return [list(model.objects.aggregate(*map(Sum, names)).values()) for model, names in columns.items()]


def observe_upgraded_site():
    return observe_site() | {
        "types": dict(Page.objects.filter(status="public").values_list("path", "page_type")),
        "due": list(Page.objects.filter(due_at=0).values_list("path", flat=True)),
        "totals": sum_totals(),
        "withdrawn": list(Page.objects.filter(withdrawn=True).values_list("path", flat=True)),
        "allowed": list(Page.objects.filter(allowed=True).values_list("path", flat=True)),
    }


def get_page_with_links():
    """With no serving index yet, a page gets no links if a busy machine's database takes over 50 ms."""
    text = Client().get("/trees/ash/").text
    return 'class="recommendations' in text and text


def main():
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.upgrade.settings"
    django.setup()
    load_rows(json.load(sys.stdin), sys.argv[1])
    call_command("migrate", verbosity=0)
    report = {"first_page": wait_until(get_page_with_links, 20), "migrated": observe_upgraded_site()}
    call_command("recommender_mine", stdout=io.StringIO())
    print(json.dumps(report | {"mined": observe_upgraded_site()}))


if __name__ == "__main__":
    main()
