from argparse import ArgumentParser
from typing import Any

from django.apps import apps
from django.core.management.base import CommandError

from recommender.importing.order_writer import write_orders
from recommender.management.base import MigratedCommand
lazy from recommender.integrations.oscar.orders import iter_past_orders


class Command(MigratedCommand):
    help = "Loads django-oscar's past orders, for the bought_together strategy. Adds no order twice."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--dry-run", action="store_true", help="count the orders and store nothing")

    def handle(self, *args: Any, **options: Any) -> None:
        if not apps.is_installed("oscar"):
            raise CommandError(
                "django-oscar is not installed. For a CSV file, use recommender_import --orders."
            )
        counts = write_orders(list(iter_past_orders()), options["dry_run"])
        if options["verbosity"]:
            self.stdout.write(counts.format_summary(options["dry_run"]))
