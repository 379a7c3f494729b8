"""The progress of the current run, and the table of past runs."""

from collections import Counter
from datetime import datetime
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from recommender.dashboard import formatting
from recommender.dashboard.context import DashboardContext
from recommender.dashboard.tables import Column, Row, Table
from recommender.models.runs import Run
from recommender.pipeline import manual_runs, status

STAGE_LABELS = {
    "plan": gettext_lazy("planning"),
    "count": gettext_lazy("counting"),
    "prepare": gettext_lazy("direct rules and trails"),
    "traffic": gettext_lazy("page traffic"),
    "transitive": gettext_lazy("indirect rules"),
    "rank": gettext_lazy("fitting and ranking"),
    "strategies": gettext_lazy("orders and trends"),
    "publish": gettext_lazy("publishing"),
}


def get_progress() -> dict[str, Any] | None:
    activity = status.get_activity()
    if activity.state == "idle" or (activity.state == "queued" and manual_runs.is_request_abandoned()):
        return None
    if activity.state == "queued":
        is_busy = any(lease.is_held for lease in status.get_leases().values())
        text = _("Collecting visits and crawling pages") if is_busy else _("Waiting for a worker")
        return {"done": "0", "text": text}
    if activity.run is None:
        return {"is_started": True, "done": "0", "text": _("Looking for changes")}
    stage = STAGE_LABELS.get(activity.run.stage, activity.run.stage)
    return {
        "is_started": True,
        "done": f"{100 * activity.run.progress:.0f}",
        "text": _("Now: %(stage)s") % {"stage": stage},
    }


def get_last_check_time() -> datetime | None:
    """Return when mining last finished. Unchanged input adds no run, so this can be later than any run."""
    return formatting.get_datetime(status.get_leases()["mine"].finished)


def build_runs_table(dashboard: DashboardContext) -> Table:
    return Table(
        "runs",
        _("Last runs"),
        [
            Column(_("Started"), "time"),
            Column(_("Result")),
            Column(_("Visits"), "count", is_minor=True),
            Column(_("Rules"), "count", is_minor=True),
            Column(_("Trails"), "count", is_minor=True),
            Column(_("Took"), "seconds"),
            Column(_("Slowest stages"), "note", is_minor=True),
        ],
        Run.objects.defer("fit").order_by("-id"),
        empty_text=_("No run has started yet."),
        page_size=5,
        build_rows=lambda runs: [_build_row(dashboard, run) for run in runs],
    )


def _build_row(dashboard: DashboardContext, run: Run) -> Row:
    if run.error:
        result = _("Failed: %(error)s") % {"error": dashboard.mask_paths(run.error)[:300]}
    elif run.finished:
        result = _("Published. %(notice)s") % {"notice": run.notice} if run.notice else _("Published")
    else:
        result = _("Interrupted") if status.is_dead(run) else _("Running")
    duration = (run.finished - run.started).total_seconds() if run.finished else None
    slowest = Counter(run.timings).most_common(3)
    stages = [
        f"{STAGE_LABELS.get(stage, stage)}\xa0{formatting.format_seconds(seconds)}"
        for stage, seconds in slowest
    ]
    counts = map(run.counts.get, ("visits", "stored_rules", "trails"))
    return run.started, result, *counts, duration, ", ".join(stages)
