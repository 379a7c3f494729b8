"""Findings about the system checks and the database tables."""

from collections.abc import Iterator

from django.apps import apps
from django.core.checks import run_checks
from django.db import DEFAULT_DB_ALIAS, DatabaseError
from django.utils.translation import gettext as _

from recommender import database
from recommender.health.findings import Finding, Level, format_cause


def check_settings() -> Iterator[Finding]:
    # A deployed server runs no system checks, so the dashboard may be the first to report them.
    messages = [message for message in run_checks(tags=["recommender"]) if not message.is_silenced()]
    for message in messages:
        level: Level = "error" if message.is_serious() else "warning"
        yield Finding("setup", level, f"{message.msg} ({message.id})", message.hint or "")
    if not messages:
        yield Finding("setup", "ok", _("The settings, middleware, URLs and templates are in place."))


def check_tables() -> Finding:
    connection = database.get_connection()
    expected_tables = {model._meta.db_table for model in apps.get_app_config("recommender").get_models()}
    if expected_tables <= set(connection.introspection.table_names()):
        message = _("The tables are in {database}.").format(database=connection.display_name)
        return Finding("tables", "ok", message)
    fix = _("Run `{command}`.").format(command=_get_migrate_command())
    return Finding("tables", "error", _("The recommender's tables are missing."), fix)


def describe_database_error(error: DatabaseError) -> Finding:
    message = _("The database failed: {cause}").format(cause=format_cause(error))
    fix = _("Check that it is up and that `DATABASES` is right, then run `{command}`.")
    return Finding("tables", "error", message, fix.format(command=_get_migrate_command()))


def _get_migrate_command() -> str:
    alias = database.get_alias()
    return "python manage.py migrate" + ("" if alias == DEFAULT_DB_ALIAS else f" --database {alias}")
