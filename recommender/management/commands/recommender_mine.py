import itertools
import math
import time
from argparse import ArgumentTypeError
from contextlib import suppress
from typing import Any

from django.core.management.base import CommandError, CommandParser
from django.db import Error, close_old_connections

from recommender.management.base import MigratedCommand
from recommender.pipeline import leases, scheduler, status
lazy from recommender.catalogue.crawler.cycle import get_queued_pages


def parse_interval(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ArgumentTypeError(f"expected a positive number of seconds, got {text!r}")
    return float(text)


class Command(MigratedCommand):
    help = "Collect finished visits, check pages, mine the rules and publish them."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--every", type=parse_interval, metavar="SECONDS", help="repeat until stopped")
        parser.add_argument("--force", action="store_true", help="count every visit and refit the blend")

    def handle(self, *args: Any, every: float | None, force: bool, verbosity: int, **options: Any) -> None:
        if every is None:
            if errors := self.run_cycle(True, force, verbosity, finish_crawl=True):
                raise CommandError("\n".join(errors))
            return
        try:
            for cycle_index in itertools.count():
                next_start = time.monotonic() + every
                for error in self.run_cycle(not cycle_index, force and not cycle_index, verbosity):
                    self.stderr.write(error)
                scheduler.wait_for_next_cycle(next_start)
                close_old_connections()
        except KeyboardInterrupt:
            return

    def report_lease_wait(self, *lease_names: str) -> None:
        # The cycle itself reports a database that is down.
        with suppress(Error):
            if any(status.get_leases()[name].is_held for name in lease_names):
                self.stdout.write(
                    "Waiting for another worker to finish. "
                    f"If it was killed, this takes up to {leases.TIMEOUT_SECONDS:.0f} seconds."
                )
                self.stdout.flush()

    def run_cycle(self, recheck: bool, force: bool, verbosity: int, finish_crawl: bool = False) -> list[str]:
        if verbosity:
            self.report_lease_wait("collect", "check")
        errors = scheduler.run_collection(wait=True, recheck=recheck, finish_crawl=finish_crawl)
        if verbosity and finish_crawl and not errors and (queued_count := get_queued_pages().count()):
            self.stdout.write(f"Pages left to crawl: {queued_count:,}. Run this again, or start the worker.")
        try:
            if verbosity:
                self.report_lease_wait("mine")
            run = scheduler.run_mining(force, wait=True)
        except Exception as error:
            scheduler.logger.exception("Mining failed")
            return [
                *errors,
                f"Mining failed, and the last good rules still serve. {status.describe_error(error)}",
            ]
        if run and run.notice:
            self.stderr.write(run.notice, self.style.WARNING)
        if verbosity and run:
            summary = "{stored_rules:,} rules and {trails:,} trails from {visits:,} visits on {pages:,} pages"
            self.stdout.write(
                f"Published {summary.format(**run.counts)} in {sum(run.timings.values()):.1f} s."
            )
        elif verbosity:
            self.stdout.write("Nothing has changed since the last run.")
        return errors
