"""Visits, live and finished."""

from django.db import models

from recommender.models.base import BaseModel


class Visit(BaseModel):
    """A finished visit of two or more distinct pages. It stores no identifier."""

    site = models.CharField(max_length=253, blank=True, db_default="")
    # Days and seconds since 1970, in UTC.
    day = models.IntegerField()
    started = models.BigIntegerField()
    # Packed, one integer per page view, without reloads: the page id (0 if unknown); seconds since `started`.
    pages = models.BinaryField()
    seconds = models.BinaryField()
    # Packed indices of the page views that followed a recommendation.
    from_recommendation = models.BinaryField()
    # True if captured by the middleware, False if imported.
    live = models.BooleanField()
    # Distinguishes imported visits that start in the same second; too short to identify a visitor.
    checksum = models.SmallIntegerField(null=True, blank=True)

    class Meta(BaseModel.Meta):
        indexes = [models.Index(fields=["day", "id"], name="recommender_visit_day")]


class LiveVisit(BaseModel):
    """A visit in progress, stored here when REDIS_URL is unset or Redis fails."""

    key = models.CharField(max_length=32, primary_key=True)
    log = models.TextField()
    entry_count = models.IntegerField()
    last_seen_at = models.FloatField()


class ProcessedBatch(BaseModel):
    """Records that a batch of live visits was stored, so that a retry after a crash is idempotent."""

    batch = models.CharField(max_length=32, primary_key=True)
    stored = models.BigIntegerField()
