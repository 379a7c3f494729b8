"""The state of the limits per client, and the counts of the visits that were refused."""

from collections.abc import Mapping

from django.db import models
from django.db.models import F, Sum
from django.db.models.functions import Greatest

from recommender.models.base import BaseModel, BaseQuerySet


class DailyQuota(BaseModel):
    """A stored `ClientQuota`. The collector deletes it once the following day has ended."""

    # A hash of the address, under a key that changes daily.
    address_key = models.CharField(max_length=12, primary_key=True)
    day = models.IntegerField(db_index=True)
    visit_count = models.IntegerField()
    # Packed (key, count) pairs. The keys derive from keyed hashes of the paths.
    counters = models.BinaryField()


class DailyHopCounts(BaseModel):
    """A day's entry in the `hop_counts` of `select_trusted_hops`. It is deleted with the day's quotas."""

    day = models.IntegerField(primary_key=True)
    # Keyed as `DailyQuota` is.
    count_by_peer = models.JSONField()


class RefusalReason(models.TextChoices):
    AUTOMATED = "automated"
    CLIENT_LIMIT = "client_limit"


class RefusedVisitCountQuerySet(BaseQuerySet["RefusedVisitCount"]):
    def add_counts(self, counts: Mapping[tuple[int, RefusalReason], int], live: bool) -> None:
        """Record counts by (day, reason). An import keeps the larger count, as it may repeat a file."""
        for (day, reason), count in counts.items():
            total = F("count") + count if live else Greatest("count", count)
            if not self.filter(day=day, reason=reason, live=live).update(count=total):
                self.create(day=day, reason=reason, live=live, count=count)

    def count_by_reason(self) -> dict[str, int]:
        return dict(self.values_list("reason").annotate(total=Sum("count")))


class RefusedVisitCount(BaseModel):
    day = models.IntegerField()
    reason = models.CharField(max_length=20)
    live = models.BooleanField()
    count = models.BigIntegerField()

    objects = RefusedVisitCountQuerySet.as_manager()  # type: ignore[misc]
