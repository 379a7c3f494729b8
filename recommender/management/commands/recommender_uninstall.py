from argparse import ArgumentParser
from typing import Any

from django.apps import apps
from django.core.management import BaseCommand, CommandError, call_command
from django.core.management.color import no_style
from django.db import DEFAULT_DB_ALIAS
from redis import RedisError

from recommender import database
from recommender.capture import backends

# This app's rows in other apps' tables. Deleting a content type cascades to permissions, not to log entries.
RELATED_ROW_FILTERS = {
    "admin.LogEntry": {"content_type__app_label": "recommender"},
    "contenttypes.ContentType": {"app_label": "recommender"},
    "django_celery_beat.PeriodicTask": {"task__startswith": "recommender.tasks."},
}


class Command(BaseCommand):
    help = "Deletes everything that the recommender has stored, before you remove it from INSTALLED_APPS."
    # The middleware and the URLs are already removed at this point.
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--noinput",
            "--no-input",
            action="store_false",
            dest="interactive",
            help="do not prompt for confirmation",
        )

    def handle(self, *args: Any, interactive: bool, **options: Any) -> None:
        prompt = "This deletes all visits, rules, pins and blocks permanently. Type 'yes' to continue: "
        if interactive and input(prompt) != "yes":
            raise CommandError("Nothing was deleted.")
        try:
            # The first backend is a table, which the migration drops.
            for backend in reversed(backends.list_backends()[1:]):
                backend.clear()
        except RedisError as error:
            raise CommandError(
                f"Nothing was deleted, as Redis is unavailable: {error} If it is retired, "
                "remove RECOMMENDER['REDIS_URL'] and run this again."
            ) from error
        _empty_tables()
        # Django records a migration in each database, even where a router skips the tables.
        for alias in {database.get_alias(), DEFAULT_DB_ALIAS}:
            call_command("migrate", "recommender", "zero", database=alias, verbosity=0, skip_checks=True)
        for model in apps.get_models():
            if filters := RELATED_ROW_FILTERS.get(model._meta.label):
                model._default_manager.filter(**filters).delete()
        self.stdout.write("Deleted. Now remove 'recommender' from INSTALLED_APPS, before the next migrate.")


def _empty_tables() -> None:
    """Reversing a migration restores constraints that newer rows may violate."""
    connection = database.get_connection()
    tables = {model._meta.db_table for model in apps.get_app_config("recommender").get_models()}
    existing_tables = sorted(tables.intersection(connection.introspection.table_names()))
    connection.ops.execute_sql_flush(connection.ops.sql_flush(no_style(), existing_tables))
