"""Findings about web processes: the page views that they record, and the errors that they catch."""

import time
from collections.abc import Iterator
from urllib.parse import urlsplit

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
lazy import redis

from recommender.capture import backends
from recommender.conf import get_config
from recommender.health.findings import Figures, Finding, format_age, format_cause
from recommender.models.admission import RefusalReason, RefusedVisitCount
from recommender.models.analytics import DayTotal
from recommender.models.state import ErrorCounter

WARNING_SECONDS = 900
FIXES = {
    "redis": gettext_lazy("Check that Redis is up, has free memory, and is close to the web servers."),
    "database": gettext_lazy("Check that the database is up and migrated, and that it is not overloaded."),
    "lost": gettext_lazy("If this keeps happening, set `REDIS_URL`, or give that Redis more memory."),
    "error": gettext_lazy("The `recommender` logger has the traceback."),
}


def check_live_store(figures: Figures) -> Iterator[Finding]:
    if not (url := get_config().REDIS_URL):
        figures["live_visits"] = visit_count = backends.get_backend().count_visits()
        yield Finding("store", "ok", _("Visits in progress, in the database: {n:,}.").format(n=visit_count))
        return
    try:
        figures["live_visits"] = visit_count = backends.get_backend().count_visits()
    # redis-py passes a URL's unknown options to its constructor.
    except (redis.RedisError, TypeError, ValueError) as error:
        address = urlsplit(url).netloc.rpartition("@")[2] or urlsplit(url).path
        message = _("Redis at {address} cannot be used, so visits wait in the database: {cause}")
        fix = _("Start Redis, or correct the host, port, password and database in `REDIS_URL`.")
        yield Finding("store", "error", message.format(address=address, cause=format_cause(error)), fix)
        return
    yield Finding("store", "ok", _("Visits in progress, in Redis: {n:,}.").format(n=visit_count))


def check_traffic(figures: Figures) -> Iterator[Finding]:
    if figures.get("live_visits") or DayTotal.objects.exists():
        yield Finding("views", "ok", _("Page views have been recorded."))
    else:
        fix = _(
            "Open a few pages in a browser. Bots, curl, the admin, and browsers that send Do Not Track or "
            "Global Privacy Control do not count."
        )
        yield Finding("views", "waiting", _("No page view has been recorded yet."), fix)
    refused = RefusedVisitCount.objects.count_by_reason()
    figures.update({f"{reason}_visits": refused.get(reason, 0) for reason in RefusalReason.values})
    if refused:
        message = _(
            "Visits left out: %(automated_visits)d too long or too fast to be a person's, and "
            "%(client_limit_visits)d over one client's daily limit."
        )
        yield Finding("refused", "ok", message % figures)


def check_errors(figures: Figures) -> Iterator[Finding]:
    counters = list(ErrorCounter.objects.order_by("kind"))
    figures["faults"] = sum(counter.count for counter in counters)
    recent = [counter for counter in counters if counter.last.timestamp() > time.time() - WARNING_SECONDS]
    for counter in recent:
        message = _("Pages were served despite an error ({kind}; {n:,} so far), last {age} ago: {cause}")
        age, cause = format_age(counter.last.timestamp()), format_cause(counter.message)
        message = message.format(kind=counter.kind, n=counter.count, age=age, cause=cause)
        yield Finding("faults", "warning", message, str(FIXES[counter.kind]))
    if not recent:
        yield Finding("faults", "ok", _("No web process has reported an error in the last 15 minutes."))
