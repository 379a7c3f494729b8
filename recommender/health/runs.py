"""Findings about the latest run and the published generation."""

from collections.abc import Iterator

from django.utils.translation import gettext as _

from recommender.health.findings import Figures, Finding, format_age, format_cause
from recommender.models.runs import Run
from recommender.models.state import State
from recommender.pipeline import results, status


def check_runs(figures: Figures) -> Iterator[Finding]:
    published = Run.objects.filter(pk=State.load().generation).first()
    latest = Run.objects.order_by("-pk").first()
    error = status.get_leases()["mine"].error or (latest.error if latest else "")
    if latest and not error and status.is_dead(latest):
        error = _("its worker was stopped, or ran out of memory")
    if error:
        message = _("The last run failed: {cause}").format(cause=format_cause(error))
        if published:
            message += " " + _("The last good one is still being served.")
        fix = _("Run `python manage.py recommender_mine` to try again and see the traceback.")
        yield Finding("run", "error", message, fix)
    elif published is None:
        yield Finding("run", "waiting", _("Nothing has been mined yet."), _("The worker does this next."))
    if published is None:
        return
    figures.update(visits=published.counts["visits"], rules=published.counts["stored_rules"])
    if published.notice:
        message = _("The last run reached a limit. {notice}").format(notice=published.notice)
        fix = _("Raise `TRAIL_MIN_CONFIDENCE` or lower `TRAIL_MAX_LINKS`.")
        yield Finding("run", "warning", message, fix)
    elif not error:
        # The figure "visits" omits those with fewer than two recommendable pages.
        visit_count = sum(results.count_visits_by_day().values())
        message = _("The last run, {age} ago, found {rules:,} rules in {visits:,} visits.")
        age = format_age(published.started.timestamp())
        yield Finding("run", "ok", message.format(age=age, rules=figures["rules"], visits=visit_count))
