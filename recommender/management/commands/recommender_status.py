import json
import sys
from argparse import ArgumentParser
from dataclasses import asdict
from typing import Any

from django.core.management import BaseCommand

from recommender.health import check_health

EXIT_CODES = {"warning": 1, "error": 2}


class Command(BaseCommand):
    help = "Report whether the recommender is working. Exit with 1 on a warning and 2 on an error."
    # The report includes the system checks, so --json prints JSON even when they fail.
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--json", action="store_true", help="print one JSON object")

    def handle(self, *args: Any, **options: Any) -> None:
        report = check_health()
        if options["json"]:
            self.stdout.write(json.dumps({"status": report.level} | asdict(report), indent=2))
        else:
            styles = {"ok": self.style.SUCCESS, "error": self.style.ERROR}
            for finding in report.findings:
                label = styles.get(finding.level, self.style.WARNING)(f"{finding.level:8}")
                self.stdout.write(f"{label} {finding.message}")
                if finding.fix:
                    self.stdout.write(f"{'':8} {finding.fix}")
        if exit_code := EXIT_CODES.get(report.level):
            sys.exit(exit_code)
