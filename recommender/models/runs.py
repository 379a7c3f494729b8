"""Runs, their published results, and the rows that coordinate workers."""

import time
from collections.abc import Collection, Iterator
from typing import Any, Self

from django.db import models
from django.utils import timezone

from recommender.models.base import BaseModel, BaseQuerySet
from recommender.models.state import State


class RunQuerySet(BaseQuerySet["Run"]):
    def filter_unfinished(self) -> Self:
        return self.filter(finished=None)

    def mark_failed(self, error: str) -> None:
        self.filter_unfinished().update(finished=timezone.now(), error=error)

    def advance_progress(self, run_id: int, stage: str, progress: float) -> None:
        """Progress never decreases, although parallel jobs report it out of order."""
        self.filter(pk=run_id, progress__lte=progress + 1e-9).update(stage=stage, progress=progress)


class Run(BaseModel):
    started = models.DateTimeField()
    finished = models.DateTimeField(null=True, blank=True)
    stage = models.CharField(max_length=40, blank=True)
    progress = models.FloatField(default=0)
    counts = models.JSONField(default=dict)
    # Seconds for each stage.
    timings = models.JSONField(default=dict)
    # The main site's blend, with its weights and held-out accuracy.
    fit = models.JSONField(default=dict)
    notice = models.TextField(blank=True)
    error = models.TextField(blank=True)
    # A digest of the visits, catalogue and settings that it mined.
    inputs = models.CharField(max_length=32, blank=True, db_default="")
    # Whether the lists and trails that it replaced have been deleted.
    is_pruned = models.BooleanField(db_default=False)

    objects = RunQuerySet.as_manager()  # type: ignore[misc]


class SiteRunQuerySet(BaseQuerySet["SiteRun"]):
    def filter_published(self) -> Self:
        return self.filter(run=State.load().generation)

    def load_checkpoints(self, run_id: int) -> dict[str, dict[str, Any]]:
        return dict(self.filter(run=run_id).values_list("site", "checkpoint"))


class SiteRun(BaseModel):
    """A published run's results for one site, and its checkpoint for the next run."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="sites")
    site = models.CharField(max_length=253, blank=True)
    max_transitive = models.IntegerField()
    fit = models.JSONField()
    # Visits mined on each day, as [day, visits].
    days = models.JSONField()
    # The strongest rules between pages with no link, as [source, target, direct, indirect, complex].
    unlinked = models.JSONField()
    checkpoint = models.JSONField()

    objects = SiteRunQuerySet.as_manager()  # type: ignore[misc]


class RecommendationListQuerySet(BaseQuerySet["RecommendationList"]):
    def load_lists(self, generation: int, kind: str, page_ids: Collection[int]) -> dict[int, bytes]:
        """Return the non-empty lists of up to `database.MAX_PARAMETERS` pages, as of `generation`."""
        rows = self.filter(page__in=page_ids, kind=kind, first_generation__lte=generation)
        newest = dict(rows.order_by("first_generation").values_list("page", "data"))
        return {page_id: bytes(data) for page_id, data in newest.items() if data}

    def load_digests(self, first_page_id: int, last_page_id: int) -> dict[tuple[int, str], int]:
        """Return the newest digest for each (page id, kind) in an inclusive range of page ids."""
        rows = self.filter(page__range=(first_page_id, last_page_id)).order_by("first_generation")
        return {
            (page_id, kind): digest for page_id, kind, digest in rows.values_list("page", "kind", "digest")
        }

    def split_by_page(self, row_count: int) -> Iterator[Self]:
        """Yield querysets of about `row_count` rows each. The rows of one page stay together."""
        remaining = self
        while boundary := list(remaining.order_by("page").values_list("page", flat=True)[row_count:][:1]):
            yield remaining.filter(page__lte=boundary[0])
            remaining = self.filter(page__gt=boundary[0])
        yield remaining

    def filter_replaced(self, generation: int) -> Self:
        """Select the rows that a newer row replaces as of `generation`."""
        newer = self.filter(
            page=models.OuterRef("page"),
            kind=models.OuterRef("kind"),
            first_generation__gt=models.OuterRef("first_generation"),
            first_generation__lte=generation,
        )
        return self.filter(models.Exists(newer), first_generation__lt=generation)


class RecommendationList(BaseModel):
    """One page's packed list. It is valid from `first_generation` until a newer row replaces it."""

    class Kind(models.TextChoices):
        BLEND = "blend"
        RULES = "rules"
        # Packed ids of the most probable onward trail, without the page itself.
        TRAIL = "trail"
        # All its direct rules, which RULES_PER_PAGE does not truncate.
        DIRECT = "direct"
        # The weights of the links out of it and into it.
        STEPS = "steps"
        # See `ranking.scored_lists`.
        SIMILAR = "similar"
        BASKET = "basket"
        TRENDING = "trending"
        # One for each site: see `ranking.sequence`.
        SEQUENCE = "sequence"

    page = models.IntegerField()
    kind = models.CharField(max_length=8, choices=Kind)
    first_generation = models.BigIntegerField()
    # Lets a run skip an unchanged list without reading it.
    digest = models.BigIntegerField(db_default=0)
    # Empty when the page no longer has a list.
    data = models.BinaryField()

    objects = RecommendationListQuerySet.as_manager()  # type: ignore[misc]

    class Meta(BaseModel.Meta):
        indexes = [
            models.Index(fields=["page"], name="recommender_list_page"),
            models.Index(
                fields=["first_generation"], condition=models.Q(digest=0), name="recommender_list_empty"
            ),
        ]


class Trail(BaseModel):
    generation = models.BigIntegerField()
    site = models.CharField(max_length=253, blank=True)
    # Page ids with a space before and after each, so that SQL can search for one.
    pages = models.TextField()
    links = models.IntegerField()
    confidence = models.FloatField()
    support = models.FloatField()
    # The expected number of complete traversals: the steps out of its first page times its confidence.
    expected_count = models.FloatField()
    # How often it was walked. Null for a trail that is new since a large site's last full count.
    walk_count = models.IntegerField(null=True, blank=True)

    @property
    def page_ids(self) -> list[int]:
        return [int(page) for page in self.pages.split()]


class TaskLeaseQuerySet(BaseQuerySet["TaskLease"]):
    def upsert(self, name: str, **values: float) -> None:
        row = TaskLease(name=name, **values)
        self.bulk_create([row], update_conflicts=True, update_fields=list(values), unique_fields=["name"])


class TaskLease(BaseModel):
    """One task of the worker's cycle: its current holder, and its last outcome."""

    name = models.CharField(max_length=20, primary_key=True)
    holder = models.CharField(max_length=32, blank=True)
    # Unix times.
    expires = models.FloatField(default=0)
    requested = models.FloatField(null=True, blank=True)
    finished = models.FloatField(null=True, blank=True)
    error = models.TextField(blank=True)

    objects = TaskLeaseQuerySet.as_manager()  # type: ignore[misc]

    @property
    def is_held(self) -> bool:
        return self.expires > time.time()


class JobQuerySet(BaseQuerySet["Job"]):
    def filter_pending(self) -> Self:
        return self.filter(result__isnull=True)


class Job(BaseModel):
    """One block of a distributed run. The row of stage "plan" holds the plan, numbered by its format."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="jobs")
    stage = models.CharField(max_length=20)
    number = models.IntegerField()
    attempts = models.IntegerField(default=0)
    result = models.JSONField(null=True, blank=True)

    objects = JobQuerySet.as_manager()  # type: ignore[misc]

    class Meta(BaseModel.Meta):
        constraints = [
            models.UniqueConstraint(fields=["run", "stage", "number"], name="recommender_job_once")
        ]


class BlobQuerySet(BaseQuerySet["Blob"]):
    def has_keys(self, keys: Collection[str]) -> bool:
        return set(self.filter(key__in=keys).values_list("key", flat=True)) == set(keys)


class Blob(BaseModel):
    """One chunk of a serialized artifact, for another worker or the next run."""

    key = models.CharField(max_length=32, db_index=True)
    data = models.BinaryField()

    objects = BlobQuerySet.as_manager()  # type: ignore[misc]
