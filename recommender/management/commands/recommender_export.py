import io
import os
import sys
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from recommender.exporting.spreadsheet import iter_csv_chunks
from recommender.exporting.tables import TABLES, GenerationReplacedError, export_table
from recommender.management.base import MigratedCommand
from recommender.progress import create_progress_bar


class Command(MigratedCommand):
    help = "Writes the published rules or trails, the stored visits or orders, or the known pages as CSV."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("table", choices=list(TABLES))

    def handle(self, *args: Any, **options: Any) -> None:
        if not options.get("stdout") and isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        try:
            with create_progress_bar("Exporting", unit="B") as bar:
                for chunk in iter_csv_chunks(*export_table(options["table"])):
                    self.stdout.write(chunk, ending="")
                    if not self.stdout.isatty():
                        bar.update(len(chunk))
            self.stdout.flush()
        except GenerationReplacedError as error:
            raise CommandError(error) from None
        except BrokenPipeError:
            # The reader closed the pipe, as `head` does. The flush at exit would raise again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stdout.fileno())
