"""Findings about the worker's cycle."""

import time
from collections.abc import Iterator

from django.utils.translation import gettext as _

from recommender.conf import get_config
from recommender.health.findings import Figures, Finding, format_age, format_cause
from recommender.pipeline import manual_runs, status
from recommender.sqlite_locking import STARVATION_TIMEOUT
from recommender.time_units import DAY

MAX_DELAY_SECONDS = 900


def check_worker(figures: Figures) -> Iterator[Finding]:
    if status.is_worker_starved():
        message = _(
            "The worker is waiting to write to SQLite, because your site's transactions have left no pause "
            "for over {n} seconds. Links are not updated, and pages that have gone private are not withdrawn."
        ).format(n=STARVATION_TIMEOUT)
        fix = _("If this lasts, give the app a separate database, or move to PostgreSQL.")
        yield Finding("worker", "warning", message, fix)
        return
    leases = status.get_leases()
    start_fix = _("Start a Celery worker and beat, or run `python manage.py recommender_mine --every 60`.")
    if (finished_at := leases["collect"].finished) is None:
        message = _("No worker has run yet, so no page has been crawled and no visit collected.")
        yield Finding("worker", "warning", message, start_fix)
        return
    if manual_runs.was_manual_cycle(finished_at):
        message = _(
            "No worker is running: the last cycle was started by Mine now, and nothing will start the next."
        )
        yield Finding("worker", "warning", message, start_fix)
        return
    figures["seconds_since_worker"] = idle_seconds = int(time.time() - finished_at)
    delay = idle_seconds - get_config().COLLECT_EVERY
    # Without Celery, one process alternates between collecting and mining.
    if delay > MAX_DELAY_SECONDS and status.get_activity().state != "running":
        message = _(
            "No worker has run for {age}. Links are not updated, and pages that have gone private are not "
            "withdrawn. Visits wait, but the oldest are lost past {n:,}, or after 8 days in Redis."
        ).format(age=format_age(finished_at), n=get_config().MAX_LIVE_VISITS)
        yield Finding("worker", "error" if delay > DAY else "warning", message, start_fix)
    else:
        yield Finding("worker", "ok", _("The worker last ran {age} ago.").format(age=format_age(finished_at)))
    for task_name, message in (
        ("collect", _("The worker could not collect visits: {cause}")),
        ("check", _("The worker could not crawl pages: {cause}")),
    ):
        if error := leases[task_name].error:
            fix = _("The worker's log has the traceback. It tries again in each cycle.")
            yield Finding("worker", "error", message.format(cause=format_cause(error)), fix)
