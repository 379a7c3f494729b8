"""Partition the stored visits into periods, each with a checksum that detects changes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from django.db.models import Count, F, Max, Min, Sum

from recommender.conf import get_config
from recommender.models.visits import Visit

ID_RANGE_SIZE = 1 << 17
_AGGREGATES = {"visit_count": Count("*"), "checksum": Sum(F("id") + F("started"), default=0)}


@dataclass(frozen=True, order=True)
class Period:
    """One site's visits of one day within one range of ID_RANGE_SIZE ids, so a large day has several."""

    day: int
    first_id: int
    last_id: int
    visit_count: int
    checksum: int

    @property
    def key(self) -> tuple[int, int]:
        return self.day, self.first_id

    def is_unchanged(self, site: str) -> bool:
        visits = Visit.objects.filter(site=site, day=self.day, id__range=(self.first_id, self.last_id))
        return visits.aggregate(**_AGGREGATES) == {"visit_count": self.visit_count, "checksum": self.checksum}


@dataclass(frozen=True)
class PeriodDiff:
    added: list[Period]
    retained: list[Period]
    expired: list[Period]
    """Still stored, but outside the window."""


def get_first_day() -> int:
    """Return the start of the window: the oldest of the newest WINDOW_DAYS days that have visits."""
    days = Visit.objects.values_list("day", flat=True).order_by("-day")
    window: list[int] = []
    # One index seek for each day is faster than DISTINCT, which reads every visit.
    day = days.first()
    while day is not None and len(window) < get_config().WINDOW_DAYS:
        window.append(day)
        day = days.filter(day__lt=day).first()
    return min(window, default=0)


def list_periods() -> dict[str, list[Period]]:
    """Return each site's periods in the window, oldest first."""
    periods_by_site, first_id = defaultdict(list), 0
    while (min_id := Visit.objects.filter(id__gte=first_id).aggregate(id=Min("id"))["id"]) is not None:
        first_id = min_id - min_id % ID_RANGE_SIZE
        groups = Visit.objects.filter(id__range=(first_id, first_id + ID_RANGE_SIZE - 1))
        rows = groups.values_list("site", "day").annotate(last_id=Max("id"), **_AGGREGATES)
        for site, day, last_id, visit_count, checksum in rows:
            periods_by_site[site].append(Period(day, first_id, last_id, visit_count, int(checksum)))
        first_id += ID_RANGE_SIZE
    days = sorted({period.day for periods in periods_by_site.values() for period in periods})
    first_day = min(days[-get_config().WINDOW_DAYS :], default=0)
    return {
        site: sorted(period for period in periods if period.day >= first_day)
        for site, periods in periods_by_site.items()
    }


def diff_periods(site: str, counted: Sequence[Period], current: Sequence[Period]) -> PeriodDiff | None:
    """Return None if a counted visit was deleted, or one was committed late within a counted id range."""
    unmatched, diff = {period.key: period for period in current}, PeriodDiff([], [], [])
    for old in counted:
        new = unmatched.pop(old.key, None)
        if new != old and not old.is_unchanged(site):
            return None
        (diff.retained if new else diff.expired).append(old)
        if new and new != old:
            increments = (new.visit_count - old.visit_count, new.checksum - old.checksum)
            diff.added.append(Period(old.day, old.last_id + 1, new.last_id, *increments))
    diff.added.extend(unmatched.values())
    return diff


def compute_turnover(before: Iterable[Period], after: Iterable[Period]) -> int:
    """Return the number of visits added or the number removed, whichever is greater."""
    old, new = (Counter({period.key: period.visit_count for period in each}) for each in (before, after))
    return max((new - old).total(), (old - new).total())


def count_visits(periods: Iterable[Period]) -> int:
    return sum(period.visit_count for period in periods)


def batch_periods(periods: Iterable[Period], min_visits: int) -> Iterator[list[Period]]:
    """Group consecutive periods, closing each batch once it has `min_visits` visits."""
    batch, visit_count = [], 0
    for period in periods:
        batch.append(period)
        if (visit_count := visit_count + period.visit_count) >= min_visits:
            yield batch
            batch, visit_count = [], 0
    if batch:
        yield batch
