import gc
from argparse import ArgumentParser
from typing import Any
from zoneinfo import ZoneInfo

from django.conf import settings
from django.core.management.base import CommandError
from django.db import DatabaseError

from recommender.catalogue.pages import PageLimitError
from recommender.importing.fields import OPTION_FIELDS
from recommender.importing.importer import Importer, ImportOptions
from recommender.importing.log_formats import PRESETS
from recommender.importing.orders import import_orders
from recommender.importing.report import InvalidImportError
from recommender.management.base import MigratedCommand


class Command(MigratedCommand):
    help = "Loads visits from access logs, analytics exports or CSV files, gzipped or not."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("files", nargs="+", metavar="FILE", help="in any order; - is standard input")
        parser.add_argument(
            "--dry-run", action="store_true", help="show how the files are read; store nothing"
        )
        parser.add_argument(
            "--format",
            metavar="STRING",
            help=f"the server's log_format, LogFormat or access_log_format, or one of {', '.join(PRESETS)}",
        )
        parser.add_argument(
            "--column",
            action="append",
            metavar="FIELD=NAME",
            help=f"read FIELD from this column or JSON key; the fields are {', '.join(OPTION_FIELDS)}",
        )
        parser.add_argument(
            "--orders", action="store_true", help="read orders: CSV with order,path and an optional time"
        )
        parser.add_argument("--date-order", choices=["dmy", "mdy"], help="how to read a date like 01/02/2024")
        parser.add_argument("--timezone", help="the zone of times that name none (default: TIME_ZONE)")

    def run_from_argv(self, argv: list[str]) -> None:
        # With the default thresholds, garbage collection takes a tenth of the time.
        gc.freeze()
        gc.set_threshold(100_000)
        super().run_from_argv(argv)

    def handle(self, *args: Any, **options: Any) -> None:
        import_options, filenames, dry_run = _parse_options(options), options["files"], options["dry_run"]
        try:
            if options["orders"]:
                summary = import_orders(filenames, import_options, dry_run)
            else:
                summary = Importer(import_options).import_files(filenames, dry_run).format_summary(dry_run)
        except InvalidImportError as error:
            raise CommandError(f"{error} Nothing was stored.") from None
        except PageLimitError as error:
            raise CommandError(f"{error} No visit or order was stored.") from None
        except DatabaseError as error:
            raise CommandError(
                f"The database failed: {error}. Run the import again; nothing is stored twice."
            ) from error
        if options["verbosity"]:
            self.stdout.write(summary)


def _parse_options(options: dict[str, Any]) -> ImportOptions:
    try:
        timezone = ZoneInfo(options["timezone"] or settings.TIME_ZONE or "UTC")
    except KeyError, ValueError, OSError:
        raise CommandError("--timezone takes a name such as UTC or Europe/Paris.") from None
    columns = {}
    for text in options["column"] or ():
        field, separator, name = text.partition("=")
        # An order's rows are grouped as a visit's are.
        field = "visit" if options["orders"] and field.strip().lower() == "order" else field.strip().lower()
        if not separator or field not in OPTION_FIELDS:
            raise CommandError(
                f"--column takes FIELD=NAME, not {text!r}. Fields: {', '.join(OPTION_FIELDS)}."
            )
        columns[field] = name.strip()
    return ImportOptions(timezone, options["date_order"], options["format"], columns)
