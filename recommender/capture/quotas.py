"""The rules of `admission`, applied to live visits, with quotas that persist between batches."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched, chain

from recommender import database
from recommender.capture.admission import MAX_PROXY_COUNT, ClientQuota, is_automated, select_trusted_hops
from recommender.capture.clients import hash_for_day
from recommender.capture.finished import FinishedVisit
from recommender.conf import get_config
from recommender.models.admission import DailyHopCounts, DailyQuota, RefusalReason, RefusedVisitCount
from recommender.time_units import DAY


class BatchAdmission:
    """Filters `visits`, which are in order of time, into `admitted`. Only `save` writes to the database."""

    def __init__(self, visits: Sequence[FinishedVisit]) -> None:
        chains = {
            index: (visit.day, visit.client_key.split()[1:])
            for index, visit in enumerate(visits)
            if visit.client_key and visit.steps
        }
        self._hop_counts = dict(DailyHopCounts.objects.values_list("day", "count_by_peer"))
        address_keys = dict(
            zip(chains, select_trusted_hops(list(chains.values()), self._hop_counts), strict=True)
        )
        self._days = {key: visits[index].day for index, key in address_keys.items()}
        self._quotas = self._load_quotas()
        self._proxy_days = set(filter(self._has_few_addresses, set(self._days.values())))
        self._refused = Counter[tuple[int, RefusalReason]]()
        self.admitted: list[FinishedVisit] = []
        for index, visit in enumerate(visits):
            if not visit.steps or not (reason := self._find_refusal_reason(visit, address_keys.get(index))):
                self.admitted.append(visit)
                continue
            self._refused[visit.day, reason] += 1
            if visit.conversions:
                # An order counts even if its visit does not.
                self.admitted.append(replace(visit, steps=[]))

    def save(self) -> None:
        """Call this in the transaction that stores the visits."""
        for day in set(self._days.values()):
            DailyHopCounts(day, self._hop_counts[day]).save()
        for keys in batched(self._quotas, database.MAX_PARAMETERS):
            DailyQuota.objects.filter(pk__in=keys).delete()
        rows = (
            (key, self._days[key], quota.visit_count, database.pack_integers(chain(*quota.counters.items())))
            for key, quota in self._quotas.items()
        )
        database.insert_rows(DailyQuota, ("address_key", "day", "visit_count", "counters"), rows)
        RefusedVisitCount.objects.add_counts(self._refused, live=True)

    def _load_quotas(self) -> dict[str, ClientQuota]:
        quotas = {key: ClientQuota() for key in self._days}
        for keys in batched(self._days, database.MAX_PARAMETERS):
            for row in DailyQuota.objects.filter(pk__in=keys):
                numbers = database.unpack_integers(row.counters)
                counters = Counter(dict(zip(numbers[::2], numbers[1::2], strict=True)))
                quotas[row.pk] = ClientQuota(row.visit_count, counters)
        return quotas

    def _has_few_addresses(self, day: int) -> bool:
        """The previous day counts too, since every day starts with few addresses."""
        for counted_day in day, day - 1:
            stored = DailyQuota.objects.filter(day=counted_day).values_list("pk", flat=True)
            keys = {key for key, key_day in self._days.items() if key_day == counted_day}
            if len(keys.union(stored[: MAX_PROXY_COUNT + 1])) > MAX_PROXY_COUNT:
                return False
        return True

    def _find_refusal_reason(self, visit: FinishedVisit, address_key: str | None) -> RefusalReason | None:
        steps = [step for step in visit.steps if step.path]
        if is_automated([step.path for step in steps], visit.steps[-1].time - visit.steps[0].time):
            return RefusalReason.AUTOMATED
        if not (address_key and steps):
            return None
        # Keyed hashes, so that the stored counters do not reveal which pages an address requested.
        pages = [
            int(hash_for_day(f"{visit.site} {step.path}".encode(), visit.day * DAY, 12), 16) for step in steps
        ]
        quota, may_be_proxy = self._quotas[address_key], visit.day in self._proxy_days
        if not quota.admit_visit(pages, int(visit.client_key.split()[0], 16), may_be_proxy):
            return RefusalReason.CLIENT_LIMIT
        for step, page in zip(steps, pages, strict=True):
            step.is_repeat = quota.is_repeated_page(page, may_be_proxy)
        return None


def prune_admission_state() -> None:
    today = int(time.time()) // DAY
    days = RefusedVisitCount.objects.order_by("-day").values_list("day", flat=True).distinct()
    first_day = min(days[: get_config().WINDOW_DAYS], default=0)
    for expired in (
        RefusedVisitCount.objects.filter(day__lt=first_day),
        DailyHopCounts.objects.filter(day__lt=today - 1),
    ):
        if expired.exists():
            expired.delete()
    expired_keys = DailyQuota.objects.filter(day__lt=today - 1).values_list("pk", flat=True)
    while keys := list(expired_keys[: database.MAX_PARAMETERS]):
        DailyQuota.objects.filter(pk__in=keys).delete()
