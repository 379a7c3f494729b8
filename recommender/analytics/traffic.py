"""Each page's visits by day, which `trending` compares."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import repeat

from django.db.models import F, Sum

from recommender import database
from recommender.analytics.totals import Totals
from recommender.capture.finished import FinishedVisit
from recommender.models.analytics import TrafficTotal
from recommender.models.pages import Page
from recommender.time_units import DAY

RECENT_DAYS = 2
"""Today and yesterday, in UTC."""
BASELINE_DAYS = 28


def get_first_day() -> int:
    return int(time.time()) // DAY - RECENT_DAYS - BASELINE_DAYS + 1


def get_traffic_version() -> list[tuple[int, int]]:
    """A value that changes with the traffic in the window, and with the date while there is any."""
    rows = TrafficTotal.objects.values_list(F("day") - get_first_day()).annotate(Sum("visits"))
    return sorted(rows.filter(day__gte=get_first_day()))


def count_traffic(visits: Sequence[FinishedVisit]) -> Totals:
    # Clicks on recommendations are left out, or the trending list would keep its own pages trending.
    counts = Counter(
        (visit.day, page)
        for visit in visits
        for page in {step.page for step in visit.steps if not (step.from_recommendation or step.is_repeat)}
    )
    # Pages that are not crawled yet count too.
    canonical_ids = Page.objects.resolve_merged_ids({page for _, page in counts})
    totals = Totals(TrafficTotal)
    for (day, page), count in counts.items():
        if page in canonical_ids:
            totals.add((day, canonical_ids[page]), [count])
    return totals


def store_imported_traffic(day: int, counts: Mapping[int, int]) -> None:
    """Raise each canonical page's count to the imported one, so that importing a log again adds nothing."""
    if day < (first_day := get_first_day()):
        return
    stored = Counter(dict(TrafficTotal.objects.filter(day=day).values_list("page", "visits")))
    # A bulk insert is several times as fast as an upsert, but the collector may be writing a recent day.
    if not stored and day < first_day + BASELINE_DAYS:
        database.insert_rows(
            TrafficTotal, ("day", "page", "visits"), zip(repeat(day), counts, counts.values(), strict=False)
        )
        return
    totals = Totals(TrafficTotal)
    totals.rows = {(day, page): [count] for page, count in (Counter(counts) - stored).items()}
    with database.atomic():
        totals.save()


def prune_traffic() -> None:
    expired = TrafficTotal.objects.filter(day__lt=get_first_day())
    if expired.exists():
        expired.delete()
