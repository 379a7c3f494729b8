from contextlib import suppress

from django.core.management import BaseCommand, CommandError
from django.db import OperationalError

from recommender.health.installation import check_tables


class MigratedCommand(BaseCommand):
    """A command that fails if this app's tables are missing. Django checks only the default database."""

    requires_migrations_checks = True

    def check_migrations(self) -> None:
        # The command itself reports, or waits for, an unavailable database.
        with suppress(OperationalError):
            if (finding := check_tables()).level != "ok":
                raise CommandError(f"{finding.message} {finding.fix}")
