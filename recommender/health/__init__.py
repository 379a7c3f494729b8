"""The status: whether the app is working, and the fix for each problem.

Each topic is a function that yields findings and may add to `figures`.
"""

from django.conf import settings
from django.db import DatabaseError

from recommender import conf, database
from recommender.health import catalogue, installation, lists, runs, traffic, worker
from recommender.health.findings import HealthReport

# In the order of the report. A topic can read the figures of those before it.
TOPICS = (
    traffic.check_live_store,
    worker.check_worker,
    traffic.check_traffic,
    catalogue.check_catalogue,
    runs.check_runs,
    lists.check_lists,
    traffic.check_errors,
    lists.check_switch,
)


def check_health() -> HealthReport:
    report = HealthReport(list(installation.check_settings()))
    # No query can run with an invalid setting, or a router that returns an unknown alias.
    if conf.parse_settings()[1] or database.get_alias() not in settings.DATABASES:
        return report
    try:
        report.findings.append(tables := installation.check_tables())
        if tables.level == "ok":
            for check_topic in TOPICS:
                report.findings.extend(check_topic(report.figures))
    except DatabaseError as error:
        report.findings.append(installation.describe_database_error(error))
    return report
