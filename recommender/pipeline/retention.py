"""Delete obsolete rows, in batches that hold the host's database only briefly."""

from datetime import timedelta
from itertools import batched
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from recommender import database
from recommender.models.runs import Blob, Job, RecommendationList, Run, SiteRun, Trail
from recommender.models.state import State
from recommender.models.visits import Visit
from recommender.pipeline import periods
from recommender.pipeline.leases import Lease

GRACE_SECONDS = 30
"""How long a replaced generation is kept, for web processes that have not yet seen the new one."""
MAX_RUNS = 100
MAX_SELECTED_IDS = 500_000
SCAN_ROW_COUNT = 8000
"""The lists that one query examines on SQLite, where a long read blocks the host's commits."""


def delete_in_batches(rows: QuerySet[Any], lease: Lease | None = None, batch_size: int = 0) -> None:
    connection = database.get_connection()
    # SQLite's single write lock is shared with the host.
    batch_size = batch_size or (2000 if connection.vendor == "sqlite" else 20_000)
    while ids := sorted(rows.values_list("pk", flat=True)[:MAX_SELECTED_IDS]):
        for batch in batched(map(str, ids), batch_size):
            # Raw SQL: the ORM loads every row if the host has a receiver for all deletions.
            with lease.transaction() if lease else database.atomic(), connection.cursor() as cursor:
                cursor.execute(f"DELETE FROM {rows.model._meta.db_table} WHERE id IN ({','.join(batch)})")
        if len(ids) < MAX_SELECTED_IDS:
            return


def prune_replaced() -> None:
    """Delete the lists and trails that were replaced more than GRACE_SECONDS ago."""
    runs = Run.objects.filter(error="", finished__lte=timezone.now() - timedelta(seconds=GRACE_SECONDS))
    run = runs.order_by("id").last()
    if run is None or run.is_pruned:
        return
    lists, is_sqlite = RecommendationList.objects.all(), database.get_connection().vendor == "sqlite"
    for rows in lists.split_by_page(SCAN_ROW_COUNT) if is_sqlite else [lists]:
        delete_in_batches(rows.filter_replaced(run.pk))
    # An empty list is a tombstone for the older rows that were just deleted.
    delete_in_batches(RecommendationList.objects.filter(first_generation__lte=run.pk, digest=0, data=b""))
    delete_in_batches(Trail.objects.filter(generation__lt=run.pk))
    runs.filter(pk=run.pk).update(is_pruned=True)


def prune_unpublished(lease: Lease) -> None:
    """Delete the rows of failed runs, which the next generation would otherwise include."""
    generation = State.load().generation
    delete_in_batches(RecommendationList.objects.filter(first_generation__gt=generation), lease)
    delete_in_batches(Trail.objects.filter(generation__gt=generation), lease)


def prune_expired(lease: Lease) -> None:
    """Delete the visits outside the window, old runs, and the blobs that no checkpoint references."""
    generation = State.load().generation
    checkpoints = SiteRun.objects.load_checkpoints(generation).values()
    referenced_keys = [key for checkpoint in checkpoints for key in checkpoint.get("artifact_keys", [])]
    delete_in_batches(Blob.objects.exclude(key__in=referenced_keys), lease, batch_size=5)
    delete_in_batches(Job.objects.all(), lease)
    delete_in_batches(SiteRun.objects.exclude(run=generation), lease)
    for oldest_id in Run.objects.order_by("-id").values_list("id", flat=True)[MAX_RUNS - 1 : MAX_RUNS]:
        delete_in_batches(Run.objects.filter(id__lt=oldest_id).exclude(id=generation), lease)
    expired_visits = Visit.objects.filter(day__lt=periods.get_first_day())
    for day in list(expired_visits.values_list("day", flat=True).distinct().order_by("day")):
        delete_in_batches(expired_visits.filter(day=day), lease)
