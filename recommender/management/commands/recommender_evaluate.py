import json
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError
from django.utils.timezone import get_default_timezone

from recommender.conf import MAX_COUNT, get_config
from recommender.importing.report import InvalidImportError
from recommender.importing.splits import split_files
from recommender.management.base import MigratedCommand
from recommender.pipeline.evaluation import (
    InsufficientDataError,
    evaluate_rankings,
    format_report,
    split_stored_visits,
)
from recommender.pipeline.loading import VisitsChangedError


class Command(MigratedCommand):
    help = "Measures how well each ranking predicts the next page of visits that it did not learn from."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "files", nargs="*", metavar="FILE", help="TRAIN TEST (default: the stored visits)"
        )
        parser.add_argument("--count", type=int, help="links in a list (default: COUNT)")
        parser.add_argument(
            "--site", default="", help="the host of the stored visits (default: the main site)"
        )
        parser.add_argument("--date-order", choices=["dmy", "mdy"], help="how the files write 01/02/2024")
        parser.add_argument("--json", action="store_true", help="print JSON rather than a table")

    def handle(self, *args: Any, **options: Any) -> None:
        files, count = options["files"], get_config().COUNT if options["count"] is None else options["count"]
        if len(files) not in (0, 2):
            raise CommandError("Give a training file and a test file, or none to use the stored visits.")
        if not 1 <= count <= MAX_COUNT:
            raise CommandError(f"--count takes a number from 1 to {MAX_COUNT}.")
        try:
            if files:
                split = split_files(files[0], files[1], get_default_timezone(), options["date_order"])
            else:
                split = split_stored_visits(options["site"])
            report = evaluate_rankings(split, count)
        except (VisitsChangedError, InsufficientDataError, InvalidImportError) as error:
            raise CommandError(error) from None
        self.stdout.write(json.dumps(report, indent=2) if options["json"] else format_report(report))
